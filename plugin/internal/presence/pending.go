package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

const (
	// peersTimeout is how long a departure waits for a database that does not answer.
	peersTimeout = 600 * time.Millisecond
	// peersTimeoutAfterStall leaves time to replace the connections that a pause has cost.
	peersTimeoutAfterStall = 7 * time.Second
)

// pendingOffline holds departures until the other brokers have been heard. When a
// connection ends, its device may long be on another broker, unknown to this one,
// which may be only just back from a pause. That device must not be shown offline.
type pendingOffline struct {
	line    *timeline.Timeline
	enabled bool // the store is shared, and answers
	timeout timeline.Alarm

	// The next round of changes may have been read before a departure, so each waits
	// for two: first among the newer, then among the older.
	newer, older map[*device]func()
}

// waits reports whether a departure has to.
func (p *pendingOffline) waits() bool { return p.enabled && !p.line.Events.Closed() }

// add calls depart after a round of changes that was read later than now.
func (p *pendingOffline) add(d *device, depart func()) {
	if !p.waits() {
		depart()
		return
	}
	if p.newer == nil {
		p.newer = map[*device]func(){}
	}
	p.newer[d] = depart
	if !p.timeout.IsSet() {
		p.setTimeout()
	}
}

func (p *pendingOffline) setTimeout() {
	p.timeout.Set(p.line, peersTimeout, func() {
		if p.line.Wheel.StalledWithin(peersTimeoutAfterStall) {
			p.setTimeout()
		} else {
			p.releaseAll()
		}
	})
}

// cancel discards the departure of d, and returns it if there was one.
func (p *pendingOffline) cancel(d *device) (depart func()) {
	depart = p.newer[d]
	if depart == nil {
		depart = p.older[d]
	}
	delete(p.newer, d)
	delete(p.older, d)
	return depart
}

// release lets the departure of d go ahead now, if it has one.
func (p *pendingOffline) release(d *device) {
	depart := p.cancel(d)
	if depart != nil {
		depart()
	}
}

// advance follows a round of changes.
func (p *pendingOffline) advance() {
	for _, depart := range p.older {
		depart()
	}
	p.enabled, p.older, p.newer = true, p.newer, nil
	p.timeout.Stop()
	if len(p.older) > 0 {
		p.setTimeout()
	}
}

// releaseAll gives up on the other brokers until the next round.
func (p *pendingOffline) releaseAll() {
	p.advance()
	p.advance()
	p.enabled = false
}
