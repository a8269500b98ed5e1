package broker

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// A publisher whose message has found its subscriber behind waits before its next
// one, by not being read. So a device that publishes now and then never waits, and
// no ping waits unless it is behind a PUBLISH. Each pause ends within a second.

// A pause is a wait for one subscriber.
type pause struct {
	slow  *session.Session
	until time.Time
	timer *time.Timer // set once a PUBLISH is waiting
}

func (c *conn) waitFor(slow *session.Session) {
	if slow != nil && !c.replaced.Load() {
		c.extras().pause = &pause{slow: slow, until: time.Now().Add(session.StallAfter)}
	}
}

// paused reports whether a PUBLISH has been read that must still wait.
func (c *conn) paused() bool {
	return c.rare != nil && c.rare.pause != nil && c.rare.pause.timer != nil && c.mustWait()
}

// mustWait reports whether the next PUBLISH has to wait. If so, the connection gets
// a turn when that may have changed.
func (c *conn) mustWait() bool {
	if c.rare == nil || c.rare.pause == nil {
		return false
	}
	p := c.rare.pause
	left := time.Until(p.until)
	if left <= 0 || !c.broker.store.Wait(p.slow, c, &c.handle) {
		c.unpause()
		return false
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(left, c.Wake)
	}
	return true
}

func (c *conn) unpause() {
	if c.rare == nil || c.rare.pause == nil {
		return
	}
	if p := c.rare.pause; p.timer != nil {
		p.timer.Stop()
		c.broker.store.StopWaiting(p.slow, c)
	}
	c.rare.pause = nil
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
