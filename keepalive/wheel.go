package keepalive

import (
	"sync"
	"time"
)

// Never is the timeout of an entry that does not expire.
const Never time.Duration = 0

const (
	// A timeout past maxTimeout is Never. In ticks, it fits 40 bits.
	maxTimeout = 30 * 365 * 24 * time.Hour
	// maxBatch is how many entries are handled in one hold of the mutex.
	maxBatch = 1024

	// The wheel wakes at least every heartbeat, and waking more than
	// stallAfter late is a stall. Together they stay under the half second
	// that MQTT leaves a device with a keepalive of 1 s.
	heartbeat  = 100 * time.Millisecond
	stallAfter = 250 * time.Millisecond
	// A wheel that is empty, and has no OnStall, has no use for its heartbeat.
	dormancy = 24 * time.Hour
	// maxGraces is how many stalls can excuse one silence.
	maxGraces = 2
)

// Options are the callbacks of a [Wheel]. Any may be nil. They run one at a
// time on the wheel's goroutine, with no lock held, and may use the wheel and
// its entries. They should be quick: no other entry expires meanwhile, and one
// that takes over 250 ms counts as a stall.
type Options[T any] struct {
	// OnExpire receives a batch of expired entries. The slice is reused once
	// it returns.
	OnExpire func([]Expiry[T])

	// Recheck is asked for a second opinion just before an entry expires. It
	// is given the silence since the last touch, and returns the true one. A
	// shorter answer counts as a touch that long ago.
	Recheck func(value T, silence time.Duration) time.Duration

	// OnStall is told that the wheel has just gone for this long without
	// running, as when the process is suspended or starved.
	OnStall func(time.Duration)
}

// An Expiry reports an entry that stayed silent for its whole timeout.
type Expiry[T any] struct {
	Value   T
	Timeout time.Duration
	Silence time.Duration // since the last touch; never less than Timeout
}

// A Wheel is a hierarchical timing wheel with a resolution of 1 ms. It is safe
// for concurrent use.
//
// An entry expires at most once, and never before its timeout has passed since
// its last touch. The wheel's work follows what is due, not what is watched,
// and it sleeps in between.
//
// A process that is not running cannot touch anything, so after a stall the
// wheel holds back every expiry for as long again, though for no longer than
// the entry's own timeout. One silence is excused by at most two stalls, so a
// process that keeps stalling still finds its dead.
type Wheel[T any] struct {
	clock clock
	opts  Options[T]

	mu      sync.Mutex
	slots   slots[T]
	entries int
	timer   *time.Timer
	ranAt   instant // the start of the last turn
	wakeAt  instant // when timer fires

	stalls     uint8 // a serial number, free to wrap
	stallEnd   instant
	graceUntil instant

	// Only the wheel's goroutine uses these.
	suspects []suspect[T]
	expired  []Expiry[T]

	closeOnce sync.Once
	quit      chan struct{}
	running   sync.WaitGroup
}

// A suspect is an entry that looked dead, between two holds of the mutex.
type suspect[T any] struct {
	entry *Entry[T]
	state state
	seen  instant
}

// NewWheel starts a wheel. Close it to stop its goroutine.
func NewWheel[T any](opts Options[T]) *Wheel[T] {
	w := newWheel(opts)
	w.running.Go(func() {
		for {
			select {
			case <-w.timer.C:
				w.turn()
			case <-w.quit:
				return
			}
		}
	})
	return w
}

// newWheel returns a wheel that moves only when turn is called.
func newWheel[T any](opts Options[T]) *Wheel[T] {
	return &Wheel[T]{
		clock:  clock{origin: time.Now()},
		opts:   opts,
		timer:  time.NewTimer(heartbeat),
		wakeAt: heartbeat,
		quit:   make(chan struct{}),
	}
}

// Close stops the wheel and waits for a running callback, so a callback must
// not call it. Nothing expires afterwards.
func (w *Wheel[T]) Close() {
	w.closeOnce.Do(func() { close(w.quit) })
	w.running.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.clock.share(0) // nobody is left to renew it
}

// Watch starts watching value as if it had just been touched. The timeout is
// rounded up to a whole, positive number of milliseconds. With [Never], the
// entry only keeps track of when it was last seen.
func (w *Wheel[T]) Watch(value T, timeout time.Duration) *Entry[T] {
	e := &Entry[T]{wheel: w, slot: unfiled, value: value}
	e.state.Store(uint64(stamped(w.clock.stamp())))

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wakeAt-w.ranAt == dormancy {
		w.ranAt = w.clock.now()
		w.plan(w.ranAt, w.ranAt+heartbeat)
	}
	w.entries++
	w.schedule(e, timeout)
	return e
}

// StalledWithin reports whether the wheel has stalled in the last d, even if it
// has yet to notice.
func (w *Wheel[T]) StalledWithin(d time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.clock.now()
	return now-w.wakeAt > stallAfter || w.stallEnd != 0 && now-w.stallEnd < d
}

// Stats describes how full a [Wheel] is.
type Stats struct {
	Entries       int // watched, with a timeout or without
	Slots         int // in all levels together
	OccupiedSlots int
	FullestSlot   int // the number of entries in it
}

// Stats reports the wheel's size and the occupancy of its slots.
func (w *Wheel[T]) Stats() Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	stats := Stats{Entries: w.entries, Slots: len(w.slots.lists)}
	for _, list := range &w.slots.lists {
		stats.OccupiedSlots += min(list.len, 1)
		stats.FullestSlot = max(stats.FullestSlot, list.len)
	}
	return stats
}

// schedule gives e a timeout, and wakes the wheel sooner if that needs it.
func (w *Wheel[T]) schedule(e *Entry[T], timeout time.Duration) {
	e.setTimeout(timeout)
	if e.timeout() == Never {
		w.slots.remove(e)
		return
	}
	// An unresolved stamp can only be early, and an early look does no harm.
	at := e.load().stamp() + e.timeout()
	w.slots.file(e, at)
	if at < w.wakeAt {
		w.plan(w.clock.now(), w.wakeAt)
	}
}

// plan sets the next turn for when the slots need one, but no sooner than now
// and no later than limit.
func (w *Wheel[T]) plan(now, limit instant) {
	w.wakeAt = limit
	if due, ok := w.slots.next(); ok {
		w.wakeAt = min(limit, max(due, now))
	}
	w.timer.Reset(w.wakeAt - w.clock.now())
}

func (w *Wheel[T]) forget(e *Entry[T]) {
	w.slots.remove(e)
	w.entries--
}
