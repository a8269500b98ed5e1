package timeline

import (
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
)

// maxDrift is how far the wall clock may move against the monotonic one before
// a WallClock follows it.
const maxDrift = 250 * time.Millisecond

// A WallClock puts dates on monotonic instants. Between steps of its source it adds
// one fixed offset, so dates keep the order of what they date. After a step it
// dates everything anew, so that the dates within a record still agree.
type WallClock struct {
	Source func() time.Time

	clock.Anchor // its dates are in UTC
}

// Now returns the present instant, having caught up with the source.
func (c *WallClock) Now() time.Time {
	now, wall := time.Now(), c.Source().Round(0).UTC()
	if c.IsZero() || wall.Sub(c.Date(now)).Abs() > maxDrift {
		c.Set(now, wall)
	}
	return now
}
