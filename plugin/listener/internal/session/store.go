// Package session keeps what MQTT remembers between packets: each client's
// subscriptions, queue and delayed will, and the retained messages.
//
// It touches no socket and calls no hook. One mutex guards all of it, and nothing
// waits while holding that, so every operation is one step: a message enters all
// its queues at once, and a session changes hands between two messages.
package session

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/system"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/route"
)

// Limits bound a [Store]. None may be zero.
type Limits struct {
	QueuedMessages, QueuedBytes int // for each session
	TotalQueuedBytes            int
	PendingMessages             int // in a queue, before its publishers wait

	RetainedMessages, RetainedBytes int
	Subscriptions                   int // for each session
	Sessions                        int
}

// Sessions and subscriptions are limited by their number. These bytes stop only a
// client that makes each one as large as MQTT allows.
const (
	maxSessionState = 64 << 20
	maxTotalState   = 1 << 30
	// assuredState is left to each session, however much the others have taken.
	assuredState = 8 << 10
)

// An Observer is told what time has done to a [Store], on a goroutine that may wait.
type Observer interface {
	// SessionChanged reports a will that is due, or an expiry.
	SessionChanged(Outcome)
	RetainedExpired(topic string)
}

// A Store holds the MQTT state of one server. It is safe for concurrent use.
type Store struct {
	limits   Limits
	info     *system.Info // mochi's counters, for $SYS
	observer Observer
	wheel    *keepalive.Wheel[func()]
	ringing  sync.WaitGroup // alarms whose observer is running

	journal *journal // nil unless the state is kept on disk; set before the store is in use

	mu            sync.Mutex
	overdue       []Outcome // between Load and Resume
	sessions      map[string]*Session
	reporting     map[string]chan struct{} // by client id; closed once the observer has been told
	subscriptions map[subscriptionKey]*Subscription
	filters       route.Tree[*subscribers]
	retained      route.Tree[*retained]
	retains       uint64         // numbers the retained messages
	matched       []*subscribers // scratch for Match
	matches       uint32         // counts calls of Match, and may wrap

	queuedBytes, stateBytes      int
	retainedCount, retainedBytes int
}

// NewStore returns an empty store. Close it to stop its goroutine.
func NewStore(limits Limits, info *system.Info, observer Observer) *Store {
	st := &Store{
		limits: limits, info: info, observer: observer,
		sessions:      map[string]*Session{},
		reporting:     map[string]chan struct{}{},
		subscriptions: map[subscriptionKey]*Subscription{},
	}
	st.wheel = keepalive.NewWheel(keepalive.Options[func()]{OnExpire: func(batch []keepalive.Expiry[func()]) {
		for _, due := range batch {
			st.ringing.Go(due.Value)
		}
	}})
	return st
}

// Close stops time for the store: nothing expires afterwards.
func (st *Store) Close() {
	st.wheel.Close()
	st.ringing.Wait()
}

// Len returns the number of sessions, connected or not.
func (st *Store) Len() int {
	st.mu.Lock()
	defer st.mu.Unlock()
	return len(st.sessions)
}

// Owners returns those of all the sessions.
func (st *Store) Owners() (all []*Owner) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, s := range st.sessions {
		all = append(all, s.owner)
	}
	return all
}

// An alarm is a deadline on the store's wheel. The zero alarm is not set.
type alarm struct{ entry *keepalive.Entry[func()] }

// set replaces the deadline. An alarm that has just been stopped can still ring,
// so ring must look for itself at what is due.
func (a *alarm) set(st *Store, at time.Time, ring func()) {
	a.stop()
	a.entry = st.wheel.Watch(ring, max(time.Until(at), time.Millisecond))
}

func (a *alarm) stop() {
	if a.entry != nil {
		a.entry.Stop()
		a.entry = nil
	}
}

func count(counter *int64, change int) { atomic.AddInt64(counter, int64(change)) }
