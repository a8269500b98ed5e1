package storage_test

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

// tell returns the sentences about a client, as if asked on the epoch's day.
func (s *story) tell(client string) string {
	w := must(s.Why(s.t.Context(), client))
	w.At = epoch
	return strings.Join(w.Sentences(time.UTC), " ")
}

func TestWhyInWords(t *testing.T) {
	s := storyIn(newFile(t)) // among several brokers, there are more sentences
	s.groups["gw-07"], s.groups["gw-08"] = "site-a", "site-a"
	s.stay("gw-07", "0", "7h5m13s", storage.EndTimeout)
	s.stay("gw-08", "0", "7h5m17s", storage.EndTimeout)
	s.stay("tight", "-24h", "-23h", storage.EndDisconnect, func(s *storage.Session) { s.LongestGap = span("13s") })
	s.stay("tight", "-22h", "1h", "", func(s *storage.Session) { s.LongestGap = span("14.2s") })
	s.stay("cured", "0", "1h", storage.EndDisconnect, func(s *storage.Session) { s.LongestGap = span("14.2s") })
	s.stay("cured", "2h", "", "", keepalive("1m"))
	s.stay("asleep", "0", "1h", storage.EndDisconnect, sleeps("1h"))
	s.stay("unplugged", "0", "1h", storage.EndConnectionLost, sleeps("1h"))
	s.overdue(s.stay("overdue", "0", "1h", storage.EndDisconnect, sleeps("1h")), "2h")
	s.stay("tool", "0", "1h", storage.EndKicked)
	s.run.DeviceForgotten("tool", s.run.NextSessionID(), 99)
	s.flush()

	const heard = " It was last heard at 01:00:00 (PUBLISH) from 10.0.4.7. "
	for client, want := range map[string]string{
		"gw-07": "gw-07 has been offline since 07:05:28 UTC. It was last heard at 07:05:13 (PUBLISH) from 10.0.4.7. " +
			"It was dropped at 07:05:28, silent for its limit of 15 s (keepalive 10 s × 1.5). 1 other in site-a went silent within 4 s.",
		"tight": "tight has been online since 1999-12-31 02:00:00 UTC." + heard + "Its limit is 15 s (keepalive 10 s × 1.5). " +
			"In 2 of 2 recent sessions, gaps between packets reach 14.2 s, close to the limit of 15 s: pings come late, so the keepalive of 10 s is too short. " +
			"Make the device ping on time, or set its keepalive to 14 s and keep its pings as they are. Or set keepalive.min: 14s on the broker.",
		"unplugged": "unplugged has been sleeping since 01:00:00 UTC." + heard +
			"It went to sleep without a DISCONNECT, as its rule allows, and is due back by 02:00:00.",
		"asleep":  "asleep has been sleeping since 01:00:00 UTC." + heard + "It disconnected in good order, and is due back by 02:00:00.",
		"overdue": "overdue has been overdue since 02:00:00 UTC." + heard + "It went to sleep, and did not wake within 60 min.",
		"tool": "tool has been offline since 01:00:00 UTC." + heard + "It was kicked at 01:00:00, by the operator or the embedding program. " +
			"Presence does not track it, so this comes from its sessions alone.",
	} {
		assert.Equal(t, want, s.tell(client))
	}
	assert.Nil(t, must(s.Why(t.Context(), "cured")).Advice)

	for client, want := range map[string]string{
		"tight":  "It was last recorded at 01:00:00 (PUBLISH) from 10.0.4.7, and may have been heard since: the audit is up to a minute behind.",
		"asleep": strings.TrimSpace(heard),
	} {
		w := must(s.Why(t.Context(), client))
		w.At, w.Lagging = epoch, true
		assert.Equal(t, want, w.Sentences(time.UTC)[1])
	}

	s.crash("9h")
	assert.Equal(t, "cured has been offline since 09:00:00 UTC. "+
		"It was last recorded at 02:00:00 (PUBLISH) from 10.0.4.7, and may have been heard until the crash. "+
		"The broker crashed at about 09:00:00, and it has not connected since. "+
		"No broker is running, so nothing is known after 09:00:00.", s.tell("cured"))
}

func TestWhyTellsOfAnObservedTimeoutUntilTheDeviceIsHeard(t *testing.T) {
	const passed = "It passed its limit of 15 s at 03:00:15, but timeouts are only observed"
	s := newStory(t)
	x := s.stay("observed", "0", "3h", "")
	observed := timeoutOf(x)
	observed.Enforced = false
	s.run.TimedOut(observed)
	s.flush()
	assert.Contains(t, s.tell("observed"), passed)

	x.LastSeenAt = at("3h20s")
	s.run.Renewed(x)
	s.flush()
	assert.NotContains(t, s.tell("observed"), passed)
}

func TestWhyHasWordsForEveryEnd(t *testing.T) {
	s := storyIn(newFile(t)) // among several brokers, there are more sentences
	for _, reason := range storage.EndReasons() {
		s.addrs[string(reason)] = string(reason)
		s.stay(string(reason), "0", "1h", reason, func(x *storage.Session) {
			if reason == storage.EndGateway { // which ends only a child's session
				x.Protocol, x.Listener = storage.Child, "gw"
			}
		})
	}
	s.flush()
	for _, reason := range storage.EndReasons() {
		want := 3
		if reason == storage.EndGateway {
			want++ // it also says whose child it is
		}
		assert.Len(t, must(s.Why(t.Context(), string(reason))).Sentences(time.UTC), want, reason)
	}
}

func TestOtherPeoplesTextIsHarmless(t *testing.T) {
	const nasty = "a\x1b[2J\n\u202e\xff\" is online. %s"
	s := storyIn(newFile(t)) // among several brokers, there are more sentences
	for _, id := range []string{nasty, nasty + "2", nasty + "3"} {
		s.groups[id], s.addrs[id] = nasty, nasty
		s.stay(id, "0", "1h", storage.EndTimeout)
	}
	s.flush()
	for _, text := range []string{s.tell(nasty), s.incidents("0", "2h")[0].Summary(), errOf(s.Why(t.Context(), nasty+"4")).Error()} {
		assert.Contains(t, text, `"a\x1b[2J\n\u202e\xff\" is online. %s"`)
		assert.Empty(t, strings.TrimFunc(text, unicode.IsPrint))
	}
}

func TestAnUnknownIDSuggestsNearOnes(t *testing.T) {
	s := newStory(t)
	for _, id := range []string{"gw-07", "gw-17", "boiler", "site-a/pump-1", "tool"} {
		s.stay(id, "0", "", "")
	}
	s.run.DeviceForgotten("tool", s.run.NextSessionID(), 99)
	s.flush()
	for id, want := range map[string][]string{
		"GW-07": {"gw-07", "gw-17"}, "gw17": {"gw-17", "gw-07"}, "bolier": {"boiler"}, "pump": {"site-a/pump-1"},
		"toll": {"tool"}, "heater": nil, "": nil,
	} {
		var unknown *storage.UnknownDeviceError
		require.ErrorAs(t, errOf(s.Why(t.Context(), id)), &unknown)
		assert.Equal(t, want, unknown.Near, id)
	}
	assert.EqualError(t, errOf(s.Why(t.Context(), "gw17")), "gw17 is not a known device; did you mean gw-17 or gw-07?")
}
