package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file finds the device that went to sleep and does not wake.

// retryOverdue is how soon a broker that is cut off from its peers looks again at a
// sleeper whose time is up.
const retryOverdue = 250 * time.Millisecond

type sleepState struct {
	since      time.Time     // when it was last heard
	lastPacket string        // what was heard then; "" if that is not known
	excused    time.Duration // see storage.Device
	wake       timeline.Alarm

	audited time.Time // the last-seen time that its open session was last written with
}

// fallAsleep counts the sleep of d from when its session r was last heard.
func (t *Table) fallAsleep(d *device, r storage.Session) {
	sleep := &d.detail().sleep
	sleep.since, sleep.lastPacket = t.clock().Now().Add(-t.silence(r)), r.LastPacket
}

// awaitWake sets the deadline of a device that sleeps.
func (t *Table) awaitWake(d *device, limit time.Duration) {
	sleep := &d.detail().sleep
	sleep.wake.Set(t.line, time.Until(sleep.since.Add(limit+sleep.excused)), func() { t.wakeTimedOut(d, limit) })
}

func (t *Table) wakeTimedOut(d *device, limit time.Duration) {
	sleep := &d.detail().sleep
	if !t.knowsWhatPeersKnow() {
		sleep.wake.Set(t.line, retryOverdue, func() { t.wakeTimedOut(d, limit) })
		return
	}
	t.markOverdue(d, limit+sleep.excused, time.Time{})
}

// knowsWhatPeersKnow reports false if a device may have woken at another broker, unknown
// to this one.
func (t *Table) knowsWhatPeersKnow() bool {
	return t.config.Audit == nil || t.config.Audit.Peers().InStep()
}

// markOverdue says that d has slept past a limit. seen is as for change.
func (t *Table) markOverdue(d *device, limit time.Duration, seen time.Time) {
	sleep := &d.detail().sleep
	timeout := t.timeout(d, storage.KindWake, sleep.since, limit)
	timeout.LastPacket = sleep.lastPacket
	t.line.Events.Emit(event.TimedOut{Timeout: timeout})

	c := t.condition(d)
	c.State, c.Reason = storage.Overdue, storage.EndTimeout
	t.changeAt(d, c, seen, timeout.TimedOutAt)
}

func (d *device) stopSleep() {
	if d.details != nil {
		d.details.sleep.wake.Stop()
		d.details.sleep.excused = 0
	}
}

// lastPacketBefore returns the last packet of a session, if the reason for its end tells.
func lastPacketBefore(reason storage.EndReason) string {
	if reason == storage.EndDisconnect {
		return "DISCONNECT"
	}
	return ""
}

// resumeSleep takes up the schedule of a device that fell asleep under another run.
// If no broker ran for a part of its sleep, its deadline is put off by that. If it
// may have woken to find none, it is given a whole period from now.
func (t *Table) resumeSleep(d *device, known storage.Device) {
	sleep, now := &d.detail().sleep, t.clock().Now()
	slept := max(t.clock().Date(now).Sub(known.Since), 0)
	sleep.since, sleep.excused = now.Add(-slept), known.Excused
	sleep.lastPacket = lastPacketBefore(known.Reason)
	if t.config.Audit == nil { // an ignore rule has gone, and there are no other runs
		return
	}

	handover := t.config.Audit.Handover()
	downtime := min(handover.Down.Until.Sub(handover.Down.Since), slept)
	// The first broker back has closed the earlier runs within a minute. Later, the
	// device may come from one that has excused it already.
	firstBack := handover.First && now.Sub(t.started) < time.Minute
	if known.Since.After(handover.Down.Until) || !firstBack && known.Excused >= downtime {
		return
	}
	sleep.excused += downtime
	if slept-known.Excused >= t.policy(d).WakeEvery {
		sleep.excused = slept
	}
	t.save(d)
}
