package presence

import (
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// A Lease is what presence needs of an open session.
type Lease interface {
	// DescribeLocked returns the session as it is now.
	DescribeLocked() storage.Session
	// PolicyLocked returns what the rules say about it.
	PolicyLocked() rules.Policy
	// CheckpointLocked writes its last-seen time to the audit.
	CheckpointLocked()
	// EvictLocked ends it. It calls [Table.DetachLocked] before it returns.
	EvictLocked(storage.EndReason)
	// TimeOutLocked is EvictLocked for a timeout that presence has found.
	TimeOutLocked(storage.Timeout)
}

// A Session is presence's part of one session. Its owner sets Lease and keeps it in
// one place, so that a publish finds its watch without a lock or a lookup.
type Session struct {
	Lease Lease

	device  *device                   // nil if it has ended, or is left out of presence
	data    atomic.Pointer[dataWatch] // nil unless a rule expects data
	gateway atomic.Pointer[gateway]   // nil unless a rule gives it children

	overdue atomic.Bool // its device is, although the session is open
	ignored bool        // a rule leaves it out
}

// AttachLocked makes the device of a session present. Call it when the session
// begins, and again when its policy may have changed.
func (t *Table) AttachLocked(s *Session) {
	r, policy := s.Lease.DescribeLocked(), s.Lease.PolicyLocked()
	defer t.attachChildren(s, r, policy)
	d := t.devices[r.ClientID]
	t.pending.release(d)
	t.stopDataWatch(s)
	if r.Sleep == 0 {
		t.endOverdue(s) // no rule waits for it any longer
	}
	if policy.Ignore {
		s.unlink()
		if d != nil && d.child == nil {
			t.ignore(d, r.ID)
		}
		s.ignored = true
		t.followIgnored(r, policy)
		return
	}
	if d == nil {
		d = t.add(blankStatus(r.ClientID))
	}
	t.disown(d, storage.EndTakenOver)

	isNew, c := d.sessionID != r.ID, t.condition(d)
	was := inGroup(c.Group)
	if d.owner == elsewhere {
		t.inheritFlags(d, &c)
	}
	s.device, d.session = d, s
	d.owner, d.sessionID, d.username, d.addr = here, r.ID, r.Username, r.RemoteAddr
	d.stopSleep()

	c.State, c.Reason, c.Group, c.Node, c.Gateway = storage.Online, "", policy.Group, r.Node, ""
	stale := t.startDataWatch(s, policy.Publishes)
	if stale {
		c.State, c.Reason = storage.Stale, storage.EndTimeout
	}
	if s.overdue.Load() {
		c.State, c.Reason = storage.Overdue, storage.EndTimeout
	} else if r.Sleep != 0 {
		t.watchOpenSleeper(s, r)
	}
	if isNew {
		t.countTakeover(d, &c)
	}
	changed := t.change(d, c, r.LastSeenAt)
	if isNew && !changed {
		t.save(d)
	}
	switch {
	case s.ignored:
		s.ignored = false
		t.recordMove(r.ClientID, d, outside, inGroup(c.Group))
	case !isNew:
		t.recordMove(r.ClientID, d, was, inGroup(c.Group))
	}
}

// ignore deals with a known device whose id is used by a session that the rules
// leave out. That may be a tool which only borrows the id.
func (t *Table) ignore(d *device, sessionID int64) {
	if c := t.condition(d); d.sessionID != sessionID && c.State.Connected() {
		if d.owner == elsewhere {
			return // the real device is still connected there
		}
		c.State, c.Reason = storage.Offline, storage.EndTakenOver
		t.change(d, c, time.Time{})
	}
	t.applyRules(d)
}

// DetachLocked takes in the end of a session, which r describes. hasSuccessor says
// that the next session with its id is about to begin.
func (t *Table) DetachLocked(s *Session, r storage.Session, hasSuccessor bool) {
	if s.ignored {
		t.followIgnored(r, s.Lease.PolicyLocked())
	}
	d := s.device
	if d == nil {
		return
	}
	t.detachChildren(s, r, hasSuccessor && r.EndReason == storage.EndTakenOver)
	t.stopDataWatch(s)
	s.unlink()
	c := t.condition(d)
	if c.State == storage.Overdue {
		return // and it stays so
	}
	t.countEnd(d, &c, r)
	if hasSuccessor && r.EndReason == storage.EndTakenOver {
		t.change(d, c, r.LastSeenAt) // it is as connected as before
		return
	}

	if !t.pending.waits() {
		t.depart(d, c, r)
		return
	}
	last, ended := c, r // so that only a departure that waits puts them on the heap
	t.pending.add(d, func() { t.depart(d, last, ended) })
}

// depart makes a device offline or asleep, now that its session r has ended.
func (t *Table) depart(d *device, c Condition, r storage.Session) {
	c.State, c.Reason = storage.Offline, r.EndReason
	since := r.EndedAt
	if r.Sleep != 0 {
		c.State, since = storage.Sleeping, r.LastSeenAt
		t.fallAsleep(d, r)
		t.awaitWake(d, r.Sleep)
	}
	t.changeAt(d, c, r.LastSeenAt, since)
}

func (s *Session) unlink() {
	if s.device != nil {
		s.device.stopSleep()
		s.device.session, s.device = nil, nil
	}
	s.data.Store(nil)
	s.overdue.Store(false)
}
