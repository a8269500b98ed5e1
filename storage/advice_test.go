package storage_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// A life is the shape of a session: active for so long, with this longest gap, then
// idle until it ends. Its keepalive is a minute.
type life struct {
	active, gap, idle time.Duration
	end               storage.EndReason
	away              time.Duration // before the next
}

var (
	cutAt20 = life{idle: 20 * time.Second, end: storage.EndConnectionLost, away: time.Second}
	dropped = life{idle: 90 * time.Second, end: storage.EndTimeout, away: 30 * time.Second}
	late    = life{active: time.Hour, gap: 84 * time.Second, end: storage.EndDisconnect}
	sound   = life{active: time.Hour, gap: time.Minute, end: storage.EndDisconnect}
)

// live records a session from a time, and returns when the next begins.
func (s *story) live(client string, from time.Duration, l life, edits ...func(*storage.Session)) time.Duration {
	heard := from + l.active
	shape := func(x *storage.Session) { x.LongestGap = l.gap }
	s.stay(client, from.String(), heard.String(), l.end,
		append([]func(*storage.Session){keepalive("1m"), shape, endsAt((heard + l.idle).String())}, edits...)...)
	return heard + l.idle + l.away
}

func (s *story) repeat(client string, from time.Duration, n int, l life, edits ...func(*storage.Session)) time.Duration {
	for range n {
		from = s.live(client, from, l, edits...)
	}
	return from
}

func (s *story) advise(q analysis.AdviceQuery) []analysis.Advice {
	s.flush()
	return must(s.Advise(s.t.Context(), q))
}

func findings(all []analysis.Advice) (lines []string) {
	for _, a := range all {
		lines = append(lines, fmt.Sprint(a.Kind, " ", a.Subject(), " ", a.Suggested()))
	}
	return lines
}

func mqtt5(s *storage.Session) { s.Protocol = storage.MQTT5 }

func TestAdviceInWords(t *testing.T) {
	s := newStory(t)
	s.repeat("cut", 0, 5, cutAt20, mqtt5)
	s.repeat("dropped", 0, 5, dropped)
	s.repeat("late", 0, 2, late)
	s.repeat("late5", 0, 2, late, mqtt5)
	s.repeat("pinched", 0, 2, sound, func(x *storage.Session) { x.Timeout = span("65s") })
	s.live("none", 0, sound, keepalive("0"))
	s.live("hours", 0, sound, keepalive("4h"), mqtt5)

	var got []string
	for _, a := range s.advise(analysis.AdviceQuery{}) {
		got = append(got, a.Subject()+": "+a.Evidence()+" "+a.Remedy())
		assert.Contains(t, s.tell(a.ClientIDs[0]), a.Evidence()+" "+a.Remedy())
	}
	const latePings = "In 2 of 2 recent sessions, gaps between packets reach 84 s, close to the limit of 90 s: pings come late, so the keepalive of 60 s is too short. " +
		"Make the device ping on time, or set its keepalive to 84 s and keep its pings as they are. "
	assert.Equal(t, []string{
		"cut: 5 of 5 recent sessions were closed after 20 s without a packet: a NAT or proxy seems to cut idle connections, and the keepalive of 60 s does not prevent it. " +
			"Set the keepalive to 10 s on the device, or set keepalive.max: 10s, which MQTT 5 clients are told. Or raise the proxy's idle timeout above 90 s.",
		"dropped: 5 of 5 recent sessions went silent at the same age, and no ping ever arrived: a NAT or firewall seems to drop idle connections sooner than the keepalive of 60 s, unless no ping is sent. " +
			"Set the keepalive to 30 s on the device. If the drops go on, halve it again. A device that sleeps on purpose needs a rule with wake_every instead.",
		"late: " + latePings + "Or set keepalive.min: 84s on the broker.",
		"late5: " + latePings + "Or set keepalive.multiplier: 2.1 on the broker.",
		"pinched: In 2 of 2 recent sessions, gaps between packets reach 60 s, close to the limit of 65 s: the broker allows too little silence. " +
			"Allow 90 s of silence: raise the rule's max_silence, keepalive.multiplier or keepalive.max, whichever sets this limit.",
		"hours: With the keepalive of 4 h, a death would go unseen for up to 6 h. " +
			"Set the keepalive to 60 s on the device, or set keepalive.max: 60s, which MQTT 5 clients are told.",
		"none: With a keepalive of 0 s and no limit on silence, a death goes unseen unless TCP notices it. " +
			"Set the keepalive to 60 s on the device. If it cannot be changed but reports regularly, give it a rule with max_silence or publish_every.",
	}, got)
}

func TestNoAdviceWithoutEvidence(t *testing.T) {
	s := newStory(t)
	s.repeat("sound", 0, 10, sound)
	s.repeat("too few", 0, 3, cutAt20)
	s.repeat("sleeper", 0, 10, dropped, sleeps("1h"))
	s.repeat("sleeper without keepalive", 0, 10, sound, sleeps("1h"), keepalive("0"))
	s.repeat("sleeper without a rule", 0, 10, life{idle: span("90s"), end: storage.EndTimeout, away: time.Hour})
	s.repeat("hangs up", 0, 10, life{idle: span("5ms"), end: storage.EndConnectionLost})
	s.repeat("fought over", 0, 10, life{idle: span("5s"), end: storage.EndTakenOver})
	s.repeat("outlasts the idle time", 0, 10, life{active: time.Hour, gap: time.Minute, idle: span("20s"), end: storage.EndConnectionLost})
	s.repeat("tool", 0, 10, cutAt20, func(x *storage.Session) { x.NonDevice = true })
	s.live("capped by a rule", 0, sound, keepalive("0"), func(x *storage.Session) { x.Timeout = span("10m") })
	s.live("watched by its data", 0, sound, keepalive("0"), func(x *storage.Session) { x.ExpectsData = true })
	s.live("one close call", 0, life{active: 24 * time.Hour, gap: span("88s")})
	s.live("one among several", s.repeat("one among several", 0, 2, sound), late)
	s.live("new keepalive", s.repeat("new keepalive", 0, 9, cutAt20), life{}, keepalive("10s"))
	s.live("new proxy", s.repeat("new proxy", 0, 9, cutAt20), sound)
	s.live("still open", s.repeat("still open", 0, 9, cutAt20), life{})
	for i := range 20 {
		id := fmt.Sprint("outage-", i)
		s.groups[id] = "site-a"
		s.live(id, s.live(id, 0, cutAt20), dropped)
	}
	assert.Empty(t, findings(s.advise(analysis.AdviceQuery{})))
}

func TestAdviceIsFoldedIntoItsGroup(t *testing.T) {
	s := newStory(t)
	for i := range 10 {
		a, b, c := fmt.Sprint("a", i), fmt.Sprint("b", i), fmt.Sprint("c", i)
		s.groups[a], s.groups[b], s.groups[c] = "site-a", "site-b", "site-c"
		behindProxy := cutAt20
		behindProxy.idle += time.Duration(i) * 10 * time.Millisecond
		s.repeat(a, 0, 4, []life{behindProxy, behindProxy, behindProxy, {idle: span("40s"), end: storage.EndConnectionLost}, sound}[min(i, 4)])
		s.repeat(b, 0, 2, []life{late, late, sound}[min(i, 2)])
		s.repeat(c, 0, 2, []life{late, sound}[i%2])
	}
	all := s.advise(analysis.AdviceQuery{})
	assert.Equal(t, []string{
		"idle_cut Group site-a, 3 of 10 devices 10s", "idle_cut a3 20s",
		"late_ping Group site-c, 5 of 10 devices 1m24s", "late_ping b0 1m24s", "late_ping b1 1m24s",
	}, findings(all))
	assert.Equal(t, []string{"a0", "a1", "a2"}, all[0].ClientIDs)
	assert.Equal(t, 12, all[0].Sessions)
	assert.Equal(t, all[3:], s.advise(analysis.AdviceQuery{Group: "site-b"}))
	var unknown *storage.UnknownGroupError
	require.ErrorAs(t, errOf(s.Advise(t.Context(), analysis.AdviceQuery{Group: "site-d"})), &unknown)

	s.exec(`DELETE FROM device_states`) // as without presence
	assert.Equal(t, all, s.advise(analysis.AdviceQuery{}))
}

func TestAdviceKeepsToItsWindow(t *testing.T) {
	s := newStory(t)
	s.repeat("gw", 0, 6, cutAt20)
	s.repeat("gw", time.Hour, 3, sound)
	in := func(since, until string) []string {
		return findings(s.advise(analysis.AdviceQuery{Window: between(since, until)}))
	}
	assert.Equal(t, []string{"idle_cut gw 10s"}, in("0", "30m"))
	assert.Empty(t, in("80s", "30m"), "three sessions are too few")
	assert.Empty(t, in("0", "10h"))
	assert.Empty(t, in("-2h", "-1h"))
}

// Devices ping on time, publish at a pace of their own, and fail at random. Only
// those that are put behind a proxy may get advice, and all of them must.
func TestOnlyAProxyGetsBlamed(t *testing.T) {
	for _, seed := range []uint64{0, 1, 5} { // in 5, one device dies four times before its first ping
		s, random := newStory(t), rand.New(rand.NewPCG(seed, 15))
		upTo := func(d time.Duration) time.Duration {
			return time.Duration(random.Int64N(int64(d))).Round(time.Millisecond)
		}
		var want []string
		for i := range 300 {
			id, pings := fmt.Sprintf("gw-%03d", i), []time.Duration{span("5s"), span("1m"), span("10m")}[i%3]
			pace := min(pings, time.Second+upTo(2*pings))
			lifetime := pings * time.Duration(3+random.IntN(200))
			proxied := i%10 == 0
			idleTimeout := time.Second + upTo(pings*3/5)
			if proxied {
				want = append(want, id)
			}
			var from time.Duration
			for range 4 + random.IntN(8) {
				fails := time.Duration(random.ExpFloat64() * float64(lifetime)).Round(time.Millisecond)
				l := life{active: fails.Truncate(pace), idle: fails % pace, end: storage.EndConnectionLost, away: upTo(time.Minute)}
				l.gap = min(l.active, pace)
				switch {
				case proxied:
					l.active, l.gap, l.idle = 0, 0, idleTimeout+upTo(50*time.Millisecond)
				case i%2 == 0:
					l.idle, l.end = pings*3/2, storage.EndTimeout
				}
				from = s.live(id, from, l, keepalive(pings.String()))
			}
		}
		var got []string
		for _, a := range s.advise(analysis.AdviceQuery{}) {
			assert.Equal(t, &a, must(s.Why(t.Context(), a.ClientIDs[0])).Advice)
			assert.Equal(t, analysis.AdviceIdleCut, a.Kind, "seed %d: %s", seed, a.Subject())
			got = append(got, a.ClientIDs...)
		}
		assert.Equal(t, strings.Join(want, " "), strings.Join(got, " "), "seed %d", seed)
	}
}
