package metrics

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/storage"
)

const (
	// maxGroups is how many groups have series of their own. The rest are added up as otherGroups.
	maxGroups   = 500
	otherGroups = "(other)"
)

var (
	groupDevices = prometheus.NewDesc(prefix+"group_devices", "Known devices, by group and state. Past the largest groups, the rest are \""+otherGroups+"\".", []string{"group", "state"}, nil)
	groupMuted   = prometheus.NewDesc(prefix+"group_muted", "1 while the group, or everything, is muted, else 0.", []string{"group"}, nil)
	activeMutes  = prometheus.NewDesc(prefix+"mutes", "Mutes that are active, by scope.", []string{"scope"}, nil)
)

type stateCounts = map[storage.State]int

func (c *Collector) collectGroups(ch chan<- prometheus.Metric) {
	groups := c.hook.GroupCounts()
	if groups == nil { // presence is off
		return
	}
	for group, counts := range largest(groups) {
		for _, state := range storage.States() {
			ch <- prometheus.MustNewConstMetric(groupDevices, prometheus.GaugeValue, float64(counts[state]), group, string(state))
		}
		var muted float64
		if c.hook.Muted("", group) {
			muted = 1
		}
		ch <- prometheus.MustNewConstMetric(groupMuted, prometheus.GaugeValue, muted, group)
	}
}

// largest keeps the maxGroups largest groups, and the devices that are in none. It goes
// by size and not by trouble, so that series do not come and go in an outage.
func largest(groups map[string]stateCounts) map[string]stateCounts {
	type ranked struct {
		name string
		size int
	}
	ranks := make([]ranked, 0, len(groups))
	for name, counts := range groups {
		r := ranked{name: name}
		for _, n := range counts {
			r.size += n
		}
		if name != "" {
			ranks = append(ranks, r)
		}
	}
	slices.SortFunc(ranks, func(a, b ranked) int { return cmp.Or(b.size-a.size, strings.Compare(a.name, b.name)) })

	kept, rest := map[string]stateCounts{"": groups[""]}, stateCounts{}
	for i, r := range ranks {
		if i < maxGroups && r.name != otherGroups && utf8.ValidString(r.name) { // as a label must be
			kept[r.name] = groups[r.name]
			continue
		}
		kept[otherGroups] = rest
		for state, n := range groups[r.name] {
			rest[state] += n
		}
	}
	return kept
}

func (c *Collector) collectMutes(ch chan<- prometheus.Metric) {
	counts, now := map[storage.MuteScope]float64{storage.ScopeDevice: 0, storage.ScopeGroup: 0, storage.ScopeAll: 0}, time.Now()
	for _, m := range c.hook.Mutes() {
		if m.StateAt(now) == storage.MuteActive {
			counts[m.Scope()]++
		}
	}
	for scope, n := range counts {
		ch <- prometheus.MustNewConstMetric(activeMutes, prometheus.GaugeValue, n, string(scope))
	}
}
