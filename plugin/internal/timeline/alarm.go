package timeline

import "time"

// An Alarm calls a function at a time on the wheel, with the timeline's mutex held.
// That mutex also guards the alarm. The zero value is not set.
type Alarm struct{ entry *Entry }

// Set replaces whatever the alarm was set for. Touching the entry that it returns
// starts the wait afresh, and needs no lock.
func (a *Alarm) Set(t *Timeline, after time.Duration, ring func()) *Entry {
	a.Stop()
	var entry *Entry
	entry = t.Wheel.Watch(callback(func() {
		t.Lock()
		defer t.Unlock()
		if a.entry == entry { // not stopped while this waited for the mutex
			a.entry = nil
			ring()
		}
	}), max(after, time.Millisecond))
	a.entry = entry
	return entry
}

// IsSet reports whether the alarm has yet to ring.
func (a *Alarm) IsSet() bool { return a.entry != nil }

// Stop keeps the alarm from ringing.
func (a *Alarm) Stop() {
	if a.entry != nil {
		a.entry.Stop()
		a.entry = nil
	}
}

type callback func()

func (callback) Recheck(silence time.Duration) time.Duration { return silence }
func (f callback) Expire(time.Duration)                      { f() }
