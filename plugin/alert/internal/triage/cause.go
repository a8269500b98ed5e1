package triage

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage"
)

// A place is where an absence looks for others of the same cause: among the children of
// a gateway, or else as [outage.Find] does.
type place struct {
	gateway string
	outage.Place
}

func placeOf(d storage.Device) place {
	if d.Gateway != "" {
		return place{gateway: d.Gateway}
	}
	return place{Place: siteOf(d)}
}

func siteOf(d storage.Device) outage.Place {
	site := outage.PlaceOf(d.Group, d.RemoteAddr)
	site.Sleepers = d.State == storage.Overdue
	return site
}

func (k *Desk) file(p *problem) {
	k.unfile(p)
	p.place = placeOf(p.device)
	if k.absentAt[p.place] == nil {
		k.absentAt[p.place] = map[*problem]struct{}{}
	}
	k.absentAt[p.place][p] = struct{}{}
}

func (k *Desk) unfile(p *problem) {
	delete(k.absentAt[p.place], p)
	if len(k.absentAt[p.place]) == 0 {
		delete(k.absentAt, p.place)
	}
}

// A cause is problems that are about to be told in one alert.
type cause struct {
	form     form
	kind     storage.AlertKind
	problems []*problem

	gateway  string
	site     outage.Place
	incident string   // its id, if the audit has one
	sites    []string // of a summary of incidents, as they are called
}

// tell finds an alert for each problem whose hold-down has ended, or a reason for none.
func (k *Desk) tell(due []*problem, now time.Time) {
	due = slices.DeleteFunc(due, func(p *problem) bool { return p.phase != waiting || !k.mayTell(p) })
	slices.SortFunc(due, byID)

	// The widest cause goes first, and each marks its problems as told.
	causes := k.incidents(due, now)
	causes = append(causes, k.gateways(due, now)...)
	for _, p := range due {
		switch {
		case p.phase != waiting || p.slot != 0:
		case !k.takes(p.kind()):
			k.park(p, unwanted)
		case k.awaitsWave(p, now):
			k.wait(p, now.Add(waveCheck))
		default:
			causes = append(causes, k.claim(cause{form: single, kind: p.kind()}, []*problem{p}))
		}
	}
	for _, c := range k.fold(causes, now) {
		k.fire(c, now)
	}
}

func byID(a, b *problem) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.class, b.class)) }

// mayTell reports whether nothing keeps an untold problem from an alert, and else parks it.
func (k *Desk) mayTell(p *problem) bool {
	switch {
	case !p.untold():
		return false
	case k.config.Muted(p.device):
		k.park(p, muted)
	case k.isEclipsed(p):
		k.park(p, eclipsed)
	}
	return p.untold()
}

// claim gives problems to a cause, so that no other takes them.
func (k *Desk) claim(c cause, problems []*problem) cause {
	for _, p := range problems {
		k.park(p, told)
	}
	c.problems = problems
	return c
}

// incidents returns the new incidents that any of due belong to. A later wave of one that
// has been told joins its alert.
func (k *Desk) incidents(due []*problem, now time.Time) (causes []cause) {
	isDue := make(map[*problem]bool, len(due))
	from := map[place]int64{} // the earliest that a cause of those that are due can lie
	for _, p := range due {
		if x, silent := k.silenceOf(p); silent {
			isDue[p], from[p.place] = true, min(cmp.Or(from[p.place], math.MaxInt64), x.Earliest())
		}
	}
	var silences []outage.Silence
	for at, earliest := range from {
		for p := range k.absentAt[at] {
			if x, silent := k.silenceOf(p); silent && x.Noticed+outage.Jitter >= earliest {
				silences = append(silences, x)
			}
		}
	}
	for _, found := range outage.Find(silences, outage.MinDevices) {
		members := make([]*problem, len(found))
		for i, x := range found {
			members[i] = k.problems[subject{absent, x.ClientID}]
		}
		if slices.ContainsFunc(members, func(p *problem) bool { return isDue[p] }) {
			causes = k.appendIncident(causes, found[0], members, now)
		}
	}
	slices.SortFunc(causes, func(a, b cause) int { return byID(a.problems[0], b.problems[0]) })
	return causes
}

// appendIncident deals with the members of one outage, of which first was noticed first.
func (k *Desk) appendIncident(causes []cause, first outage.Silence, members []*problem, now time.Time) []cause {
	c := cause{form: incident, kind: storage.AlertIncident, site: first.Place}
	if !cutOff(members[0].device) {
		c.incident = strconv.FormatInt(first.Session, 10)
	}
	if !k.takes(c.kind) {
		c.kind = members[0].kind()
	}
	var open *ticket
	for _, p := range members {
		if t := p.ticket; t != nil && (t.Form == incident || t.Form == incidents) {
			open = t
			break
		}
	}
	fresh := slices.DeleteFunc(members, func(p *problem) bool { return !k.mayTell(p) && !k.toldAlone(p) })
	if !k.takes(c.kind) || open == nil && len(fresh) < 2 && k.takes(fresh[0].kind()) {
		return causes
	}
	for _, p := range slices.Clone(fresh) {
		fresh = append(fresh, k.strandedBy(p.id)...)
		if p.ticket != nil {
			p.endedAt = now
			k.release(p, merged, now)
		}
	}
	if open != nil {
		k.join(open, fresh, now)
		return causes
	}
	return append(causes, k.claim(c, fresh))
}

// toldAlone reports whether p has an alert of its own, which an incident may take over.
func (k *Desk) toldAlone(p *problem) bool {
	return p.phase == told && p.ticket != nil && p.ticket.Form == single && !k.config.Muted(p.device)
}

// silenceOf returns a problem as the rule for incidents takes it, if it can be part of one.
// Those that have not come back to a broker that went down count too.
func (k *Desk) silenceOf(p *problem) (x outage.Silence, silent bool) {
	d := &p.device
	silent = d.Reason == storage.EndTimeout || d.Reason == storage.EndConnectionLost || cutOff(*d)
	if p.class != absent || !silent || p.straggler || p.phase == dismissed || k.followsGateway(p) {
		return x, false
	}
	heard := d.LastSeenAt.UnixMilli()
	return outage.Silence{
		Session: d.SessionID, ClientID: p.id, Place: siteOf(*d),
		Heard: heard, Noticed: max(heard, d.Since.UnixMilli()), Closed: d.Reason != storage.EndTimeout,
	}, true
}

// followsGateway reports whether p is the absence of a child, and its gateway's explains it.
func (k *Desk) followsGateway(p *problem) bool {
	if p.class != absent || p.device.Gateway == "" || p.straggler {
		return false
	}
	if p.device.Reason != storage.EndTimeout {
		return true
	}
	// A child can time out before its dead gateway does.
	g := k.problems[subject{absent, p.device.Gateway}]
	return g.wrong() && p.device.Since.After(g.device.LastSeenAt)
}

// strandedBy returns the children that have yet to be told of, and went with a gateway.
func (k *Desk) strandedBy(gatewayID string) (children []*problem) {
	for p := range k.absentAt[place{gateway: gatewayID}] {
		if k.followsGateway(p) && k.mayTell(p) {
			children = append(children, p)
		}
	}
	return children
}

// gateways returns a cause for each gateway that is due, or whose children are.
func (k *Desk) gateways(due []*problem, now time.Time) (causes []cause) {
	for _, p := range due {
		id := p.id
		if k.followsGateway(p) {
			id = p.device.Gateway
		}
		if p.class != absent || p.phase != waiting || p.slot != 0 {
			continue
		}
		g := k.problems[subject{absent, id}] // which the entry may not select
		if g != nil && g.phase == waiting && g.slot != 0 {
			k.wait(p, g.at)
			continue
		}
		members := k.strandedBy(id)
		if len(members) == 0 {
			continue
		}
		if g.wrong() && g.ticket != nil {
			k.join(g.ticket, members, now)
			continue
		}
		if g != nil && g.untold() {
			members = append(members, g)
		}
		c := cause{form: gateway, kind: storage.AlertOffline, gateway: id}
		if !k.takes(c.kind) && len(members) >= outage.MinDevices {
			c.kind = storage.AlertIncident
		}
		if k.takes(c.kind) {
			causes = append(causes, k.claim(c, members))
			continue
		}
		for _, m := range members {
			k.park(m, unwanted)
		}
	}
	return causes
}
