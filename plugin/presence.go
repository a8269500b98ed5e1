package plugin

import (
	"cmp"
	"context"
	"slices"
	"time"
	"unique"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/storage"
)

// Presence configures the tracking of devices across their connections.
type Presence struct {
	// ACL decides who may read each device's topic. Pass the server's auth
	// hook; mochi offers no way to ask it. It is required.
	ACL ACL

	// FlapDrops drops within FlapWindow flag a device as flapping, and a window
	// without any clears the flag. The defaults are 5 and 5 minutes.
	FlapDrops  int
	FlapWindow time.Duration
}

// ACL is the part of a mochi hook that grants access to topics.
type ACL interface {
	OnACLCheck(cl *mqtt.Client, topic string, write bool) bool
}

// presence is the table of known devices. It is guarded by hook.mu, so its
// changes take their place among the events that cause them. The methods that
// take a session do nothing on a nil table.
type presence struct {
	hook *Hook
	opts Presence

	devices  map[string]*device
	statuses []*status // the current ones, so that a snapshot is one copy
	counts   map[storage.State]int
	seq      int64

	held heldBack

	// subscriptions are by the client id they watch, or under "" if all.
	subscriptions map[string]map[*subscription]struct{}
}

// A status is one change of a device. It never changes itself, so a feed reads
// it without a lock.
type status struct {
	unique.Handle[condition]
	id              string
	seq             int64
	since, lastSeen int64 // Unix milliseconds
}

// A condition is the part of a status that many devices share. The zero
// condition is that of a forgotten device.
type condition struct {
	state    storage.State
	reason   storage.EndReason
	group    string
	node     string // of its latest session
	flapping bool
	rivals   [2]string // the addresses that fight over the id
}

// A device is what is remembered of a client id besides its status.
type device struct {
	index          int32 // in statuses
	keeper         keeper
	sessionID      int64
	username, addr string
	drops          tally
	watches        *watches // nil for most
}

func (p *presence) status(d *device) *status { return p.statuses[d.index] }

// startPresence loads the devices of earlier runs.
func (h *Hook) startPresence(opts Presence) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	opts.FlapDrops, opts.FlapWindow = cmp.Or(opts.FlapDrops, defaultFlapDrops), cmp.Or(opts.FlapWindow, defaultFlapWindow)
	p := &presence{
		hook: h, opts: opts, seq: time.Now().UnixMicro(),
		devices:       map[string]*device{},
		counts:        map[storage.State]int{},
		subscriptions: map[string]map[*subscription]struct{}{},
	}
	h.presence = p
	if h.audit == nil {
		return nil
	}
	p.seq, p.held = h.audit.Handover().Seq, heldBack{hook: h, on: h.shared}
	h.calendar.now()
	for known, err := range h.audit.KnownDevices(context.Background()) {
		if err != nil {
			return err
		}
		d := p.add(statusOf(known.Device))
		if p.resume(d, known); !known.State.Connected() {
			p.followRules(d)
		}
	}
	return nil
}

func statusOf(d storage.Device) *status {
	c := condition{state: d.State, reason: d.Reason, group: d.Group, node: d.Node, flapping: d.Flapping}
	if d.RivalAddr != "" {
		c.rivals = [2]string{d.RivalAddr, d.RemoteAddr}
	}
	return &status{Handle: unique.Make(c), id: d.ClientID, seq: d.Seq, since: d.Since.UnixMilli(), lastSeen: d.LastSeenAt.UnixMilli()}
}

// resume gives d, which has its status, the rest of what another run knew of it.
func (p *presence) resume(d *device, known storage.KnownDevice) {
	p.seq = max(p.seq, known.Seq)
	d.keeper, d.sessionID, d.username, d.addr = keptElsewhere, known.SessionID, known.Username, known.RemoteAddr
	d.stopSleep()
	if known.Dry > 0 || known.RivalAddr != "" || d.watches != nil {
		w := d.watch()
		w.lastData, w.dry, w.stale = time.Now().Add(-known.Dry), known.Dry, true // if that is past its limit
		w.oustedAddr = known.RivalAddr
	}
	if known.Ours && known.State == storage.Sleeping {
		d.keeper = adopted
		p.resumeSleep(d, known.Device)
	}
}

// nextSeq numbers a change. Peers number theirs by the same clock, so a device's
// changes rise even if one broker has not heard of another's last.
func (p *presence) nextSeq() int64 {
	if p.seq++; p.hook.shared {
		p.seq = max(p.seq, p.hook.audit.Now().UnixMicro())
	}
	return p.seq
}

func (p *presence) add(st *status) *device {
	d := &device{index: int32(len(p.statuses))}
	p.devices[st.id], p.statuses = d, append(p.statuses, st)
	p.counts[st.Value().state]++
	return d
}

// change gives d a new condition, and tells everyone if that is news. seen is
// when the device was last heard, or zero if that has not changed.
func (p *presence) change(d *device, c condition, seen time.Time) (news bool) {
	return p.changeAt(d, c, seen, p.hook.calendar.date(p.hook.calendar.now()))
}

// changeAt is change for something that happened at a given time.
func (p *presence) changeAt(d *device, c condition, seen, at time.Time) (news bool) {
	old := p.status(d)
	if c == old.Value() {
		return false
	}
	st := &status{Handle: unique.Make(c), id: old.id, seq: p.nextSeq(), since: old.since, lastSeen: old.lastSeen}
	if !seen.IsZero() {
		st.lastSeen = seen.UnixMilli()
	}
	if old.Value().state != c.state {
		st.since = at.UnixMilli()
	}
	p.replace(d, st)
	p.hook.emit(PresenceChanged{p.describe(d)})
	return true
}

// replace gives d a new status, and sends it to the feeds.
func (p *presence) replace(d *device, st *status) {
	if was, is := p.status(d).Value().state, st.Value().state; was != is {
		p.counts[was]--
		p.counts[is]++
	}
	p.statuses[d.index] = st
	p.announce(st)
}

// save writes what has changed about d that is not news.
func (p *presence) save(d *device) {
	if h := p.hook; h.audit != nil && !h.stopped {
		h.audit.DeviceChanged(p.describe(d))
	}
}

func (p *presence) describe(d *device) storage.Device {
	st := p.status(d)
	c := st.Value()
	out := storage.Device{
		ClientID: st.id, Group: c.group, State: c.state, Reason: c.reason, Seq: st.seq,
		Since: time.UnixMilli(st.since).UTC(), LastSeenAt: time.UnixMilli(st.lastSeen).UTC(),
		Flapping: c.flapping, SessionID: d.sessionID, Node: c.node, Username: d.username, RemoteAddr: d.addr,
	}
	if w := d.watches; w != nil {
		out.Excused, out.Dry = w.excused, w.dry
		if c.rivals[0] != "" {
			out.RivalAddr = w.oustedAddr
		}
	}
	return out
}

// remove takes d out of the table and the feeds, and returns the event for that.
func (p *presence) remove(d *device) Forgotten {
	old, last := p.status(d), p.statuses[len(p.statuses)-1]
	d.stopAlarms()
	p.statuses[d.index], p.devices[last.id].index = last, d.index
	p.statuses = slices.Delete(p.statuses, len(p.statuses)-1, len(p.statuses))
	delete(p.devices, old.id)
	p.counts[old.Value().state]--

	seq := p.nextSeq()
	p.announce(&status{Handle: unique.Make(condition{}), id: old.id, seq: seq})
	return Forgotten{ClientID: old.id, SessionID: d.sessionID, Seq: seq}
}

// attach makes a session's device present, when it begins or the rules change.
func (p *presence) attach(s *session) {
	if p == nil || s.nameless {
		return
	}
	r := s.describe()
	d := p.devices[r.ClientID]
	p.held.release(d)
	p.stopDataWatch(s)
	if s.treatment.Value().ignore {
		s.data.Store(nil)
		if s.device = nil; d != nil {
			// Someone may only be borrowing the id of a real device.
			if c := p.status(d).Value(); d.sessionID != r.ID && c.state.Connected() {
				if d.keeper == keptElsewhere {
					return // which is still connected there
				}
				c.state, c.reason = storage.Offline, storage.EndTakenOver
				p.change(d, c, time.Time{})
			}
			p.followRules(d)
		}
		return
	}
	if d == nil {
		d = p.add(&status{Handle: unique.Make(condition{}), id: r.ClientID})
	}
	moved, c := d.sessionID != r.ID, p.status(d).Value()
	if d.keeper == keptElsewhere {
		p.inheritFlags(d, &c)
	}
	s.device, d.keeper, d.sessionID, d.username, d.addr = d, own, r.ID, r.Username, r.RemoteAddr
	d.stopSleep()

	c.state, c.reason, c.group, c.node = storage.Online, "", s.treatment.Value().group, r.Node
	if p.startDataWatch(s) {
		c.state, c.reason = storage.Stale, storage.EndTimeout
	}
	if moved {
		p.countTakeover(d, &c)
	}
	if !p.change(d, c, r.LastSeenAt) && moved {
		p.save(d)
	}
}

// detach records the end of a session, which r describes.
func (p *presence) detach(s *session, r storage.Session) {
	if p == nil || s.device == nil {
		return
	}
	d := s.device
	p.stopDataWatch(s)
	c := p.status(d).Value()
	p.countEnd(d, &c, r)
	if succeeded := p.hook.sessions[r.ClientID] != s; succeeded && r.EndReason == storage.EndTakenOver {
		p.change(d, c, r.LastSeenAt) // it is as connected as before
		return
	}
	t, ended := s.treatment.Value(), s.began.Add(r.Duration)
	p.held.hold(d, func() {
		if c.state, c.reason = storage.Offline, r.EndReason; r.Sleep != 0 {
			c.state, d.watch().asleep = storage.Sleeping, ended
			p.awaitWake(d, t)
		}
		p.changeAt(d, c, r.LastSeenAt, r.EndedAt)
	})
}

// followRules brings a device that is not connected up to date with the rules.
func (p *presence) followRules(d *device) {
	st := p.status(d)
	c, t := st.Value(), p.hook.rules.Load().treat(st.id, d.username)
	switch {
	case t.ignore:
		p.hook.emit(p.remove(d))
		return
	case c.state == storage.Sleeping && d.keeper == keptElsewhere:
		return
	case c.state == storage.Offline:
	case t.wakeEvery == 0:
		d.stopSleep()
		c.state, c.reason = storage.Offline, storage.EndDisconnect
	case c.state == storage.Sleeping:
		p.awaitWake(d, t)
	}
	c.group = t.group
	p.change(d, c, time.Time{})
}
