package storage_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func (s *story) tellAt(client, offset string) string {
	w := must(s.WhyAt(s.t.Context(), client, at(offset)))
	w.At = epoch
	return strings.Join(w.Sentences(time.UTC), " ")
}

func eventfulDay(t *testing.T) *story {
	s := newStory(t)
	s.stay("gw", "1h", "2h", storage.EndTimeout)
	s.refuse(counted("gw", "2h30m", "2h40m", 3), storage.RefusedPassword, "")
	s.stay("gw", "3h", "4h", storage.EndConnectionLost, sleeps("1h"))
	s.stay("gw", "6h", "7h", storage.EndShutdown)
	s.stop("7h")
	s.boot("8h")
	s.stay("gw", "8h10s", "", "")
	s.flush()
	return s
}

func TestWasItOnlineThen(t *testing.T) {
	s := eventfulDay(t)
	const timedOut = "It had last been heard at 02:00:00 from 10.0.4.7. It was dropped at 02:00:15, silent for its limit of 15 s (keepalive 10 s × 1.5). "
	for offset, want := range map[string]string{
		"30m":   "Nothing is known of gw at 00:30:00 UTC. It had no session on record by then. It next connected at 01:00:00.",
		"1h":    "gw was online at 01:00:00 UTC. It had connected at 01:00:00 from 10.0.4.7, and that session lasted until 02:00:15.",
		"2h5s":  "It is uncertain whether gw was still there at 02:00:05 UTC: it had fallen silent, and that was not yet noticed. " + timedOut + "It next connected at 03:00:00.",
		"2h10m": "gw was offline at 02:10:00 UTC. " + timedOut + "It next connected at 03:00:00.",
		"2h50m": "gw was offline at 02:50:00 UTC. " + timedOut +
			"It was refused 3 times between 02:30:00 and 02:40:00, from 10.0.4.7: password. It next connected at 03:00:00.",
		"4h30m": "gw was sleeping at 04:30:00 UTC, as its rule allows. It had last been heard at 04:00:00 from 10.0.4.7. It next connected at 06:00:00.",
		"5h30m": "gw was offline at 05:30:00 UTC. It had last been heard at 04:00:00 from 10.0.4.7. " +
			"It had gone to sleep, and did not wake within 60 min. It next connected at 06:00:00.",
		"7h30m": "gw was cut off at 07:30:00 UTC, because the broker was down or had only just come back. " +
			"It had last been heard at 07:00:00 from 10.0.4.7. The broker shut down at 07:00:00. It next connected at 08:00:10.",
		"9h": "gw was online at 09:00:00 UTC. It had connected at 08:00:10 from 10.0.4.7, and that session is still open.",
	} {
		assert.Equal(t, want, s.tellAt("gw", offset))
	}
	require.ErrorIs(t, errOf(s.WhyAt(t.Context(), "gw", time.Now().Add(time.Hour))), storage.ErrBadQuery)
	require.ErrorIs(t, errOf(s.WhyAt(t.Context(), "other", at("1h"))), storage.ErrUnknownDevice)

	must(s.Prune(t.Context(), at("5h"), nil))
	assert.Equal(t, "Nothing is known of gw at 01:30:00 UTC. The audit was pruned of what came before 05:00:00.", s.tellAt("gw", "1h30m"))
}

func TestEachMomentAgreesWithTheTimeline(t *testing.T) {
	s := eventfulDay(t)
	spans := must(s.Timelines(t.Context(), []string{"gw"}, between("0", "10h")))[0].Spans
	require.Greater(t, len(spans), 8)
	for _, span := range spans {
		for _, moment := range []time.Time{span.From, span.To.Add(-time.Millisecond)} {
			assert.Equal(t, span.Phase, must(s.WhyAt(t.Context(), "gw", moment)).Then.Phase, moment)
		}
	}
}
