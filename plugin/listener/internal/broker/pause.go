package broker

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// A publisher whose message has found its subscriber behind waits before its next
// one, for a second at most. So a device that publishes now and then never waits.
// One that does is still read for a while, and its pings and acknowledgements
// overtake its messages: it neither gives up on the broker, nor holds up others.

// maxReadAhead is how much is read behind a PUBLISH that waits.
const maxReadAhead = 1 << 20

// A pause is the state of a connection's waits.
type pause struct {
	slow  *session.Session // that the next PUBLISH may have to wait for
	until time.Time
	timer *time.Timer // runs while it does

	active   bool // a whole PUBLISH waits at the front of what is unread
	searched int  // how much of that has nothing that overtakes
	draining bool // the connection is ending, so nothing waits
}

func (c *conn) paused() bool { return c.rare != nil && c.rare.pause.active }

func (c *conn) waitFor(slow *session.Session) {
	if slow != nil {
		p := &c.extras().pause
		p.slow, p.until = slow, time.Now().Add(session.StallAfter)
	}
}

// mustWait reports whether the next PUBLISH has to wait. If so, the connection gets
// a turn when that may have changed.
func (c *conn) mustWait() bool {
	if c.rare == nil {
		return false
	}
	p := &c.rare.pause
	p.active = !p.draining && (len(c.rare.held.acks) >= maxHeld || c.subscriberIsBehind(p))
	return p.active
}

func (c *conn) subscriberIsBehind(p *pause) bool {
	if p.slow == nil {
		return false
	}
	left := time.Until(p.until)
	if left <= 0 || !c.broker.store.Wait(p.slow, c, &c.handle) {
		c.stopWaiting(p)
		return false
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(left, c.Wake)
	}
	return true
}

func (c *conn) stopWaiting(p *pause) {
	if p.timer != nil {
		p.timer.Stop()
		c.broker.store.StopWaiting(p.slow, c)
	}
	p.slow, p.timer = nil, nil
}

// drain handles what has waited, and lets nothing wait from now on.
func (c *conn) drain() {
	if c.rare != nil || c.replaced.Load() {
		c.extras().pause.draining = true
		c.handleAll(nil)
	}
}

// handleOvertaking takes the packets that need not wait out of what is unread.
func (c *conn) handleOvertaking() {
	p := &c.rare.pause
	kept, rest := c.unread[:p.searched], c.unread[p.searched:]
	for !c.ended() {
		size, _ := wire.Size(rest)
		if size == 0 || size > len(rest) {
			break
		}
		switch rest[0] >> 4 {
		case packets.Pingreq, packets.Puback, packets.Pubrec, packets.Pubcomp:
			if err := c.handlePacket(rest[:size]); err != nil {
				c.reject(err)
			}
		default:
			kept = append(kept, rest[:size]...)
		}
		rest = rest[size:]
	}
	p.searched, c.unread = len(kept), append(kept, rest...)
}

// await is the pause of a publisher that has a goroutine to wait on.
func (b *Broker) await(slow *session.Session) {
	caughtUp := make(signal, 1)
	if slow == nil || !b.store.Wait(slow, caughtUp, nil) {
		return
	}
	select {
	case <-caughtUp:
	case <-time.After(session.StallAfter):
		b.store.StopWaiting(slow, caughtUp)
	}
}
