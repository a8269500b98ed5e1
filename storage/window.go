package storage

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// A Window is a stretch of time, from Since up to, but excluding, Until. A zero
// or future Until is now. Each query has its own default for a zero Since.
type Window struct{ Since, Until time.Time }

const day = 24 * time.Hour

// Resolve returns w with its defaults applied, in UTC and to the millisecond. A zero
// Since becomes length before Until.
func (w Window) Resolve(length time.Duration) (Window, error) {
	if !w.Until.IsZero() && w.Since.After(w.Until) {
		return Window{}, fmt.Errorf("%w: the window ends before it begins", ErrBadQuery)
	}
	if now := time.Now(); w.Until.IsZero() || w.Until.After(now) {
		w.Until = now
	}
	if w.Since.IsZero() {
		w.Since = w.Until.Add(-length)
	}
	return Window{column.Instant(min(w.Since.UnixMilli(), w.Until.UnixMilli())), column.Instant(w.Until.UnixMilli())}, nil
}
