package plugin

import (
	"log/slog"
	"runtime/debug"
	"sync"

	"github.com/keepwatch/keepwatch/storage"
)

// An Event is a [Connected], [TimedOut], [Ended] or [Stalled], and with
// presence on, also a [PresenceChanged] or [Forgotten].
//
// Events come in the order in which they happened. Each session is Connected
// once and Ended once, and is Ended before the next with its client id is
// Connected. On a shared store, the two about presence cover every broker's
// devices, and the rest this broker's.
type Event interface {
	// record writes the event to the audit.
	record(*storage.Run)
}

// Connected reports that a session lease was granted.
type Connected struct{ storage.Session }

// TimedOut reports a silence that outlasted its limit. If it was enforced,
// [Ended] comes next.
type TimedOut struct{ storage.Timeout }

// Ended reports that a session is over. Its will may still be on its way.
type Ended struct{ storage.Session }

// Stalled reports that the broker is running again after a pause.
type Stalled struct{ storage.Stall }

// PresenceChanged reports a device's new state, flags or group. It follows the
// event that caused it.
type PresenceChanged struct{ storage.Device }

// Forgotten reports that a device has been taken out of presence.
type Forgotten struct {
	ClientID  string
	SessionID int64 // its last
	Seq       int64
}

func (e PresenceChanged) record(r *storage.Run) { r.DeviceChanged(e.Device) }
func (e Forgotten) record(r *storage.Run)       { r.DeviceForgotten(e.ClientID, e.SessionID, e.Seq) }
func (e Connected) record(r *storage.Run)       { r.Began(e.Session) }
func (e TimedOut) record(r *storage.Run)        { r.TimedOut(e.Timeout) }
func (e Ended) record(r *storage.Run)           { r.Ended(e.Session) }
func (e Stalled) record(r *storage.Run)         { r.Stalled(e.Stall) }

// maxUndelivered bounds what waits for a subscriber that blocks, at about 50 MB.
const maxUndelivered = 250_000

// A subscriber is a callback with a queue and a goroutine of its own, so that
// it can delay nothing but itself.
type subscriber struct {
	callback func(Event)
	log      *slog.Logger
	done     chan struct{} // closed when the goroutine has returned
	panicked bool          // only the goroutine uses this

	mu       sync.Mutex
	changed  sync.Cond
	queue    []Event
	taken    int // events that the goroutine is delivering
	closed   bool
	dropping bool
}

func newSubscriber(callback func(Event), log *slog.Logger) *subscriber {
	s := &subscriber{callback: callback, log: log, done: make(chan struct{})}
	s.changed.L = &s.mu
	go func() {
		defer close(s.done)
		for batch := s.take(); batch != nil; batch = s.take() {
			for _, e := range batch {
				s.deliver(e)
			}
		}
	}()
	return s
}

// put queues e, and reports whether there was room.
func (s *subscriber) put(e Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken+len(s.queue) < maxUndelivered {
		s.queue = append(s.queue, e)
		s.changed.Signal()
		return true
	}
	if !s.dropping {
		s.dropping = true
		// The caller holds the hook's mutex, and a log can block.
		go s.log.Error("an event callback is not keeping up, and will miss events", "waiting", maxUndelivered)
	}
	return false
}

// take waits for events. It returns nil once there will be no more.
func (s *subscriber) take() (batch []Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.taken = 0; s.queue == nil && !s.closed; {
		s.changed.Wait()
	}
	batch, s.queue, s.dropping = s.queue, nil, false
	s.taken = len(batch)
	return batch
}

func (s *subscriber) deliver(e Event) {
	defer func() {
		if v := recover(); v != nil && !s.panicked {
			s.panicked = true
			s.log.Error("an event callback panicked; later panics are not logged", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	s.callback(e)
}

// close lets the goroutine return once it has delivered what is queued.
func (s *subscriber) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Signal()
}
