package presence

import (
	"math"
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file finds the device that pings but sends no data. Its clock runs only while
// it is connected, and a new session takes the clock up where the last one left it.

// dataState is what a device carries from one session to the next.
type dataState struct {
	last       time.Time     // its last data, or else its first connection
	missingFor time.Duration // connected time since then, up to the present watch
	stale      bool
}

// A dataWatch waits for one session's data.
type dataWatch struct {
	// These never change, and a publish reads them without a lock.
	entry  *timeline.Entry // the alarm's
	filter string
	whole  bool // it has the whole limit, so a touch is all that data needs

	alarm   timeline.Alarm
	stopped bool
}

// Published notes a message that the broker has accepted from a session. It takes
// the mutex only if the device was behind with its data.
func (t *Table) Published(s *Session, name string) {
	watch := s.data.Load()
	if watch == nil || watch.filter != "" && !topic.Match(watch.filter, name) {
		return
	}
	inTime := watch.whole && watch.entry.Touch()
	if inTime {
		return
	}
	t.line.Lock()
	defer t.line.Unlock()
	if s.device != nil {
		t.stopDataWatch(s)
		s.device.detail().data = dataState{last: time.Now()}
		t.AttachLocked(s)
	}
}

// startDataWatch reports whether the device is stale already.
func (t *Table) startDataWatch(s *Session, rule rules.Data) (stale bool) {
	if rule.Limit == 0 {
		s.data.Store(nil)
		if s.device.details != nil {
			s.device.details.data = dataState{}
		}
		return false
	}
	data := &s.device.detail().data
	if data.last.IsZero() {
		data.last = time.Now()
	}
	data.stale = data.stale && data.missingFor >= rule.Limit // unless the rule has been eased

	wait := rule.Limit - data.missingFor
	switch {
	case data.stale && t.enforces(rule):
		wait = rule.Limit // its chance to recover
	case data.stale:
		wait = math.MaxInt64 // the alarm only keeps the clock running
	}
	watch := &dataWatch{filter: rule.Filter, whole: data.missingFor == 0}
	watch.entry = watch.alarm.Set(t.line, wait, func() { t.dataTimedOut(s, rule) })
	s.data.Store(watch)
	return data.stale
}

func (t *Table) enforces(rule rules.Data) bool { return rule.Disconnect && !t.config.ObserveOnly }

// stopDataWatch adds the session's time without data to the device's. The watch stays
// in place, so that a publish at this moment fails to touch it and takes the mutex.
func (t *Table) stopDataWatch(s *Session) {
	watch := s.data.Load()
	if watch == nil || watch.stopped {
		return
	}
	watch.stopped = true
	watch.alarm.Stop()
	data, since := &s.device.detail().data, watch.entry.LastSeen()
	data.missingFor += time.Since(since)
	if watch.whole {
		data.last = since
	}
}

func (t *Table) dataTimedOut(s *Session, rule rules.Data) {
	t.stopDataWatch(s)
	d := s.device
	data := &d.detail().data
	data.stale, data.missingFor = true, max(data.missingFor, rule.Limit)

	timeout := t.timeout(d, storage.KindData, data.last, rule.Limit)
	timeout.LastPacket, timeout.Silence, timeout.Enforced = "PUBLISH", data.missingFor, t.enforces(rule)
	if timeout.Enforced {
		s.Lease.TimeOutLocked(timeout)
		return
	}
	t.line.Events.Emit(event.TimedOut{Timeout: timeout})
	s.Lease.CheckpointLocked() // so that the audit shows it was still heard from
	t.AttachLocked(s)
}

// timeout describes a silence of d that has lasted from an instant until now.
func (t *Table) timeout(d *device, kind storage.TimeoutKind, from time.Time, limit time.Duration) storage.Timeout {
	now := t.clock().Now()
	timeout := storage.Timeout{
		SessionID: d.sessionID, ClientID: t.status(d).ID, RemoteAddr: d.addr,
		Kind: kind, Limit: limit, Silence: now.Sub(from),
		LastSeenAt: t.clock().Date(from), TimedOutAt: t.clock().Date(now),
	}
	if t.config.Audit != nil {
		timeout.Node = t.config.Audit.Node()
	}
	return timeout
}
