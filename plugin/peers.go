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
	if news.Rewound {
		h.eachOpen(func(s *session) { s.checkpoint(s.describe()) })
		h.eachDevice(func(d *device) {
			if d.keeper != keptElsewhere {
				h.presence.insist(d)
			}
		})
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
		switch p.held.release(d); {
		case d.keeper == keptElsewhere:
			h.tell(p.remove(d))
		case p.status(d).Value().state.Connected():
			p.insist(d) // that broker believed this one dead
		default:
			h.emit(p.remove(d)) // since a late write of this broker may have brought it back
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
// that took the broker for dead has said otherwise, or the database has lost it.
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
