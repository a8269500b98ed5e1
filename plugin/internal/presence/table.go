// Package presence knows the state of each device across its connections: online,
// stale, sleeping, overdue or offline, and whether it flaps or has a rival.
//
// It knows no MQTT and no sockets. It is told when a [Session] begins, publishes and
// ends, and what other brokers report. It answers with events on the timeline, and
// with a [Status] for each observer.
//
// The timeline's mutex guards everything here, so a change takes its place right
// after the event that caused it. Unexported methods need that mutex held.
package presence

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// ErrConnected is returned for a device that cannot be forgotten yet.
var ErrConnected = errors.New("still connected")

// ErrListed is returned for a device that cannot be forgotten while the inventory lists it.
var ErrListed = errors.New("in the inventory; take it out of that first")

// Config configures a [Table]. Only Rules is required.
type Config struct {
	Rules *rules.Book

	Audit  *storage.Run // nil without a store
	Shared bool         // other brokers use the store too

	MaxDevices int // past which no gateway gets a new child; 0 is no limit

	FlapDrops   int           // the default is 5
	FlapWindow  time.Duration // the default is 5 minutes
	ObserveOnly bool          // no rule ends a session
}

// A Table holds the known devices.
type Table struct {
	config  Config
	line    *timeline.Timeline
	started time.Time

	devices  map[string]*device
	statuses []*Status // the current ones, so that a snapshot is one copy
	counts   map[storage.State]int
	seq      int64

	ignored map[string]storage.Device // that rules have taken out of devices

	gateways  map[string]*gateway
	unwatched atomic.Int64 // see UnwatchedMessages

	pending   pendingOffline
	observers []func(*Status)
}

// Load returns a table with the devices that earlier runs knew.
func Load(ctx context.Context, line *timeline.Timeline, config Config) (*Table, error) {
	config.FlapDrops = cmp.Or(config.FlapDrops, defaultFlapDrops)
	config.FlapWindow = cmp.Or(config.FlapWindow, defaultFlapWindow)
	t := &Table{
		config: config, line: line, started: time.Now(), seq: time.Now().UnixMicro(),
		devices: map[string]*device{},
		ignored: map[string]storage.Device{},
		counts:  map[storage.State]int{},
		pending: pendingOffline{line: line, enabled: config.Shared},
	}
	if config.Audit == nil {
		return t, nil
	}

	line.Lock()
	defer line.Unlock()
	t.seq = config.Audit.Handover().Seq
	for known, err := range config.Audit.KnownDevices(ctx) {
		if err != nil {
			return nil, err
		}
		d := t.add(statusOf(known.Device))
		t.restore(d, known)
		if !known.State.Connected() {
			t.applyRules(d)
		}
	}
	return t, t.loadIgnored(ctx)
}

// Observe has f called with each new status. It runs with the timeline's mutex held.
func (t *Table) Observe(f func(*Status)) {
	t.line.Lock()
	defer t.line.Unlock()
	t.observers = append(t.observers, f)
}

// StatusLocked returns a device's status, or nil if it is not known.
func (t *Table) StatusLocked(id string) *Status {
	if d := t.devices[id]; d != nil {
		return t.status(d)
	}
	return nil
}

// SnapshotLocked returns the status of every device, in no order.
func (t *Table) SnapshotLocked() []*Status { return slices.Clone(t.statuses) }

// Counts returns how many devices are in each state.
func (t *Table) Counts() map[storage.State]int {
	counts := map[storage.State]int{}
	t.line.Lock()
	defer t.line.Unlock()
	for _, state := range storage.States() {
		counts[state] = t.counts[state]
	}
	return counts
}

// Devices returns the known devices, in order of id.
func (t *Table) Devices() []storage.Device {
	var all []storage.Device
	t.each(func(d *device) { all = append(all, t.describeNow(d)) })
	slices.SortFunc(all, func(a, b storage.Device) int { return cmp.Compare(a.ClientID, b.ClientID) })
	return all
}

// Device returns one device, or [storage.ErrUnknownDevice].
func (t *Table) Device(id string) (storage.Device, error) {
	t.line.Lock()
	defer t.line.Unlock()
	d := t.devices[id]
	if d == nil {
		return storage.Device{}, storage.ErrUnknownDevice
	}
	return t.describeNow(d), nil
}

// Forget takes a device out of the table, unless it is connected.
func (t *Table) Forget(id string) error {
	t.line.Lock()
	defer t.line.Unlock()
	d := t.devices[id]
	if d == nil {
		return storage.ErrUnknownDevice
	}
	if t.config.Rules.Inventory().Has(id) {
		return ErrListed
	}
	t.pending.release(d)
	if t.condition(d).State.Connected() {
		return ErrConnected
	}
	t.endHalfOpen(d)
	was := inGroup(t.condition(d).Group)
	t.line.Events.Emit(t.remove(d))
	t.recordMove(id, d, was, outside)
	return nil
}

// SetRules replaces the rules for whatever happens next.
func (t *Table) SetRules(book *rules.Book) {
	t.line.Lock()
	defer t.line.Unlock()
	t.config.Rules = book
}

// ApplyRules brings the devices that are not connected up to date with the rules. The
// others follow the policy of their session.
func (t *Table) ApplyRules() {
	t.each(func(d *device) {
		if d.session == nil && !t.condition(d).State.Connected() {
			t.applyRules(d)
		}
	})
	t.takeAllBack()
}

// applyRules brings a device that is not connected up to date with the rules.
func (t *Table) applyRules(d *device) {
	id, c, policy := t.status(d).ID, t.condition(d), t.policy(d)
	was := inGroup(c.Group)
	switch {
	case c.State == storage.NeverSeen:
		return
	case policy.Ignore && !t.config.Rules.Inventory().Has(id):
		t.leaveOut(d)
		return
	case c.State == storage.Sleeping && d.owner == elsewhere:
		return
	case c.State == storage.Offline:
	case policy.WakeEvery == 0:
		d.stopSleep()
		c.State, c.Reason = storage.Offline, storage.EndDisconnect
	case c.State == storage.Sleeping:
		t.awaitWake(d, policy.WakeLimit)
	}
	c.Group = policy.Group
	t.change(d, c, time.Time{})
	t.recordMove(id, d, was, inGroup(c.Group))
}

func (t *Table) policy(d *device) rules.Policy {
	if d.child != nil {
		p := t.childPolicy(d.child)
		return rules.Policy{Group: p.Group, Ignore: p.Ignore}
	}

	return t.config.Rules.Lookup(rules.Client{ID: t.status(d).ID, Username: d.username, RemoteAddr: d.addr})
}

// each calls f for every device. It takes the mutex itself, for one at a time.
func (t *Table) each(f func(*device)) {
	t.line.Lock()
	all := t.SnapshotLocked()
	t.line.Unlock()
	timeline.InSteps(t.line, slices.Values(all), func(st *Status) {
		if d := t.devices[st.ID]; d != nil {
			f(d)
		}
	})
}

func (t *Table) add(st *Status) *device {
	st.Name = t.nameOf(st.ID)
	delete(t.ignored, st.ID)
	d := &device{index: int32(len(t.statuses))}
	t.devices[st.ID], t.statuses = d, append(t.statuses, st)
	t.counts[st.Condition().State]++
	return d
}

// remove takes d out of the table, and returns the event for that.
func (t *Table) remove(d *device) event.Forgotten {
	old, last := t.status(d), t.statuses[len(t.statuses)-1]
	d.stopAlarms()
	t.disown(d, storage.EndKicked)
	t.reconsider(old.ID)
	t.statuses[d.index], t.devices[last.ID].index = last, d.index
	t.statuses = slices.Delete(t.statuses, len(t.statuses)-1, len(t.statuses))
	delete(t.devices, old.ID)
	t.counts[old.Condition().State]--

	gone := blankStatus(old.ID)
	gone.Seq = t.nextSeq()
	t.announce(gone)
	return event.Forgotten{ClientID: old.ID, SessionID: d.sessionID, Seq: gone.Seq}
}
