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
	since   time.Time
	excused time.Duration // see storage.Device
	wake    timeline.Alarm
}

// awaitWake sets the deadline of a device that sleeps.
func (t *Table) awaitWake(d *device, limit time.Duration) {
	sleep := &d.detail().sleep
	sleep.wake.Set(t.line, time.Until(sleep.since.Add(limit+sleep.excused)), func() { t.wakeTimedOut(d, limit) })
}

func (t *Table) wakeTimedOut(d *device, limit time.Duration) {
	sleep := &d.detail().sleep
	if audit := t.config.Audit; audit != nil && !audit.Peers().InStep() { // it may have woken at another broker
		sleep.wake.Set(t.line, retryOverdue, func() { t.wakeTimedOut(d, limit) })
		return
	}
	timeout := t.timeout(d, storage.KindWake, sleep.since, limit+sleep.excused)
	timeout.LastPacket = "DISCONNECT"
	t.line.Events.Emit(event.TimedOut{Timeout: timeout})

	c := t.condition(d)
	c.State, c.Reason = storage.Overdue, storage.EndTimeout
	t.change(d, c, time.Time{})
}

func (d *device) stopSleep() {
	if d.details != nil {
		d.details.sleep.wake.Stop()
		d.details.sleep.excused = 0
	}
}

// resumeSleep takes up the schedule of a device that fell asleep under another run.
// If no broker ran for a part of its sleep, its deadline is put off by that. If it
// may have woken to find none, it is given a whole period from now.
func (t *Table) resumeSleep(d *device, known storage.Device) {
	sleep, now := &d.detail().sleep, t.clock().Now()
	slept := max(t.clock().Date(now).Sub(known.Since), 0)
	sleep.since, sleep.excused = now.Add(-slept), known.Excused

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
