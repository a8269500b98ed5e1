package triage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A form is the way in which the problems of an alert belong together.
type form string

const (
	single    form = "single"
	gateway   form = "gateway"   // a gateway and its children
	incident  form = "incident"  // the devices of one outage
	summary   form = "summary"   // a storm of single ones
	incidents form = "incidents" // a storm of incidents and gateways
)

// An ending is why an alert no longer covers a problem.
type ending uint8

const (
	back ending = iota
	forgotten
	unwatched
	closed
	gaveUp
	entryRemoved
	merged
)

// A ticket is an alert that has not been resolved. Its timer is set when there is
// something to record, to resolve, or stragglers to look for.
type ticket struct {
	timer
	memo
	alert   storage.Alert
	covered map[*problem]struct{}
	changed bool // since the sink last had it

	back     int       // how many of its problems have recovered
	ending   ending    // that of the last one which has not, or back
	lastLeft time.Time // when the last problem that it has let go of ended
}

func (k *Desk) fire(c cause, now time.Time) {
	slices.SortFunc(c.problems, byID)
	t := k.newTicket(storage.Alert{Name: k.config.Name, Kind: c.kind, FiredAt: now.Round(0).UTC()}, memo{Form: c.form})
	a, first := &t.alert, c.problems[0]
	a.Group, a.Since = first.device.Group, first.began()
	for _, p := range c.problems {
		k.cover(t, p)
		a.Since = earlier(a.Since, p.began())
		if p.device.Group != a.Group {
			a.Group = ""
		}
	}
	switch {
	case first.class == broker:
		t.Trouble = first.id
	case c.form == single:
		a.ClientID = first.id
	case c.form == gateway:
		a.ClientID = c.gateway
		if g := k.problems[subject{absent, c.gateway}]; g.wrong() {
			a.Group, a.Since = g.device.Group, g.began()
		}
	}
	t.Label = k.label(c, *a)
	a.Since, a.Key = a.Since.Round(0).UTC(), t.key()
	a.Text, a.Link = k.firingText(c, t, now), k.config.Style.link(c, *a)
	t.alert, t.changed = k.config.Sink.Fire(*a), false
	k.tickets[t.alert.ID] = t
	if first.class == broker && !first.trouble.Until.IsZero() {
		k.endTrouble(first, now)
	}
}

func (k *Desk) newTicket(a storage.Alert, m memo) *ticket {
	t := &ticket{alert: a, memo: m, covered: map[*problem]struct{}{}}
	t.owner = t
	return t
}

// began returns when a problem really began: a silence does so before it is noticed.
func (p *problem) began() time.Time {
	if d := p.device; p.class == absent && d.Reason == storage.EndTimeout && d.State == storage.Offline && !d.LastSeenAt.IsZero() {
		return earlier(d.LastSeenAt, p.since)
	}
	return p.since
}

func (k *Desk) cover(t *ticket, p *problem) {
	k.park(p, told)
	p.ticket, t.covered[p] = t, struct{}{}
	if p.class != broker {
		t.alert.Devices = append(t.alert.Devices, p.id)
	}
	t.Until = max(t.Until, p.device.Since.UnixMilli())
}

// join adds problems to an alert that has been told.
func (k *Desk) join(t *ticket, problems []*problem, now time.Time) {
	listed := len(t.alert.Devices)
	slices.SortFunc(problems, byID)
	for _, p := range problems {
		k.cover(t, p)
	}
	t.alert.Devices = withoutRepeats(t.alert.Devices, listed)
	t.changed = true
	k.timers.set(&t.timer, now)
}

// withoutRepeats drops those of ids from n on, which are sorted, that come before n too.
func withoutRepeats(ids []string, n int) []string {
	added := ids[n:]
	for _, id := range ids[:n] {
		if i, found := slices.BinarySearch(added, id); found {
			added = slices.Delete(added, i, i+1)
		}
	}
	return ids[:n+len(added)]
}

// extend notes that an absence which t covers has begun anew.
func (k *Desk) extend(t *ticket, p *problem, now time.Time) {
	if since := p.device.Since.UnixMilli(); since > t.Until && t.Form != single {
		t.Until, t.changed = since, true
		k.timers.set(&t.timer, now)
	}
}

// release takes a problem off its alert.
func (k *Desk) release(p *problem, how ending, now time.Time) {
	t := p.ticket
	delete(t.covered, p)
	p.ticket, t.lastLeft = nil, later(t.lastLeft, p.endedAt)
	if how == back {
		t.back++
	} else {
		t.ending = how
	}
	k.timers.set(&t.timer, now)
}

func (t *ticket) ring(k *Desk, now time.Time) {
	if len(t.covered) == 0 {
		k.resolve(t, now)
		return
	}
	if t.changed {
		t.alert.Key, t.changed = t.key(), false
		k.config.Sink.Update(t.alert)
	}
	if !k.onlyStragglersLeft(t) {
		return
	}
	if calm := t.lastLeft.Add(k.patience()); now.Before(calm) {
		k.timers.set(&t.timer, calm)
		return
	}
	k.resolve(t, now)
}

// onlyStragglersLeft reports whether the cause of an alert has passed, so that the devices
// which are still away have problems of their own.
func (k *Desk) onlyStragglersLeft(t *ticket) bool {
	var passed bool
	switch t.Form {
	case incident:
		passed = t.back > len(t.covered)
	case gateway:
		passed = t.back > 0 && !k.problems[subject{absent, t.alert.ClientID}].wrong()
	default:
	}
	if !passed {
		return false
	}
	for p := range t.covered {
		if p.phase == settling || !k.takes(p.kind()) {
			return false
		}
	}
	return true
}

// resolve ends an alert. What it still covers is told anew.
func (k *Desk) resolve(t *ticket, now time.Time) {
	k.timers.stop(&t.timer)
	delete(k.tickets, t.alert.ID)
	t.alert.ResolvedAt, t.alert.ResolvedText = now.Round(0).UTC(), k.resolvedText(t, now)
	k.config.Sink.Resolve(t.alert)
	for p := range t.covered {
		p.ticket, p.straggler = nil, !k.awaitsGateway(p)
		k.wait(p, now)
	}
}

// awaitsGateway reports whether p is the absence of a child whose gateway is away.
func (k *Desk) awaitsGateway(p *problem) bool {
	return p.device.Gateway != "" && k.problems[subject{absent, p.device.Gateway}].wrong()
}

func (k *Desk) openTickets() []*ticket {
	return slices.SortedFunc(maps.Values(k.tickets), func(a, b *ticket) int { return cmp.Compare(a.alert.ID, b.alert.ID) })
}

func (t *ticket) stragglers() []*problem { return slices.SortedFunc(maps.Keys(t.covered), byID) }
