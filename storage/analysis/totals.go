package analysis

import (
	"cmp"
	"slices"
	"time"
)

// Totals are the uptimes of many devices together. Their sums are in milliseconds,
// since a Duration holds only one day of 100,000 devices.
type Totals struct {
	Devices       int // that were observed or muted
	Outages       int
	LongestOutage time.Duration

	UpMs, SleepingMs, DownMs, UncertainMs, BrokerDownMs, MutedMs int64 // as in [Uptime]
}

// Share is [Uptime.Share] of the devices' observed time together.
func (t Totals) Share() (share float64, ok bool) { return shareOf(t.UpMs+t.SleepingMs, t.DownMs) }

// BestShare is [Uptime.BestShare] of the same.
func (t Totals) BestShare() (share float64, ok bool) {
	return shareOf(t.UpMs+t.SleepingMs+t.UncertainMs, t.DownMs-t.UncertainMs)
}

func shareOf[N ~int64](good, bad N) (share float64, ok bool) {
	if good+bad == 0 {
		return 0, false
	}
	return float64(good) / float64(good+bad), true
}

// add takes in one device, if it counts.
func (t *Totals) add(s *sum) {
	if !s.counts() {
		return
	}
	t.Devices++
	t.Outages += s.outages
	t.LongestOutage = max(t.LongestOutage, s.longest)
	t.UpMs += s.up.Milliseconds()
	t.SleepingMs += s.sleeping.Milliseconds()
	t.DownMs += s.down.Milliseconds()
	t.UncertainMs += s.uncertain.Milliseconds()
	t.BrokerDownMs += s.away.Milliseconds()
	t.MutedMs += s.muted.Milliseconds()
}

// GroupUptime is how devices spent the part of a window in which they were in one group.
type GroupUptime struct {
	Group string // "" is the devices without one
	Totals
}

// byGroup returns the groups in which a device was observed, by name, and "" last.
func byGroup(tallies []*tally) (groups []GroupUptime) {
	index := map[string]int{}
	for _, t := range tallies {
		for _, s := range t.groups() {
			n, ok := index[s.group]
			if !ok {
				n, index[s.group], groups = len(groups), len(groups), append(groups, GroupUptime{Group: s.group})
			}
			groups[n].add(&s)
		}
	}
	groups = slices.DeleteFunc(groups, func(g GroupUptime) bool { return g.Devices == 0 })
	slices.SortFunc(groups, func(a, b GroupUptime) int { return cmp.Compare(a.Group, b.Group) })
	if len(groups) > 0 && groups[0].Group == "" {
		groups = append(groups[1:], groups[0])
	}
	return groups
}
