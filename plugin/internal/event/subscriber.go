package event

import (
	"log/slog"
	"runtime/debug"
	"sync"
)

// maxUndelivered bounds what waits for a subscriber that blocks, at about 50 MB.
const maxUndelivered = 250_000

// A Subscriber is a callback with a queue and a goroutine of its own, so that
// it can delay nothing but itself.
type Subscriber struct {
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

func newSubscriber(callback func(Event), log *slog.Logger) *Subscriber {
	s := &Subscriber{callback: callback, log: log, done: make(chan struct{})}
	s.changed.L = &s.mu
	go func() {
		defer close(s.done)
		for batch := s.take(nil); len(batch) > 0; batch = s.take(batch) {
			for _, e := range batch {
				s.deliver(e)
			}
		}
	}()
	return s
}

// put queues e, and reports whether there was room.
func (s *Subscriber) put(e Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken+len(s.queue) < maxUndelivered {
		s.queue = append(s.queue, e)
		s.changed.Signal()
		return true
	}
	if !s.dropping {
		s.dropping = true
		// The caller holds the timeline's mutex, and a log can block.
		go s.log.Error("an event callback is not keeping up, and will miss events", "waiting", maxUndelivered)
	}
	return false
}

// maxSpare is the room for events that is kept between batches.
const maxSpare = 256

// take waits for events. It returns none once there will be no more. The last batch
// becomes the next queue, so that events which trickle in allocate none.
func (s *Subscriber) take(last []Event) (batch []Event) {
	if cap(last) > maxSpare {
		last = nil
	}
	clear(last)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = 0
	for len(s.queue) == 0 && !s.closed {
		s.changed.Wait()
	}
	batch, s.queue, s.dropping = s.queue, last[:0], false
	s.taken = len(batch)
	return batch
}

func (s *Subscriber) deliver(e Event) {
	defer func() {
		if v := recover(); v != nil && !s.panicked {
			s.panicked = true
			s.log.Error("an event callback panicked; later panics are not logged", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	s.callback(e)
}

// close lets the goroutine return once it has delivered what is queued.
func (s *Subscriber) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Signal()
}

// Done is closed once the subscriber has had its last event.
func (s *Subscriber) Done() <-chan struct{} { return s.done }
