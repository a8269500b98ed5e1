package analysis

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// muting says when in a window each device was muted. It is not safe for concurrent use.
type muting struct {
	index  *storage.MuteIndex
	groups map[string][]interval // for the devices without mutes of their own, which are most
}

// readMuting returns nil if nothing was muted in the window.
func (a Audit) readMuting(ctx context.Context, window interval) (*muting, error) {
	mutes, err := stmt.Collect(a.store.Mutes(ctx, storage.MuteQuery{Since: column.Instant(window.from), Until: column.Instant(window.to)}))
	if len(mutes) == 0 {
		return nil, err
	}
	return &muting{storage.IndexMutes(mutes), map[string][]interval{}}, nil
}

// of returns when a device would be muted if it was in a group, in order and apart.
func (m *muting) of(clientID, group string) []interval {
	if len(m.index.OfDevice(clientID)) > 0 {
		return union(m.index.Covering(clientID, group))
	}
	times, known := m.groups[group]
	if !known {
		times = union(m.index.OfGroup(group))
		m.groups[group] = times
	}
	return times
}

func union(mutes []storage.Mute) (merged []interval) {
	byStart := func(a, b storage.Mute) int { return a.From.Compare(b.From) }
	for _, m := range slices.SortedFunc(slices.Values(mutes), byStart) {
		i, last := interval{m.From.UnixMilli(), m.Until.UnixMilli()}, len(merged)-1
		switch {
		case i.empty():
		case last >= 0 && i.from <= merged[last].to:
			merged[last].to = max(merged[last].to, i.to)
		default:
			merged = append(merged, i)
		}
	}
	return merged
}

// mutedTimes are those of one device in one group.
type mutedTimes struct {
	group string
	ahead []interval // in order; those that a track has gone back past are dropped
}

// emit passes a phase on, as [PhaseMuted] where a mute covered it. The broker's
// downtime and unobserved time stay what they are.
func (t *track) emit(p Phase, i interval, group string) {
	if t.muting == nil || p == PhaseUnobserved || p == PhaseBrokerDown {
		t.out.take(p, i, group)
		return
	}
	if t.muted == nil || t.muted.group != group {
		t.muted = &mutedTimes{group, t.muting.of(t.clientID, group)}
	}
	m := t.muted
	for !i.empty() {
		m.ahead = m.ahead[:sort.Search(len(m.ahead), func(n int) bool { return m.ahead[n].from >= i.to })]
		var part interval
		if len(m.ahead) > 0 {
			part = m.ahead[len(m.ahead)-1].clip(i)
		}
		if part.empty() {
			t.out.take(p, i, group)
			return
		}
		if part.to < i.to {
			t.out.take(p, interval{part.to, i.to}, group)
		}
		t.out.take(PhaseMuted, part, group)
		if p == PhaseUp || p == PhaseSleeping { // so the outages on either side are two
			t.out.take(PhaseUp, interval{part.from, part.from}, group)
		}
		i.to = part.from
	}
}

// maxMutesTold bounds the sentences about mutes.
const maxMutesTold = 3

// mutes tells of those that last longest and, of the scheduled ones, those that come first.
func (t *explainer) mutes() {
	now, is := t.At, "is"
	if t.Then != nil {
		now, is = t.Then.At, "was"
	}
	mutes := slices.SortedFunc(slices.Values(t.Mutes), func(a, b storage.Mute) int {
		return cmp.Or(cmp.Compare(max(a.From.Sub(now), 0), max(b.From.Sub(now), 0)), b.Until.Compare(a.Until))
	})
	for _, m := range limited(mutes, maxMutesTold) {
		var how, why string
		switch {
		case m.All || m.Group != "":
			how = ", with " + m.String() + ","
		case m.ClientID != t.Device.ClientID:
			how = ", with its gateway " + m.String() + ","
		}
		if m.Reason != "" {
			why = ": " + wording.Quote(m.Reason)
		}
		if m.From.After(now) {
			t.say("It will be muted%s from %s until %s, by %s%s.", how, t.clock(m.From), t.clock(m.Until), wording.Quote(m.MutedBy), why)
		} else {
			t.say("It %s muted%s until %s, by %s%s.", is, how, t.clock(m.Until), wording.Quote(m.MutedBy), why)
		}
	}
	if more := len(mutes) - maxMutesTold; more > 0 {
		t.say("It has %s.", wording.Count(more, "further mute"))
	}
}
