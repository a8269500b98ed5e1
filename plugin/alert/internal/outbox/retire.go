package outbox

import (
	"slices"
	"time"
)

// retireAfter is how long the receiver of an entry that is gone has to take its resolutions.
// Without them, it would show those alerts as firing for ever.
const retireAfter = time.Minute

// owesResolution reports whether the receiver has had an alert that is not finished.
func (l *lane) owesResolution() bool {
	for _, t := range l.o.alerts {
		if t.Name == l.entry && !t.finished() && t.deliveredTo(l.name) {
			return true
		}
	}
	return false
}

// retire drops all but the resolutions of what the receiver has had, and removes the lane
// later, unless it has been given a receiver again.
func (l *lane) retire() {
	if l.retired != nil {
		return
	}
	o := l.o
	for _, m := range l.queue {
		if !m.alert.deliveredTo(l.name) {
			o.drop(m, receiverRemoved)
		}
	}
	l.queue = slices.DeleteFunc(l.queue, func(m *message) bool { return !m.pending() })

	var timer *time.Timer
	timer = time.AfterFunc(retireAfter, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if l.retired == timer && !o.isClosing() {
			l.remove()
			o.lanes[l.entry] = slices.DeleteFunc(o.lanes[l.entry], func(other *lane) bool { return other == l })
		}
	})
	l.retired = timer
}
