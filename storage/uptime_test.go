package storage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// tenHours is a history around the window from 0 to 10h, in which the broker is
// stopped from 4h to 5h and stalls from 8h to 8h30m.
func tenHours(t *testing.T) *story {
	s := newStory(t)
	s.groups["late"] = "site-a"
	s.stay("gone", "-50h", "-40h", storage.EndConnectionLost)
	s.stay("steady", "-3h", "1h", storage.EndTakenOver)
	s.stay("steady", "1h0.005s", "3h59m59.9s", storage.EndShutdown)
	s.stay("shaky", "-2h", "1h", storage.EndTimeout)
	s.stay("shaky", "1h30m", "3h", storage.EndConnectionLost)
	s.stay("sleeper", "-1h", "-30m", storage.EndDisconnect, sleeps("1h"))
	s.overdue(s.stay("sleeper", "15m", "30m", storage.EndDisconnect, sleeps("1h")), "1h30m")
	nap := s.stay("sleeper", "3h", "3h30m", storage.EndDisconnect, sleeps("1h"))
	s.stay("slow", "2h", "3h59m59.9s", storage.EndShutdown)
	s.stop("4h")

	s.boot("5h")
	s.stay("steady", "5h1m", "", "")
	s.overdue(nap, "5h30m")
	s.stay("slow", "5h30m", "", "")
	s.stay("shaky", "6h", "7h", storage.EndDisconnect)
	s.stay("sleeper", "6h", "6h30m", storage.EndDisconnect, sleeps("5h"))
	s.run.Stalled(storage.Stall{EndedAt: at("8h30m"), Duration: span("30m")})
	s.stay("late", "9h", "11h", storage.EndTimeout)
	s.stay("shaky", "9h", "12h", storage.EndKicked)
	s.stay("future", "11h", "", "")
	s.flush()
	return s
}

func TestUptimeOfAHistoryWorkedOutByHand(t *testing.T) {
	s, w := tenHours(t), between("0", "10h")
	var worst []analysis.Uptime
	for _, c := range []struct {
		client, up, sleeping, down, broker, unobserved string
		outages                                        int
		longest                                        string
	}{
		{"gone", "0", "0", "8h30m", "1h30m", "0", 1, "8h30m"},
		// Down 1h-1h30m; 3h-4h and 5h-6h; 7h-8h and 8h30m-9h.
		{"shaky", "4h30m", "0", "4h", "1h30m", "0", 3, "2h"},
		// Overdue 1h30m-3h and, with an hour excused for the restart, 5h30m-6h.
		{"sleeper", "1h15m", "5h15m", "2h", "1h30m", "0", 2, "1h30m"},
		// It took half an hour to return after the restart.
		{"slow", "5h59m59.9s", "0", "30m", "1h30m0.1s", "2h", 1, "30m"},
		{"late", "1h", "0", "0", "0", "9h", 0, "0"},
		// A takeover, and a minute to return after the restart.
		{"steady", "8h28m59.9s", "0", "0", "1h31m0.1s", "0", 0, "0"},
	} {
		want := analysis.Uptime{
			ClientID: c.client, Group: s.groups[c.client], Window: w,
			Up: span(c.up), Sleeping: span(c.sleeping), Down: span(c.down), BrokerDown: span(c.broker),
			Unobserved: span(c.unobserved), Outages: c.outages, LongestOutage: span(c.longest),
		}
		if c.client == "shaky" { // from 1h until its timeout
			want.Uncertain = newSession(s.run, epoch).Timeout
		}
		assert.Equal(t, want, must(s.Uptime(t.Context(), c.client, w)))
		worst = append(worst, want)
	}
	_, observed := must(s.Uptime(t.Context(), "future", w)).Share()
	assert.False(t, observed)

	fleet := must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: w, Limit: 5}))
	assert.InDelta(t, 1-15/(41.5-1.0/60), fleet.Share, 1e-5)
	assert.Equal(t, analysis.FleetUptime{
		Window: w, Devices: 6, Share: fleet.Share, Outages: 7, BrokerDown: span("1h30m"), Worst: worst[:5],
		Total: fleet.Total, Groups: fleet.Groups,
	}, fleet)
	assert.Equal(t, worst[4:5], must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: w, Group: "site-a"})).Worst)
	assert.Zero(t, must(s.Uptime(t.Context(), "steady", between("0", "4h30m"))).Outages, "in a window that ends while the broker is down")

	s.exec(`DELETE FROM session_leases WHERE client_id = 'gone'`)
	assert.Equal(t, span("8h30m"), must(s.Uptime(t.Context(), "gone", w)).Down, "presence outlasts pruning")
	s.exec(`DELETE FROM device_states`)
	assert.Equal(t, 5, must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: w})).Devices, "without presence")
}

func TestFleetAndTimelinesAgreeWithUptime(t *testing.T) {
	s := tenHours(t)
	rapid.Check(t, func(t *rapid.T) {
		from, length := rapid.IntRange(-16, 50).Draw(t, "from"), rapid.IntRange(0, 60).Draw(t, "length")
		w := between(fmt.Sprint(15*from, "m"), fmt.Sprint(15*(from+length), "m"))
		fleet := map[string]analysis.Uptime{}
		for _, u := range must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: w})).Worst {
			fleet[u.ClientID] = u
		}
		for _, line := range must(s.Timelines(t.Context(), []string{"gone", "shaky", "sleeper", "slow", "late", "steady"}, w)) {
			sums, end := map[analysis.Phase]time.Duration{}, w.Since
			for _, span := range line.Spans {
				require.Equal(t, end, span.From)
				sums[span.Phase] += span.To.Sub(span.From)
				end = span.To
			}
			require.Equal(t, w.Until, end)
			u := must(s.Uptime(t.Context(), line.ClientID, w))
			require.Equal(t, []time.Duration{u.Up, u.Sleeping, u.Uncertain, u.Down - u.Uncertain, u.BrokerDown, u.Unobserved}, []time.Duration{
				sums[analysis.PhaseUp], sums[analysis.PhaseSleeping], sums[analysis.PhaseUncertain], sums[analysis.PhaseDown],
				sums[analysis.PhaseBrokerDown], sums[analysis.PhaseUnobserved],
			})
			if u.Observed() > 0 {
				require.Equal(t, u, fleet[line.ClientID])
			}
		}
	})
}

func TestNobodyIsUpAfterACrash(t *testing.T) {
	s := newStory(t)
	s.stay("gw", "1h", "", "")
	s.crash("2h")
	assert.Equal(t, []analysis.Timeline{
		{ClientID: "gw", Spans: []analysis.Span{
			{Phase: analysis.PhaseUnobserved, From: at("0"), To: at("1h")},
			{Phase: analysis.PhaseUp, From: at("1h"), To: at("2h")},
			{Phase: analysis.PhaseBrokerDown, From: at("2h"), To: at("3h")},
		}},
		{ClientID: "nobody", Spans: []analysis.Span{{Phase: analysis.PhaseUnobserved, From: at("0"), To: at("3h")}}},
	}, must(s.Timelines(t.Context(), []string{"gw", "nobody"}, between("0", "3h"))))

	assert.ErrorIs(t, errOf(s.Uptime(t.Context(), "nobody", storage.Window{})), storage.ErrUnknownDevice)
	assert.ErrorIs(t, errOf(s.Uptime(t.Context(), "gw", between("2h", "1h"))), storage.ErrBadQuery)
}

func TestTheGraceAfterARestartOutlastsShortRuns(t *testing.T) {
	s := newStory(t)
	for _, id := range []string{"prompt", "slow", "absent"} {
		s.stay(id, "0", "1h", storage.EndShutdown)
	}
	s.stop("1h")
	s.boot("1h1s")
	s.stop("1h2s")
	s.boot("1h10m")
	s.stay("prompt", "1h10m1s", "1h15m", storage.EndShutdown)
	s.stay("slow", "1h13m", "1h15m", storage.EndShutdown)
	s.stop("1h15m")
	s.boot("1h16m")
	for _, id := range []string{"prompt", "slow", "absent"} {
		s.stay(id, "1h16m", "", "")
	}
	s.flush()
	for id, down := range map[string]string{"prompt": "0", "slow": "3m", "absent": "5m"} {
		assert.Equal(t, span(down), must(s.Uptime(t.Context(), id, between("0", "2h"))).Down, id)
	}
}
