package storage

import (
	"fmt"
	"time"
)

// An interval runs from one Unix millisecond up to, but excluding, another.
type interval struct{ from, to int64 }

// forever is the end of an interval that has none yet.
const forever = lastMilli

func (i interval) clip(to interval) interval { return interval{max(i.from, to.from), min(i.to, to.to)} }
func (i interval) empty() bool               { return i.to <= i.from }
func (i interval) length() time.Duration {
	return time.Duration(max(i.to-i.from, 0)) * time.Millisecond
}

func instant(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// A Window is a stretch of time, from Since up to, but excluding, Until. A zero
// or future Until is now. Each query has its own default for a zero Since.
type Window struct{ Since, Until time.Time }

const day = 24 * time.Hour

// resolve applies the defaults, of which length is that of the window.
func (w Window) resolve(length time.Duration) (interval, error) {
	if !w.Until.IsZero() && w.Since.After(w.Until) {
		return interval{}, fmt.Errorf("%w: the window ends before it begins", ErrBadQuery)
	}
	if now := time.Now(); w.Until.IsZero() || w.Until.After(now) {
		w.Until = now
	}
	if w.Since.IsZero() {
		w.Since = w.Until.Add(-length)
	}
	return interval{min(w.Since.UnixMilli(), w.Until.UnixMilli()), w.Until.UnixMilli()}, nil
}

func (i interval) window() Window { return Window{instant(i.from), instant(i.to)} }
