package plugin

import "time"

// maxDrift is how far the wall clock may move against the monotonic one before
// a calendar follows it.
const maxDrift = 250 * time.Millisecond

// A calendar puts dates on monotonic instants. Between steps of the wall clock
// it adds one fixed offset, so dates keep the order of what they date. After a
// step it dates everything anew, so that the dates within a record still agree
// with each other.
type calendar struct {
	wall   func() time.Time // time.Now, unless a test steps it
	anchor time.Time        // an instant,
	dated  time.Time        // and its date
}

// now returns the present instant, having caught up with the wall clock.
func (c *calendar) now() time.Time {
	now, wall := time.Now(), c.wall().Round(0).UTC()
	if c.anchor.IsZero() || wall.Sub(c.date(now)).Abs() > maxDrift {
		c.anchor, c.dated = now, wall
	}
	return now
}

func (c *calendar) date(instant time.Time) time.Time {
	return c.dated.Add(instant.Sub(c.anchor))
}
