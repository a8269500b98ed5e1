package plugin

import "time"

const (
	// maxHold is how long a departure waits for a database that does not answer.
	maxHold = 600 * time.Millisecond
	// maxHoldAfterStall leaves time to replace the connections that a pause has cost.
	maxHoldAfterStall = 7 * time.Second
)

// heldBack are the departures of devices that wait for a round of news. When a
// connection ends, its device may long be on another broker, unknown to this one:
// it may be only just back from a pause. That device must not be shown offline.
// It is guarded by hook.mu.
type heldBack struct {
	hook    *Hook
	on      bool // the store is shared, and answers
	overdue alarm
	// A departure is fresh until the next news, which may have been read before it.
	fresh, ripe map[*device]func()
}

// hold calls depart once there has been news that is later than now.
func (b *heldBack) hold(d *device, depart func()) {
	if !b.on || b.hook.stopped {
		depart()
		return
	}
	if b.fresh == nil {
		b.fresh = map[*device]func(){}
	}
	if b.fresh[d] = depart; b.overdue.entry == nil {
		b.bound()
	}
}

func (b *heldBack) bound() {
	b.overdue.set(b.hook, maxHold, func() {
		if b.hook.wheel.StalledWithin(maxHoldAfterStall) {
			b.bound()
		} else {
			b.advance(false)
		}
	})
}

// drop discards the departure of d, and returns it if there was one.
func (b *heldBack) drop(d *device) (depart func()) {
	if depart = b.fresh[d]; depart == nil {
		depart = b.ripe[d]
	}
	delete(b.fresh, d)
	delete(b.ripe, d)
	return depart
}

// release lets the departure of d go ahead now, if it has one.
func (b *heldBack) release(d *device) {
	if depart := b.drop(d); depart != nil {
		depart()
	}
}

// advance follows a round of news. If there was none to be had, nothing waits for it.
func (b *heldBack) advance(answered bool) {
	for _, depart := range b.ripe {
		depart()
	}
	b.overdue.stop()
	switch b.on, b.ripe, b.fresh = answered, b.fresh, nil; {
	case len(b.ripe) == 0:
	case answered:
		b.bound()
	default:
		b.advance(false)
	}
}

func (p *presence) stopHolding() {
	if p != nil {
		p.held.advance(false)
	}
}
