package presence

import (
	"time"
	"unique"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/intern"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A Status is a device as of one change. It never changes itself, so it can be read
// without a lock.
type Status struct {
	ID, Name        string
	Seq             int64
	Since, LastSeen int64 // Unix milliseconds

	condition unique.Handle[Condition]
}

// A Condition is the part of a status that many devices share. The zero value is
// that of a forgotten device.
type Condition struct {
	State    storage.State
	Reason   storage.EndReason
	Group    string
	Gateway  string // that it is a child of
	Node     string // of its latest session
	Flapping bool
	Rivals   [2]string // the addresses that fight over the id
}

// NewStatus returns the status of a device, for its maker to fill in the rest.
func NewStatus(id string, c Condition) *Status { return &Status{ID: id, condition: conditions.Make(c)} }

// Condition returns the state of the device, and what goes with that.
func (st *Status) Condition() Condition { return st.condition.Value() }

// Forgotten reports whether the change took the device out of presence.
func (st *Status) Forgotten() bool { return st.condition == blank }

// InConflict reports whether two peers fight over the device's id.
func (c Condition) InConflict() bool { return c.Rivals[0] != "" }

var conditions intern.Cache[Condition]

var blank = unique.Make(Condition{})

func blankStatus(id string) *Status { return &Status{ID: id, condition: blank} }

func statusOf(d storage.Device) *Status {
	c := Condition{State: d.State, Reason: d.Reason, Group: d.Group, Gateway: d.Gateway, Node: d.Node, Flapping: d.Flapping}
	if d.RivalAddr != "" {
		c.Rivals = [2]string{d.RivalAddr, d.RemoteAddr}
	}
	st := NewStatus(d.ClientID, c)
	st.Seq, st.Since, st.LastSeen = d.Seq, d.Since.UnixMilli(), d.LastSeenAt.UnixMilli()
	return st
}

// A device is what is remembered of a client id besides its status.
type device struct {
	index   int32 // in Table.statuses
	owner   owner
	session *Session // nil unless it is connected here
	child   *child   // nil unless it is a gateway's

	// These are of its latest session.
	sessionID      int64
	username, addr string

	drops   tally
	details *details // nil for most
}

// details are kept only for a device that is on a schedule, or has a rival.
type details struct {
	data     dataState
	sleep    sleepState
	conflict conflictState
}

func (d *device) detail() *details {
	if d.details == nil {
		d.details = new(details)
	}
	return d.details
}

func (d *device) stopAlarms() {
	d.drops.calm.Stop()
	if d.details != nil {
		d.details.sleep.wake.Stop()
		d.details.conflict.takeovers.calm.Stop()
	}
}

func (t *Table) status(d *device) *Status      { return t.statuses[d.index] }
func (t *Table) condition(d *device) Condition { return t.status(d).Condition() }
func (t *Table) clock() *timeline.WallClock    { return &t.line.Clock }
func (t *Table) now() time.Time                { return t.clock().Date(t.clock().Now()) }

// change gives d a condition, and tells everyone if that is a new one. seen is when
// the device was last heard, or zero if that has not changed.
func (t *Table) change(d *device, c Condition, seen time.Time) (changed bool) {
	return t.changeAt(d, c, seen, t.now())
}

// changeAt is change for something that happened at a given time.
func (t *Table) changeAt(d *device, c Condition, seen, at time.Time) (changed bool) {
	old := t.status(d)
	if c == old.Condition() {
		return false
	}
	st := *old
	st.Seq, st.condition = t.nextSeq(), conditions.Make(c)
	if !seen.IsZero() {
		st.LastSeen = seen.UnixMilli()
	}
	if old.Condition().State != c.State {
		st.Since = at.UnixMilli()
	}
	t.replace(d, &st)
	t.line.Events.Emit(t.changed(d))
	return true
}

// replace gives d a new status, and passes it to the observers.
func (t *Table) replace(d *device, st *Status) {
	st.Name = t.nameOf(st.ID)
	t.counts[t.condition(d).State]--
	t.counts[st.Condition().State]++
	t.statuses[d.index] = st
	t.announce(st)
}

// nameOf returns what the inventory calls a device.
func (t *Table) nameOf(id string) string {
	listed, _ := t.config.Rules.Inventory().Lookup(id)
	return listed.Name
}

func (t *Table) announce(st *Status) {
	for _, observe := range t.observers {
		observe(st)
	}
}

// nextSeq numbers a change. Peers number theirs by the same clock, so a device's
// changes rise even if one broker has not heard of another's last.
func (t *Table) nextSeq() int64 {
	t.seq++
	if t.config.Shared {
		t.seq = max(t.seq, t.config.Audit.Now().UnixMicro())
	}
	return t.seq
}

// save writes what has changed about d to the audit, without telling anyone else.
func (t *Table) save(d *device) { t.line.Events.Record(t.changed(d)) }

func (t *Table) changed(d *device) event.Event { return event.PresenceChanged{Device: t.describe(d)} }

// describe returns d as of its last change.
func (t *Table) describe(d *device) storage.Device {
	st, c := t.status(d), t.condition(d)
	out := storage.Device{
		ClientID: st.ID, Name: st.Name, Group: c.Group, Gateway: c.Gateway, State: c.State, Reason: c.Reason, Seq: st.Seq,
		Since: time.UnixMilli(st.Since).UTC(), LastSeenAt: time.UnixMilli(st.LastSeen).UTC(),
		Flapping: c.Flapping, SessionID: d.sessionID, Node: c.Node, Username: d.username, RemoteAddr: d.addr,
	}
	if c.State == storage.NeverSeen {
		out.LastSeenAt = time.Time{}
	}
	out.NoDataFor, out.DataTopic = d.dataMissing()
	if d.details != nil {
		out.Excused = d.details.sleep.excused
		if c.InConflict() {
			out.RivalAddr = d.details.conflict.rivalAddr
		}
	}
	return out
}

// describeNow is describe with a last-seen time that is up to date.
func (t *Table) describeNow(d *device) storage.Device {
	out := t.describe(d)
	if d.session != nil {
		out.LastSeenAt = d.session.Lease.DescribeLocked().LastSeenAt
	}
	if d.child != nil {
		out.LastSeenAt = t.childLastSeen(d.child)
	}
	return out
}
