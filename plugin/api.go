package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

// ErrNotConnected is returned for a client id that has no open session.
var ErrNotConnected = errors.New("not connected")

// Sessions returns the open sessions, oldest first.
func (h *Hook) Sessions() []storage.Session {
	var all []storage.Session
	h.eachOpen(func(s *session) { all = append(all, s.describe()) })
	slices.SortFunc(all, func(a, b storage.Session) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Session returns the open session of a client, or [ErrNotConnected].
func (h *Hook) Session(clientID string) (found storage.Session, err error) {
	err = h.withOpen(clientID, func(s *session) { found = s.describe() })
	return found, err
}

// Kick ends a client's session and has its will published. An MQTT 5 client is
// told that this was an administrative action. Kick does not wait for the
// connection to close, so any hook or callback may call it.
func (h *Hook) Kick(clientID string) error {
	return h.withOpen(clientID, func(s *session) { s.evictLocked(storage.EndKicked) })
}

// SetTimeout changes the silence that ends a client's present session, or makes
// it [Unlimited]. The new timeout counts from when the client was last heard,
// and the client is not told. Under [Options.ObserveOnly] it is only observed.
func (h *Hook) SetTimeout(clientID string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("the timeout for client %q is %v, want more than 0, or 0 for unlimited", clientID, timeout)
	}
	return h.withOpen(clientID, func(s *session) {
		s.setTimeout(timeout)
		s.checkpoint(s.describe())
	})
}

func (h *Hook) withOpen(clientID string, f func(*session)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calendar.now()
	s := h.sessions[clientID].holder()
	if s == nil {
		return fmt.Errorf("client %q: %w", clientID, ErrNotConnected)
	}
	f(s)
	return nil
}

// Subscribe has f called with every event from now on, in order, on a goroutine
// of its own. If f panics or blocks, nothing else suffers; once 250,000 events
// are waiting for it, it misses the next. After cancel, f gets only the events
// that were already waiting.
func (h *Hook) Subscribe(f func(Event)) (cancel func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped {
		return func() {}
	}
	sub := newSubscriber(f, h.Log)
	h.subscribers = append(h.subscribers, sub)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.subscribers = slices.DeleteFunc(h.subscribers, func(s *subscriber) bool { return s == sub })
		sub.close()
	}
}

// Locks returns the lock manager, or nil unless [Options.Locks] is set. The hook
// closes it when it stops.
func (h *Hook) Locks() *lock.Manager { return h.locks }

// Health reports on the audit's writer. It is zero without a store.
func (h *Hook) Health() storage.Health {
	if h.audit == nil {
		return storage.Health{}
	}
	return h.audit.Health()
}

// Node returns the broker's name in the audit, or "" without a store.
func (h *Hook) Node() string { return h.node }

// Stats are a hook's running figures.
type Stats struct {
	Sessions        int                   // open now
	Devices         map[storage.State]int // of all brokers that share the store; nil without presence
	DroppedMessages int64                 // for subscribers whose queues were full
	MissedEvents    int64                 // by subscribers that fell too far behind
	Wheel           keepalive.Stats
}

// Stats returns the hook's running figures.
func (h *Hook) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	stats := Stats{Sessions: h.openCount, DroppedMessages: h.droppedMessages(), MissedEvents: h.missed, Wheel: h.wheel.Stats()}
	if h.presence != nil {
		stats.Devices = make(map[storage.State]int)
		for _, state := range storage.States() {
			stats.Devices[state] = h.presence.counts[state]
		}
	}
	return stats
}
