// Package clock dates monotonic instants, and waits under a context.
package clock

import (
	"context"
	"iter"
	"time"
)

// An Anchor ties the monotonic clock to another by one fixed offset, so that dates
// keep the order of what they date. Its owner decides when to move it.
type Anchor struct{ instant, date time.Time }

// Set makes date the date of instant.
func (a *Anchor) Set(instant, date time.Time) { a.instant, a.date = instant, date }

// IsZero reports whether the anchor has never been set.
func (a *Anchor) IsZero() bool { return a.instant.IsZero() }

// Date returns the date of an instant.
func (a *Anchor) Date(instant time.Time) time.Time { return a.date.Add(instant.Sub(a.instant)) }

// Sleep waits until d has passed or ctx is done.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Every repeats a loop until ctx is done, with a pause of d before each round.
func Every(ctx context.Context, d time.Duration) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for {
			Sleep(ctx, d)
			if ctx.Err() != nil || !yield(struct{}{}) {
				return
			}
		}
	}
}
