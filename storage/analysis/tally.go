package analysis

import (
	"slices"
	"time"
	"unique"
)

// A tally adds up the phases of a track: in all, and for each group that the device was in.
// A fleet's tallies are visited in no order, so the smaller they are, the faster.
type tally struct {
	track
	all   sum    // its group is the latest
	split *split // nil while the device has been in one group, as most have
}

// A split has a sum for each group.
type split struct {
	groups  []sum
	current *sum // of groups, that of the last phase; nil if that did not count
}

// A sum is the Uptime of the phases so far, without its client and window.
type sum struct {
	group                                      string
	up, sleeping, down, uncertain, muted, away time.Duration // the last is the broker's downtime
	outages                                    int
	outage, longest                            time.Duration // the one that is being added up, and the longest
}

func (h *history) newTally(clientID string) *tally {
	t := new(tally)
	t.track = h.newTrack(clientID, t)
	return t
}

func (t *tally) take(p Phase, i interval, group string) {
	if p == PhaseUnobserved || i.empty() || t.only != "" && group != t.only {
		t.all.outage = 0
		if t.split != nil {
			t.split.current = nil
		}
		return
	}
	switch {
	case t.split != nil || group == t.all.group:
	case t.all.observed()+t.all.muted+t.all.away == 0:
		t.all.group = unique.Make(group).Value()
	default:
		t.split = &split{groups: []sum{t.all}}
	}
	t.all.add(p, i.length())
	if t.split != nil {
		t.split.enter(group).add(p, i.length())
	}
}

// enter makes a group the current one. If it was not, an outage in it is a new one.
func (s *split) enter(group string) *sum {
	if s.current == nil || s.current.group != group {
		n := slices.IndexFunc(s.groups, func(s sum) bool { return s.group == group })
		if n < 0 {
			n, s.groups = len(s.groups), append(s.groups, sum{group: unique.Make(group).Value()})
		}
		s.current = &s.groups[n]
		s.current.outage = 0
	}
	return s.current
}

// groups returns a sum for each group that the device was in.
func (t *tally) groups() []sum {
	if t.split == nil {
		return []sum{t.all}
	}
	return t.split.groups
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
	return Uptime{
		ClientID: t.clientID, Group: s.group, Window: t.asked.window(), PrunedBefore: t.pruned,
		Up: s.up, Sleeping: s.sleeping, Down: s.down, Uncertain: s.uncertain, BrokerDown: s.away, Muted: s.muted,
		Unobserved: t.asked.length() - s.observed() - s.away - s.muted, Outages: s.outages, LongestOutage: s.longest,
	}
}
