package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// Errors about devices.
var (
	ErrUnknownDevice = storage.ErrUnknownDevice
	ErrConnected     = errors.New("still connected")
)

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
	flapping bool
	rivals   [2]string // the addresses that fight over the id
}

// A device is what is remembered of a client id besides its status.
type device struct {
	index          int // in statuses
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
	p.seq = h.audit.Handover().Seq
	h.calendar.now()
	for known, err := range h.audit.KnownDevices(context.Background()) {
		if err != nil {
			return err
		}
		d := p.add(&status{
			Handle: unique.Make(condition{state: known.State, reason: known.Reason, group: known.Group}),
			id:     known.ClientID, seq: known.Seq, since: known.Since.UnixMilli(), lastSeen: known.LastSeenAt.UnixMilli(),
		})
		d.sessionID, d.username, d.addr = known.SessionID, known.Username, known.RemoteAddr
		if known.Dry > 0 {
			w := d.watch()
			w.lastData, w.dry, w.stale = time.Now().Add(-known.Dry), known.Dry, true // if that is past its limit
		}
		if known.State == storage.Sleeping {
			p.resumeSleep(d, known)
		}
		p.followRules(d)
	}
	return nil
}

func (p *presence) add(st *status) *device {
	d := &device{index: len(p.statuses)}
	p.devices[st.id], p.statuses = d, append(p.statuses, st)
	p.counts[st.Value().state]++
	return d
}

// change gives d a new condition, and tells everyone if that is news. seen is
// when the device was last heard, or zero if that has not changed.
func (p *presence) change(d *device, c condition, seen time.Time) (news bool) {
	old := p.status(d)
	if c == old.Value() {
		return false
	}
	p.seq++
	st := &status{Handle: unique.Make(c), id: old.id, seq: p.seq, since: old.since, lastSeen: old.lastSeen}
	if !seen.IsZero() {
		st.lastSeen = seen.UnixMilli()
	}
	if was := old.Value().state; was != c.state {
		st.since = p.hook.calendar.date(p.hook.calendar.now()).UnixMilli()
		p.counts[was]--
		p.counts[c.state]++
	}
	p.statuses[d.index] = st
	p.hook.emit(PresenceChanged{p.describe(d)})
	p.announce(st)
	return true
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
		Flapping: c.flapping, SessionID: d.sessionID, Username: d.username, RemoteAddr: d.addr,
	}
	if w := d.watches; w != nil {
		out.Excused, out.Dry = w.excused, w.dry
		if c.rivals[0] != "" {
			out.RivalAddr = w.oustedAddr
		}
	}
	return out
}

func (p *presence) forget(d *device) {
	old, last := p.status(d), p.statuses[len(p.statuses)-1]
	d.stopAlarms()
	p.statuses[d.index], p.devices[last.id].index = last, d.index
	p.statuses = slices.Delete(p.statuses, len(p.statuses)-1, len(p.statuses))
	delete(p.devices, old.id)
	p.counts[old.Value().state]--

	p.seq++
	p.hook.emit(Forgotten{ClientID: old.id, Seq: p.seq})
	p.announce(&status{Handle: unique.Make(condition{}), id: old.id, seq: p.seq})
}

// attach makes a session's device present, when it begins or the rules change.
func (p *presence) attach(s *session) {
	if p == nil || s.nameless {
		return
	}
	r := s.describe()
	d := p.devices[r.ClientID]
	p.stopDataWatch(s)
	if s.treatment.Value().ignore {
		s.data.Store(nil)
		if s.device = nil; d != nil {
			// Someone may only be borrowing the id of a real device.
			if c := p.status(d).Value(); d.sessionID != r.ID && c.state.Connected() {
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
	moved := d.sessionID != r.ID
	s.device, d.sessionID, d.username, d.addr = d, r.ID, r.Username, r.RemoteAddr
	d.stopSleep()

	c := p.status(d).Value()
	c.state, c.reason, c.group = storage.Online, "", s.treatment.Value().group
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
	switch succeeded := p.hook.sessions[r.ClientID] != s; {
	case r.EndReason == storage.EndTakenOver && succeeded:
		// It is as connected as before.
	case r.Sleep != 0:
		c.state, c.reason = storage.Sleeping, r.EndReason
		d.watch().asleep = time.Now()
		p.awaitWake(d, s.treatment.Value())
	default:
		c.state, c.reason = storage.Offline, r.EndReason
	}
	p.change(d, c, r.LastSeenAt)
}

// followRules brings a device that is not connected up to date with the rules.
func (p *presence) followRules(d *device) {
	st := p.status(d)
	c, t := st.Value(), p.hook.rules.Load().treat(st.id, d.username)
	switch {
	case t.ignore:
		p.forget(d)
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

// eachDevice calls f for every known device, holding h.mu for one at a time.
func (h *Hook) eachDevice(f func(*device)) {
	if h.presence == nil {
		return
	}
	h.mu.Lock()
	all := slices.Clone(h.presence.statuses)
	h.mu.Unlock()
	for _, st := range all {
		_ = h.withDevice(st.id, func(d *device) error { f(d); return nil })
	}
}

func (h *Hook) withDevice(clientID string, f func(*device) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := ErrUnknownDevice
	if h.presence != nil && h.presence.devices[clientID] != nil {
		err = f(h.presence.devices[clientID])
	}
	if err != nil {
		return fmt.Errorf("client %q: %w", clientID, err)
	}
	return nil
}

// current describes d, with a last-seen time that is up to date. It needs h.mu.
func (h *Hook) current(d *device) storage.Device {
	out := h.presence.describe(d)
	if s := h.sessions[out.ClientID].holder(); s != nil && s.device == d {
		out.LastSeenAt = s.describe().LastSeenAt
	}
	return out
}

// Devices returns the known devices, in order of client id.
func (h *Hook) Devices() []storage.Device {
	var all []storage.Device
	h.eachDevice(func(d *device) { all = append(all, h.current(d)) })
	slices.SortFunc(all, func(a, b storage.Device) int { return cmp.Compare(a.ClientID, b.ClientID) })
	return all
}

// Device returns a client's presence, or [ErrUnknownDevice].
func (h *Hook) Device(clientID string) (found storage.Device, err error) {
	err = h.withDevice(clientID, func(d *device) error { found = h.current(d); return nil })
	return found, err
}

// Forget takes a device out of presence until it next connects. Its sessions and
// timeouts stay in the audit. A connected device gives [ErrConnected].
func (h *Hook) Forget(clientID string) error {
	return h.withDevice(clientID, func(d *device) error {
		if h.presence.status(d).Value().state.Connected() {
			return ErrConnected
		}
		h.presence.forget(d)
		return nil
	})
}
