package presence

import (
	"math"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file finds the device that pings but sends no data. It has a clock for each
// topic filter that a rule names. Those run only while it is connected, and a new
// session takes them up where the last one left them.

// dataState is what a device carries from one session to the next.
type dataState []dataClock

type dataClock struct {
	filter     string
	last       time.Time     // its last data, or else its first connection
	missingFor time.Duration // connected time since then, up to the present watch
	stale      bool
}

// A dataWatch waits for one session's data on one filter. The watches of a session are
// a list, in the order of its device's clocks.
type dataWatch struct {
	// These never change, and a publish reads them without a lock.
	next   *dataWatch
	entry  *timeline.Entry // the alarm's
	filter string
	whole  bool // it has the whole limit, so a touch is all that data needs

	alarm   timeline.Alarm
	stopped bool
}

// Published notes a message that the broker has accepted from a session. It takes
// the mutex only if the device was behind with its data.
func (t *Table) Published(s *Session, name string) {
	inTime := true
	for watch := s.data.Load(); watch != nil && inTime; watch = watch.next {
		inTime = !rules.Covers(watch.filter, name) || watch.whole && watch.entry.Touch()
	}
	if inTime {
		return
	}
	t.line.Lock()
	defer t.line.Unlock()
	if s.device == nil {
		return
	}
	t.stopDataWatch(s)
	clocks := s.device.detail().data
	_, worst := s.device.dataMissing()
	for i, c := range clocks {
		if rules.Covers(c.filter, name) {
			clocks[i] = dataClock{filter: c.filter, last: time.Now()}
		}
	}
	t.AttachLocked(s)
	if d := s.device; d != nil && t.condition(d).State == storage.Stale && rules.Covers(worst, name) {
		t.save(d) // which is now stale for another topic
	}
}

// startDataWatch reports whether the device is stale already.
func (t *Table) startDataWatch(s *Session, expected rules.DataList) (stale bool) {
	if expected.IsEmpty() {
		s.data.Store(nil)
		if s.device.details != nil {
			s.device.details.data = nil
		}
		return false
	}
	all, details := slices.Collect(expected.All()), s.device.detail()
	details.data = details.data.arrange(all)
	var first *dataWatch
	for i, rule := range slices.Backward(all) {
		clock := &details.data[i]
		clock.stale = clock.stale && clock.missingFor >= rule.Limit // unless the rule has been eased
		stale = stale || clock.stale

		wait := rule.Limit - clock.missingFor
		switch {
		case clock.stale && t.enforces(rule):
			wait = rule.Limit // its chance to recover
		case clock.stale:
			wait = math.MaxInt64 // the alarm only keeps the clock running
		}
		watch := &dataWatch{next: first, filter: rule.Filter, whole: clock.missingFor == 0}
		watch.entry = watch.alarm.Set(t.line, wait, func() {
			t.onceAwake(s, &watch.alarm, rule.Limit, func() { t.dataTimedOut(s, i, rule) })
		})
		first = watch
	}
	s.data.Store(first)
	return stale
}

// onceAwake calls judge now or, for a sleeper, soon after it is next heard. Until then it
// may be asleep behind a connection that it has left open. The wait uses alarm.
func (t *Table) onceAwake(s *Session, alarm *timeline.Alarm, limit time.Duration, judge func()) {
	if !s.sleeps() {
		judge()
		return
	}
	since, step := t.now(), min(max(limit/10, 10*time.Millisecond), time.Minute)
	var look func()
	look = func() {
		if s.Lease.DescribeLocked().LastSeenAt.Before(since) {
			alarm.Set(t.line, step, look)
		} else {
			alarm.Set(t.line, step, judge) // unless its data follows
		}
	}
	alarm.Set(t.line, step, look)
}

func (s *Session) sleeps() bool { return s.Lease.PolicyLocked().WakeEvery != 0 }

// arrange returns a clock for each rule. A lone one is kept even if its filter has changed.
func (old dataState) arrange(all []rules.Data) dataState {
	clocks := make(dataState, len(all))
	for i, rule := range all {
		clocks[i].last = time.Now()
		for _, c := range old {
			if c.filter == rule.Filter || len(old) == 1 && len(all) == 1 {
				clocks[i] = c
			}
		}
		clocks[i].filter = rule.Filter
	}
	return clocks
}

func (t *Table) enforces(rule rules.Data) bool { return rule.Disconnect && !t.config.ObserveOnly }

// stopDataWatch adds the session's time without data to the device's. The watches stay
// in place, so that a publish at this moment fails to touch them and takes the mutex.
func (t *Table) stopDataWatch(s *Session) {
	for i, watch := 0, s.data.Load(); watch != nil && !watch.stopped; i, watch = i+1, watch.next {
		watch.stopped = true
		watch.alarm.Stop()
		clock, since := &s.device.detail().data[i], watch.entry.LastSeen()
		awake := time.Since(since)
		if s.sleeps() {
			awake -= t.silence(s.Lease.DescribeLocked())
		}
		clock.missingFor += max(awake, 0)
		if watch.whole {
			clock.last = since
		}
	}
}

// dataTimedOut takes the index of the clock that has run out, and its rule.
func (t *Table) dataTimedOut(s *Session, i int, rule rules.Data) {
	t.stopDataWatch(s)
	d := s.device
	clock := &d.detail().data[i]
	clock.stale, clock.missingFor = true, max(clock.missingFor, rule.Limit)

	timeout := t.timeout(d, storage.KindData, clock.last, rule.Limit)
	timeout.Topic, timeout.LastPacket = rule.Filter, "PUBLISH"
	timeout.Silence, timeout.Enforced = clock.missingFor, t.enforces(rule)
	if timeout.Enforced {
		s.Lease.TimeOutLocked(timeout)
		return
	}
	t.line.Events.Emit(event.TimedOut{Timeout: timeout})
	s.Lease.CheckpointLocked() // so that the audit shows it was still heard from
	t.AttachLocked(s)
}

// dataMissing returns the one clock of d that the audit keeps: the one that has run
// longest, and a stale one before any other.
func (d *device) dataMissing() (missingFor time.Duration, filter string) {
	if d.child != nil {
		return d.child.missingFor(), d.child.filter.Value()
	}
	var worst dataClock
	if d.details != nil {
		for _, c := range d.details.data {
			if c.stale && !worst.stale || c.stale == worst.stale && c.missingFor > worst.missingFor {
				worst = c
			}
		}
	}
	return worst.missingFor, worst.filter
}

// restoreData is the reverse of dataMissing.
func (t *Table) restoreData(d *device, known storage.Device) {
	t.restoreChild(d, known)
	if d.child == nil && (known.NoDataFor > 0 || d.details != nil) {
		// It stays stale only if that is past its limit when it next connects.
		d.detail().data = dataState{{known.DataTopic, time.Now().Add(-known.NoDataFor), known.NoDataFor, true}}
	}
}

// timeout describes a silence of d that has lasted from an instant until now.
func (t *Table) timeout(d *device, kind storage.TimeoutKind, from time.Time, limit time.Duration) storage.Timeout {
	now := t.clock().Now()
	return storage.Timeout{
		Node: t.node(), SessionID: d.sessionID, ClientID: t.status(d).ID, RemoteAddr: d.addr,
		Kind: kind, Limit: limit, Silence: now.Sub(from),
		LastSeenAt: t.clock().Date(from), TimedOutAt: t.clock().Date(now),
	}
}

func (t *Table) node() string {
	if t.config.Audit == nil {
		return ""
	}
	return t.config.Audit.Node()
}
