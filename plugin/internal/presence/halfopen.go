package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// Most sleepers cut their power without a word, and leave their session half open. If
// its keepalive is long, or 0, nothing ends it before the device is due. This file finds
// that device overdue all the same. It is not dropped, since it may only be late.

// SleepsAfterLocked reports whether an end of a sleeper's session counts as sleep.
func (s *Session) SleepsAfterLocked(reason storage.EndReason) bool {
	return s.overdue.Load() || s.device != nil && startsSleep(reason)
}

func startsSleep(reason storage.EndReason) bool {
	return reason != storage.EndKicked && reason != storage.EndProtocolError
}

// Heard notes a packet, after it has renewed the lease of s. It takes the mutex only if
// the device was overdue.
func (t *Table) Heard(s *Session) {
	if !s.overdue.Load() {
		return
	}
	t.line.Lock()
	defer t.line.Unlock()
	if s.overdue.Load() {
		t.endOverdue(s)
		t.AttachLocked(s)
	}
}

// watchOpenSleeper looks at the session r again when its device is due, or sooner.
//
// After a crash, the sleep counts from the last-seen time in the audit. Each look brings
// that up to date, so it lags by no more than the usual grace, a third of the limit.
func (t *Table) watchOpenSleeper(s *Session, r storage.Session) {
	s.device.detail().sleep.wake.Set(t.line, min(r.Sleep/3, r.Sleep-t.silence(r)), func() { t.checkOpenSleeper(s) })
}

func (t *Table) checkOpenSleeper(s *Session) {
	s.overdue.Store(true) // first, so that a packet either shows in r or calls Heard
	d, r := s.device, s.Lease.DescribeLocked()
	if sleep := &d.detail().sleep; !r.LastSeenAt.Equal(sleep.audited) {
		sleep.audited = r.LastSeenAt
		s.Lease.CheckpointLocked()
	}
	switch {
	case r.Sleep == 0: // its rule has just gone
		s.overdue.Store(false)
	case t.silence(r) < r.Sleep:
		s.overdue.Store(false)
		t.watchOpenSleeper(s, r)
	case !t.knowsWhatPeersKnow():
		s.overdue.Store(false)
		d.detail().sleep.wake.Set(t.line, retryOverdue, func() { t.checkOpenSleeper(s) })
	default:
		t.fallAsleep(d, r)
		t.markOverdue(d, r.Sleep, r.LastSeenAt)
	}
}

// endOverdue ends the outage of a device whose session goes on, if it has one.
func (t *Table) endOverdue(s *Session) {
	wasOverdue := s.overdue.Swap(false)
	if !wasOverdue || t.config.Audit == nil {
		return
	}
	st := t.status(s.device)
	t.config.Audit.WokeLate(storage.LateWake{
		SessionID: s.device.sessionID, ClientID: st.ID,
		LastSeenAt: time.UnixMilli(st.LastSeen), TimedOutAt: time.UnixMilli(st.Since), BackAt: t.now(),
	})
	s.Lease.CheckpointLocked()
}

// endHalfOpen ends the session that an overdue device may still have.
func (t *Table) endHalfOpen(d *device) {
	if d.session != nil {
		d.session.Lease.EvictLocked(storage.EndKicked)
	}
}

// silence returns how long ago the session r was last heard.
func (t *Table) silence(r storage.Session) time.Duration { return max(t.now().Sub(r.LastSeenAt), 0) }
