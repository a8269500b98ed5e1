package keepalive

import (
	"sync/atomic"
	"time"
)

// An Entry is one value watched by a [Wheel]. Its methods are safe for
// concurrent use, also from the wheel's callbacks. It takes 40 bytes plus the
// size of a T.
type Entry[T any] struct {
	// Touch and expiry settle their race on this word. Both replace it by
	// compare-and-swap, and expiry only replaces the value that it judged, so
	// whichever comes second fails and sees what the other did.
	state atomic.Uint64
	wheel *Wheel[T]

	// These are guarded by the wheel's mutex. The last four share a word, which
	// keeps an entry for a pointer in the allocator's class of 48 bytes.
	next, prev *Entry[T]
	ticksLow   uint32 // the timeout in ticks, with ticksHigh
	ticksHigh  uint8
	stall      uint8 // the last stall for which it was given grace
	slot       int16

	value T
}

func (e *Entry[T]) timeout() time.Duration {
	return (time.Duration(e.ticksHigh)<<32 | time.Duration(e.ticksLow)) * tick
}

func (e *Entry[T]) setTimeout(timeout time.Duration) {
	var ticks time.Duration
	if timeout != Never && timeout <= maxTimeout {
		ticks = max(1, (timeout+tick-1)/tick)
	}
	e.ticksLow, e.ticksHigh = uint32(ticks), uint8(ticks>>32)
}

// A state is the stamp of the last touch, the graces given since, and whether
// the entry has expired or been stopped.
type state uint64

const (
	gone       state = 1 << 0
	oneGrace   state = 1 << 1 // two bits
	stampShift       = 3      // leaves 73 years of nanoseconds
)

func stamped(s instant) state  { return state(s) << stampShift }
func (s state) stamp() instant { return instant(s >> stampShift) }
func (s state) graces() int    { return int(s / oneGrace % 4) }

func (e *Entry[T]) load() state { return state(e.state.Load()) }

func (e *Entry[T]) swap(from, to state) bool {
	return e.state.CompareAndSwap(uint64(from), uint64(to))
}

// Touch records a sign of life. If it returns true, the entry will not expire
// until a whole timeout has passed; false means that it had already expired or
// been stopped. Touch takes no lock and does not allocate.
func (e *Entry[T]) Touch() bool {
	_, ok := e.TouchGap()
	return ok
}

// TouchGap is Touch, and also returns about how long ago the previous one was.
func (e *Entry[T]) TouchGap() (gap time.Duration, ok bool) {
	for {
		// The stamp is taken after the load, so it cannot replace a later one.
		old := e.load()
		if old&gone != 0 {
			return 0, false
		}
		if s := stamped(e.wheel.clock.stamp()); s == old || e.swap(old, s) {
			return max(s.stamp()-old.stamp(), 0), true
		}
	}
}

// SetTimeout changes the silence that the entry is allowed. It is not a touch:
// the new timeout counts from the last one, and may already have run out.
// SetTimeout returns false if the entry had expired or been stopped.
func (e *Entry[T]) SetTimeout(timeout time.Duration) bool {
	w := e.wheel
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.load()&gone != 0 {
		return false
	}
	w.schedule(e, timeout)
	return true
}

// Stop ends the watch. If it returns true the entry will never expire; false
// means that it already had, or had been stopped.
func (e *Entry[T]) Stop() bool {
	w := e.wheel
	w.mu.Lock()
	defer w.mu.Unlock()
	if state(e.state.Or(uint64(gone)))&gone != 0 {
		return false
	}
	w.forget(e)
	return true
}

// LastSeen returns the time of the last touch, or of Watch if there was none.
// It still answers after the entry has expired or been stopped.
//
// The answer is never before the touch. It is exact unless the wheel was taking
// more than 100,000 touches a second; then it may be later by 5 ms, or by
// however long the wheel's goroutine was kept waiting.
func (e *Entry[T]) LastSeen() time.Time {
	w := e.wheel
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.clock.resolve(e.load().stamp())
	now := time.Now()
	return now.Add(min(0, seen-now.Sub(w.clock.origin)))
}
