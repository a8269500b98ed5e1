package analysis

import (
	"slices"
	"time"
	"unique"
)

// A tally adds up the phases of a track: in all, and for each group that the device was in.
type tally struct {
	track
	only    string // the one group that counts, or ""
	all     sum
	groups  []sum  // the latest first
	current *sum   // of groups, that of the last phase; nil if that did not count
	room    [1]sum // for groups, of which most devices have one
}

// A sum is the Uptime of the phases so far, without its client and window.
type sum struct {
	group                                      string
	up, sleeping, down, uncertain, muted, away time.Duration // the last is the broker's downtime
	outages                                    int
	outage, longest                            time.Duration // the one that is being added up, and the longest
}

func (h *history) newTally(clientID, only string) *tally {
	t := &tally{only: only}
	t.track, t.groups = h.newTrack(clientID, t), t.room[:0]
	return t
}

func (t *tally) take(p Phase, i interval, group string) {
	if p == PhaseUnobserved || i.empty() || t.only != "" && group != t.only {
		t.all.outage, t.current = 0, nil
		return
	}
	if t.current == nil || t.current.group != group {
		t.enter(group)
	}
	t.all.add(p, i.length())
	t.current.add(p, i.length())
}

// enter makes a group the current one. An outage in it is then a new one.
func (t *tally) enter(group string) {
	n := slices.IndexFunc(t.groups, func(s sum) bool { return s.group == group })
	if n < 0 {
		n, t.groups = len(t.groups), append(t.groups, sum{group: unique.Make(group).Value()})
	}
	t.current = &t.groups[n]
	t.current.outage = 0
}

func (s *sum) add(p Phase, d time.Duration) {
	switch p {
	case PhaseUp:
		s.up, s.outage = s.up+d, 0
	case PhaseSleeping:
		s.sleeping, s.outage = s.sleeping+d, 0
	case PhaseBrokerDown:
		s.away += d
	case PhaseMuted:
		s.muted += d
	case PhaseUncertain:
		s.uncertain += d
		fallthrough
	case PhaseDown:
		if s.outage == 0 {
			s.outages++
		}
		s.down, s.outage = s.down+d, s.outage+d
		s.longest = max(s.longest, s.outage)
	}
}

func (s *sum) observed() time.Duration { return s.up + s.sleeping + s.down }

// counts reports whether the device belongs in a report.
func (s *sum) counts() bool { return s.observed()+s.muted > 0 }

func (t *tally) uptime() Uptime {
	s := &t.all
	u := Uptime{
		ClientID: t.clientID, Window: t.asked.window(), PrunedBefore: t.pruned,
		Up: s.up, Sleeping: s.sleeping, Down: s.down, Uncertain: s.uncertain, BrokerDown: s.away, Muted: s.muted,
		Unobserved: t.asked.length() - s.observed() - s.away - s.muted, Outages: s.outages, LongestOutage: s.longest,
	}
	if len(t.groups) > 0 {
		u.Group = t.groups[0].group
	}
	return u
}
