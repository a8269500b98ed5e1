package plugin

import (
	"context"
	"errors"
	"unique"

	"github.com/keepwatch/keepwatch/storage"
)

// On a shared store, every broker knows every device. A device belongs to the
// broker that has its latest session, and session ids say which that is. This file
// takes in what the others say. All of it needs hook.mu, except where it says
// otherwise.

// A keeper is this broker's part in a device.
type keeper uint8

const (
	keptElsewhere keeper = iota // or by nobody, if there is nothing to wait for
	own                         // its latest session was here
	adopted                     // it sleeps, and the broker that had it is gone
)

// hear acts on the other brokers' news. It takes hook.mu for one item at a time.
func (h *Hook) hear(news storage.News) {
	locked := func(f func()) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !h.stopped {
			f()
		}
	}
	for _, n := range news.Notices {
		locked(func() { h.obey(n) })
	}
	if p := h.presence; p != nil {
		for _, known := range news.Devices {
			locked(func() { p.learn(known) })
		}
		locked(func() { p.held.advance(!news.CutOff) })
	}
}

func (h *Hook) obey(n storage.Notice) {
	switch p := h.presence; {
	case n.Kind == storage.NoticeKick:
		if s := h.sessions[n.ClientID].holder(); s != nil && s.record.ID <= n.SessionID {
			s.evictLocked(storage.EndKicked)
		}
	case n.Kind == storage.NoticeForget && p != nil:
		d := p.devices[n.ClientID]
		if d == nil || d.sessionID > n.SessionID {
			return
		}
		if p.held.release(d); d.keeper == own && p.status(d).Value().state.Connected() {
			p.insist(d) // that broker believed this one dead
		} else {
			h.tell(p.remove(d))
		}
	}
}

// learn takes in what another broker has said of a device.
func (p *presence) learn(known storage.KnownDevice) {
	h, st := p.hook, statusOf(known.Device)
	p.seq = max(p.seq, known.Seq)
	d := p.devices[known.ClientID]
	switch {
	case d == nil:
		d = p.add(&status{Handle: unique.Make(condition{}), id: known.ClientID})
	case known.SessionID < d.sessionID:
		return
	case known.SessionID == d.sessionID && d.keeper == own && known.State != storage.Overdue:
		p.insist(d)
		return
	case d.keeper == own:
		p.yield(d)
	case p.status(d).Value().state.Connected() && known.State == storage.Offline &&
		dropped(known.Reason) && known.Reason != storage.EndBrokerCrash:
		p.strike(d, &d.drops, p.opts.FlapDrops, lowerFlapping)
	}

	// Brokers that have heard the same give the same seq.
	old := p.status(d)
	news := st.Handle != old.Handle || st.seq > old.seq && st.since != old.since
	if news {
		st.seq = max(st.seq, old.seq+1)
		p.replace(d, st)
	}
	if p.resume(d, known); news {
		h.tell(PresenceChanged{p.describe(d)})
	}
	if d.keeper == adopted {
		p.followRules(d)
	}
}

// insist says again what is true of one of this broker's own devices, after a peer
// that took the broker for dead has said otherwise.
func (p *presence) insist(d *device) {
	st := *p.status(d)
	st.seq = p.nextSeq()
	p.replace(d, &st)
	p.hook.emit(PresenceChanged{p.describe(d)})
}

// yield lets go of a device that has moved to another broker. Its end here is not
// news, since it is no longer the device's latest.
func (p *presence) yield(d *device) {
	if s := p.hook.sessions[p.status(d).id].holder(); s != nil && s.device == d {
		p.held.on = true // as it is about to be, since there is news
		s.evictLocked(storage.EndTakenOver)
		p.countTakeover(d, new(condition))
	}
	p.held.drop(d)
}

// heldBack are the departures of devices that wait for a round of news. When a
// connection ends, its device may long be on another broker, unknown to this one:
// it may be only just back from a pause. That device must not be shown offline.
type heldBack struct {
	on bool // the store is shared, and answers
	// A departure is fresh until the next news, which may have been read before it.
	fresh, ripe map[*device]func()
}

// hold calls depart once there has been news that is later than now.
func (b *heldBack) hold(d *device, depart func()) {
	if !b.on {
		depart()
		return
	}
	if b.fresh == nil {
		b.fresh = map[*device]func(){}
	}
	b.fresh[d] = depart
}

// drop discards the departure of d, and returns it if there was one.
func (b *heldBack) drop(d *device) (depart func()) {
	if depart = b.fresh[d]; depart == nil {
		depart = b.ripe[d]
	}
	delete(b.fresh, d)
	delete(b.ripe, d)
	return depart
}

// release lets the departure of d go ahead now, if it has one.
func (b *heldBack) release(d *device) {
	if depart := b.drop(d); depart != nil {
		depart()
	}
}

// advance follows a round of news. If there was none to be had, nothing waits for it.
func (b *heldBack) advance(answered bool) {
	for _, depart := range b.ripe {
		depart()
	}
	if b.on, b.ripe, b.fresh = answered, b.fresh, nil; !answered && len(b.ripe) > 0 {
		b.advance(false)
	}
}

func (p *presence) stopHolding() {
	if p != nil {
		p.held.advance(false)
	}
}

// KickAnywhere is [Hook.Kick] for a client on any broker of a shared store. It asks
// the database where the client is, and the other broker acts within a second.
func (h *Hook) KickAnywhere(ctx context.Context, clientID string) error {
	notHere := h.Kick(clientID)
	if !h.shared || clientID == "" || !errors.Is(notHere, ErrNotConnected) {
		return notHere
	}
	for s, err := range h.opts.Store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, OpenOnly: true}) {
		if err != nil {
			return err
		}
		if s.Node != h.node {
			h.audit.Kick(s)
			notHere = nil
		}
	}
	return notHere
}
