package analysis

import (
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// This file judges one device's keepalive by its latest sessions.

const (
	// A finding is current while it shows in this many of the latest sessions.
	currentSessions = 3

	// So many sessions must die alike before chance is ruled out. A silent drop
	// shows no timer, so it takes more.
	minCuts  = 4
	minDrops = 5

	// minIdle is below any proxy's idle timeout. A device that closes its own
	// connection does so sooner.
	minIdle = 750 * time.Millisecond

	// promptReturn is the longest that common clients wait to reconnect. A device
	// that stays away longer was off, not cut off.
	promptReturn = 2 * time.Minute

	// A gap of pingPercent of the keepalive shows that a ping gets through.
	pingPercent = 90

	// A gap of tightPercent of the limit is a close call. A device that pings on
	// time uses two thirds of the usual limit.
	tightPercent = 85

	// One close call in more than this many limits may be the network's doing.
	chanceLimits = 50

	// From blindLimit on, a keepalive is too long to notice a death by.
	blindLimit = time.Hour
)

// A sample is a device's latest sessions, newest first.
type sample []storage.Session

// diagnose returns the advice for a device, or nil if there is none. An open
// session is known to have lasted until now.
func diagnose(clientID, group string, s sample, now time.Time) *Advice {
	if len(s) == 0 || s[0].NonDevice || s[0].Protocol == storage.Child || slices.ContainsFunc(s, func(x storage.Session) bool { return x.Sleep > 0 }) {
		return nil
	}
	// Advice ends as soon as it is followed.
	latest := s[0]
	s = s.until(func(x storage.Session) bool { return x.Keepalive != latest.Keepalive || x.Timeout != latest.Timeout })

	for _, find := range []func(time.Time) *Advice{s.idleCut, s.idleDrop, s.latePing, s.unseenDeath} {
		if a := find(now); a != nil {
			a.ClientIDs, a.Group = []string{clientID}, group
			a.Keepalive, a.Limit, a.CanBeTold = latest.Keepalive, latest.Timeout, latest.Protocol >= storage.MQTT5
			return a
		}
	}
	return nil
}

// until returns the sessions since the latest one for which stop is true.
func (s sample) until(stop func(storage.Session) bool) sample {
	if i := slices.IndexFunc(s, stop); i >= 0 {
		return s[:i]
	}
	return s
}

// idleAtEnd is how long a session had been silent when it ended, or 0 while it is open.
func idleAtEnd(x storage.Session) time.Duration {
	if x.EndedAt.IsZero() {
		return 0
	}
	return x.EndedAt.Sub(x.LastSeenAt)
}

// activeFor is the time from a session's first packet to its last.
func activeFor(x storage.Session) time.Duration { return x.LastSeenAt.Sub(x.ConnectedAt) }

// tolerance is how far two runs of one timer of length d may differ.
func tolerance(d time.Duration) time.Duration { return max(d/50, 250*time.Millisecond) }

func alike(d, timer time.Duration) bool { return (d - timer).Abs() <= tolerance(timer) }

// idleCut looks for connections that are closed after one idle time, which none
// of them has outlasted. A device that fails at random has outlasted every idle
// time up to its keepalive.
func (s sample) idleCut(now time.Time) *Advice {
	keepalive := s[0].Keepalive
	for _, model := range limited(s, currentSessions) {
		idle := idleAtEnd(model)
		outlasted := idle - tolerance(idle)
		switch {
		case model.EndReason != storage.EndConnectionLost || idle < minIdle:
			continue
		case alike(idle, keepalive): // the ping and the proxy's timer race
			outlasted = idle + tolerance(idle)
		case keepalive > 0 && idle > keepalive:
			continue
		}
		since := s.until(func(x storage.Session) bool { return x.LongestGap > outlasted || idleAtEnd(x) > idle+tolerance(idle) })
		a := since.pattern(now, minCuts, func(x storage.Session) bool {
			return x.EndReason == storage.EndConnectionLost && alike(idleAtEnd(x), idle)
		})
		if a != nil {
			a.Kind = AdviceIdleCut
			return a
		}
	}
	return nil
}

// idleDrop looks for sessions that go silent at the same age, none of which got a
// ping through. The broker never learns when such a connection was dropped.
func (s sample) idleDrop(now time.Time) *Advice {
	keepalive := s[0].Keepalive
	since := s.until(func(x storage.Session) bool { return x.LongestGap >= keepalive*pingPercent/100 })
	unpinged := func(x storage.Session) bool {
		dropped := x.EndReason == storage.EndTimeout || x.EndReason == storage.EndTakenOver || x.EndReason == storage.EndConnectionLost
		return dropped && idleAtEnd(x) >= keepalive
	}
	for _, model := range limited(since, currentSessions) {
		age, slack := activeFor(model), 2*tolerance(keepalive)
		noneOlder := since.until(func(x storage.Session) bool { return activeFor(x) > age+slack })
		a := noneOlder.pattern(now, minDrops, func(x storage.Session) bool { return unpinged(x) && activeFor(x) >= age-slack })
		if a != nil {
			a.Kind = AdviceIdleDrop
			return a
		}
	}
	return nil
}

// pattern returns the evidence that sessions keep dying as died describes, or nil
// if it is too little or out of date.
func (s sample) pattern(now time.Time, atLeast int, died func(storage.Session) bool) *Advice {
	var a Advice
	var idle []time.Duration
	var current int
	var longestLife time.Duration
	for i, x := range s {
		a.LongestGap = max(a.LongestGap, x.LongestGap)
		if !x.EndedAt.IsZero() {
			a.Examined++
		}
		if !died(x) || i > 0 && s[i-1].ConnectedAt.Sub(x.EndedAt) > promptReturn {
			continue
		}
		idle, longestLife = append(idle, idleAtEnd(x)), max(longestLife, x.EndedAt.Sub(x.ConnectedAt))
		if i < currentSessions {
			current++
		}
	}
	a.Sessions = len(idle)
	if a.Sessions < atLeast || current < 2 || 3*a.Sessions < 2*a.Examined {
		return nil
	}
	// An open session's gaps may not be recorded yet, but its age shows a cure.
	if s[0].EndedAt.IsZero() && now.Sub(s[0].ConnectedAt) > 3*longestLife+promptReturn {
		return nil
	}
	slices.Sort(idle)
	a.Idle = idle[len(idle)/2]
	return &a
}

// latePing looks for close calls in at least half of the sessions that were long
// enough to have one.
func (s sample) latePing(time.Time) *Advice {
	limit := s[0].Timeout
	tight := func(x storage.Session) bool { return limit > 0 && x.LongestGap*100 >= limit*tightPercent }
	if !slices.ContainsFunc(limited(s, currentSessions), tight) {
		return nil
	}
	a := Advice{Kind: AdviceLatePing}
	var active time.Duration
	for _, x := range s {
		active += activeFor(x)
		if tight(x) {
			a.Sessions++
			a.LongestGap = max(a.LongestGap, x.LongestGap)
		}
		if tight(x) || activeFor(x) >= limit {
			a.Examined++
		}
	}
	if 2*a.Sessions < a.Examined || a.Sessions == 1 && (a.Examined > 1 || active > chanceLimits*limit) {
		return nil
	}
	return &a
}

// unseenDeath needs only one session, since a keepalive is not a matter of chance.
func (s sample) unseenDeath(time.Time) *Advice {
	keepalive, limit := s[0].Keepalive, s[0].Timeout
	if s[0].ExpectsData || limit > 0 && min(keepalive, limit) < blindLimit {
		return nil
	}
	a := Advice{Kind: AdviceUnseenDeath, Sessions: len(s), Examined: len(s)}
	for _, x := range s {
		a.LongestGap = max(a.LongestGap, x.LongestGap)
	}
	return &a
}
