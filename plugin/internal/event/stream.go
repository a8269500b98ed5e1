package event

import (
	"log/slog"
	"slices"

	"github.com/keepwatch/keepwatch/storage"
)

// A Stream passes events on in the order in which it is given them, and never
// blocks. It is not safe for concurrent use: the timeline's mutex guards it.
type Stream struct {
	audit       *storage.Run // nil without a store, and once closed
	log         *slog.Logger
	subscribers []*Subscriber
	missed      int64
	closed      bool
}

// NewStream returns a stream that records in audit, unless that is nil.
func NewStream(audit *storage.Run, log *slog.Logger) *Stream {
	return &Stream{audit: audit, log: log}
}

// Emit passes e to the audit and the subscribers.
func (s *Stream) Emit(e Event) {
	s.Record(e)
	s.Notify(e)
}

// Record passes e to the audit alone.
func (s *Stream) Record(e Event) {
	if s.audit != nil {
		e.record(s.audit)
	}
}

// Notify passes e to the subscribers alone.
func (s *Stream) Notify(e Event) {
	for _, sub := range s.subscribers {
		if !sub.put(e) {
			s.missed++
		}
	}
}

// Missed returns how many events have found a subscriber's queue full.
func (s *Stream) Missed() int64 { return s.missed }

// Subscribe has callback called with every event from now on.
func (s *Stream) Subscribe(callback func(Event)) *Subscriber {
	sub := newSubscriber(callback, s.log)
	if s.closed {
		sub.close()
	} else {
		s.subscribers = append(s.subscribers, sub)
	}
	return sub
}

// Unsubscribe leaves sub only the events that already wait for it.
func (s *Stream) Unsubscribe(sub *Subscriber) {
	s.subscribers = slices.DeleteFunc(s.subscribers, func(other *Subscriber) bool { return other == sub })
	sub.close()
}

// Close makes the stream discard further events. It returns the subscribers,
// which may still be working through theirs.
func (s *Stream) Close() []*Subscriber {
	subscribers := s.subscribers
	s.audit, s.subscribers, s.closed = nil, nil, true
	for _, sub := range subscribers {
		sub.close()
	}
	return subscribers
}

// Closed reports whether Close has been called.
func (s *Stream) Closed() bool { return s.closed }
