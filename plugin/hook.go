package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// checkpointEvery is how often last-seen times are written to the audit.
	checkpointEvery = time.Minute
	// flushPatience is how long Stop waits for an audit that writes nothing.
	flushPatience = 2 * time.Second
	// callbackPatience is how long Stop waits for event callbacks.
	callbackPatience = time.Second
)

// Hook is the mochi hook. Add a new one to a server with [Options]; once that
// has succeeded, its methods are safe for concurrent use.
type Hook struct {
	mqtt.HookBase

	opts     Options
	wheel    *keepalive.Wheel[watched]
	audit    *storage.Run  // nil without a store
	node     string        // "" without a store
	shared   bool          // other brokers use the store too
	locks    *lock.Manager // nil unless Options.Locks is set
	provides uint64        // a bit for each of mochi's calls
	nap      nap
	wills    pacer
	started  time.Time
	rules    atomic.Pointer[ruleBook]
	presence *presence // nil if it is off
	warnings throttle.Throttle
	tailed   atomic.Bool // the tail has been added to the server

	// mu puts events in one order. Nothing blocks while holding it, and no
	// packet takes it.
	mu          sync.Mutex
	sessions    map[string]*session // the newest connection of each client id
	openCount   int
	lastID      int64
	calendar    calendar
	subscribers []*subscriber
	missed      int64 // events that found a subscriber's queue full
	stopped     bool

	quit       chan struct{}
	background sync.WaitGroup
	stop       func() error
}

// watched is anything on the wheel. Its methods run on the wheel's goroutine,
// so they must not block.
type watched interface {
	// recheck returns the true silence, given the time since the last touch.
	recheck(silence time.Duration) time.Duration
	expire(limit time.Duration)
}

// ID names the hook in mochi's log.
func (h *Hook) ID() string { return "keepwatch" }

// Init starts the hook. mochi calls it from AddHook, with an *[Options].
func (h *Hook) Init(config any) error {
	opts, ok := config.(*Options)
	switch {
	case config != nil && !ok:
		return fmt.Errorf("%w: got %T, want *plugin.Options", mqtt.ErrInvalidConfigType, config)
	case opts == nil || opts.Server == nil:
		return errors.New("plugin.Options.Server is not set: pass the server that the hook is added to")
	case opts.Presence != nil && opts.Presence.ACL == nil:
		return errors.New("plugin.Presence.ACL is not set: pass the server's auth hook")
	case opts.Locks && opts.Store == nil:
		return errors.New("plugin.Options.Locks needs a Store, or fencing tokens would start again with each run")
	case !hasChannel:
		return errors.New("this version of mochi has no ClientState.outbound: use the one in keepwatch's go.mod")
	case h.wheel != nil:
		return errors.New("this hook has already been added to a server: make a new one")
	}
	err := opts.Validate()
	if err != nil {
		return err
	}
	if opts.Store != nil {
		h.audit, err = opts.Store.StartRun(context.Background(),
			storage.RunOptions{Node: opts.Node, Retention: opts.Retention, Logger: h.Log})
		if err != nil {
			return err
		}
	}

	h.opts, h.started = *opts, time.Now()
	h.provides = provides(opts)
	h.rules.Store(newRuleBook(opts.Rules))
	h.sessions = make(map[string]*session)
	h.calendar.wall = time.Now
	if h.audit != nil {
		h.calendar.wall, h.node, h.shared = h.audit.Now, h.audit.Node(), opts.Store.Shared()
	}
	h.wills.turn = make(chan struct{}, 1)
	h.nap.wake = make(chan struct{}, 1)
	h.quit = make(chan struct{})
	h.stop = sync.OnceValue(h.shutDown)
	if opts.OnEvent != nil {
		h.Subscribe(opts.OnEvent)
	}
	h.wheel = keepalive.NewWheel(keepalive.Options[watched]{
		Recheck: watched.recheck,
		OnStall: h.stalled,
		OnExpire: func(batch []keepalive.Expiry[watched]) {
			for _, x := range batch {
				x.Value.expire(x.Timeout)
			}
		},
	})
	if h.audit != nil {
		h.background.Go(h.checkpoints)
	}
	if opts.Presence != nil {
		err = h.startPresence(*opts.Presence)
	}
	if h.shared {
		h.audit.Follow(h.hear)
	}
	if opts.Locks && err == nil {
		err = h.startLocks() // last, since the locks that are held start to run out
	}
	if err != nil {
		return errors.Join(err, h.Stop())
	}
	return nil
}

func (h *Hook) startLocks() error {
	store, err := h.audit.Locks(context.Background())
	if err == nil {
		h.locks, err = lock.NewManager(context.Background(), store)
	}
	return err
}

// Stop ends the sessions that remain, delivers their events and flushes the
// audit. mochi calls it from Close and discards the error; a later call returns
// that error again.
func (h *Hook) Stop() error {
	if h.stop == nil {
		return nil
	}
	return h.stop()
}

func (h *Hook) shutDown() error {
	if h.locks != nil {
		h.locks.Close()
	}
	h.wheel.Close()
	close(h.quit)
	h.background.Wait()

	h.mu.Lock()
	h.presence.stopHolding()
	for _, newest := range h.sessions {
		newest.evictLocked(storage.EndShutdown)
	}
	h.stopped = true
	subscribers := h.subscribers
	h.subscribers = nil
	h.mu.Unlock()

	impatient, cancel := context.WithTimeout(context.Background(), callbackPatience)
	defer cancel()
	err := h.flush()
	for _, sub := range subscribers {
		sub.close()
		select {
		case <-sub.done:
		case <-impatient.Done():
		}
	}
	return err
}

// flush stops the audit, waiting for as long as its queue keeps shrinking.
func (h *Hook) flush() error {
	if h.audit == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	result := make(chan error, 1)
	go func() { result <- h.audit.Stop(ctx) }()

	for queued := h.audit.Health().Queued; ; {
		select {
		case err := <-result:
			if err != nil {
				h.Log.Error("the audit was not flushed", "error", err)
			}
			return err
		case <-time.After(flushPatience):
			before := queued
			if queued = h.audit.Health().Queued; queued >= before {
				cancel(fmt.Errorf("no progress in %v", flushPatience))
			}
		}
	}
}

// emit passes e to the audit and the subscribers. It needs h.mu.
func (h *Hook) emit(e Event) {
	if h.audit != nil && !h.stopped {
		e.record(h.audit)
	}
	h.tell(e)
}

// tell passes e to the subscribers alone. It needs h.mu.
func (h *Hook) tell(e Event) {
	for _, sub := range h.subscribers {
		if !sub.put(e) {
			h.missed++
		}
	}
}

// nextID returns the id of a session that begins now. It needs h.mu.
func (h *Hook) nextID() int64 {
	if h.audit != nil {
		return h.audit.NextSessionID()
	}
	h.lastID++
	return h.lastID
}

func (h *Hook) stalled(d time.Duration) {
	// A log can block, and this is the wheel's goroutine.
	go h.Log.Warn("the broker did not run for a while; timeouts are held back", "duration", d.Round(time.Millisecond))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.emit(Stalled{storage.Stall{EndedAt: h.calendar.date(h.calendar.now()), Duration: d}})
}

// eachOpen calls f for every open session, holding h.mu for one at a time.
func (h *Hook) eachOpen(f func(*session)) {
	h.mu.Lock()
	h.calendar.now()
	all := slices.AppendSeq(make([]*session, 0, len(h.sessions)), maps.Values(h.sessions))
	h.mu.Unlock()

	for _, s := range all {
		h.mu.Lock()
		if s.open() {
			f(s)
		}
		h.mu.Unlock()
	}
}

// checkpoints writes the last-seen times that have changed, until Stop. A shared
// store is spared them, so that its load does not grow with the pings of a fleet.
func (h *Hook) checkpoints() {
	ticker := time.NewTicker(checkpointEvery)
	defer ticker.Stop()
	for {
		select {
		case <-h.quit:
			return
		case <-ticker.C:
			h.eachOpen(func(s *session) {
				now := s.describe()
				if !h.shared && now.LastSeenAt.After(s.record.LastSeenAt) || !now.ConnectedAt.Equal(s.record.ConnectedAt) {
					s.checkpoint(now)
				}
			})
		}
	}
}
