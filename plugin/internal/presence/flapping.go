package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file raises and clears the two flags: flapping, and a conflict over an id.

const (
	defaultFlapDrops  = 5
	defaultFlapWindow = 5 * time.Minute

	// conflictTakeovers of lively connections within the window are a conflict.
	// One or two are just a device that changed networks or rebooted.
	conflictTakeovers = 3
)

// A tally counts events towards a flag. Until the flag is up it needs no timer.
type tally struct {
	opened time.Duration // when its window did, since the table started
	count  int
	calm   timeline.Alarm // set while the flag is up
}

type conflictState struct {
	takeovers tally
	rivalAddr string // of the last connection that was taken over while lively
	uncounted bool   // that has just happened, and its successor is about to begin
}

func clearFlapping(c *Condition) { c.Flapping = false }
func clearConflict(c *Condition) { c.Rivals = [2]string{} }

func (t *Table) windowIsOpen(n *tally) bool {
	return n.count > 0 && time.Since(t.started)-n.opened <= t.config.FlapWindow
}

// count adds an event to a tally, and reports whether its flag is up.
func (t *Table) count(d *device, n *tally, threshold int, clearFlag func(*Condition)) (flagged bool) {
	if !t.windowIsOpen(n) {
		n.opened, n.count = time.Since(t.started), 0
	}
	n.count++
	if n.count < threshold && !n.calm.IsSet() {
		return false
	}
	t.awaitCalm(d, n, clearFlag)
	return true
}

// awaitCalm clears a flag once a window has passed without an event.
func (t *Table) awaitCalm(d *device, n *tally, clearFlag func(*Condition)) {
	n.calm.Set(t.line, t.config.FlapWindow, func() {
		t.pending.release(d)
		n.count = 0
		if d.owner == here {
			c := t.condition(d)
			clearFlag(&c)
			t.change(d, c, t.describeNow(d).LastSeenAt)
		}
	})
}

// isDrop reports whether a session that ends for a reason counts towards flapping.
func isDrop(reason storage.EndReason) bool {
	switch reason {
	case storage.EndDisconnect, storage.EndKicked, storage.EndShutdown, storage.EndBrokerCrash, storage.EndRestore, storage.EndGateway:
		return false
	}
	return true
}

func (t *Table) countDrop(d *device) (flapping bool) {
	return t.count(d, &d.drops, t.config.FlapDrops, clearFlapping)
}

// countEnd holds the end of a session against its device, if it was a drop.
func (t *Table) countEnd(d *device, c *Condition, r storage.Session) {
	// A device replaces a connection of its own when a ping has failed, by when that
	// has been silent for a keepalive. A rival does it at any time.
	lively := r.Keepalive == 0 || r.EndedAt.Sub(r.LastSeenAt) < r.Keepalive
	switch {
	case r.Sleep != 0: // however its connection ended, it has only gone to sleep
	case r.EndReason == storage.EndTakenOver && lively:
		conflict := &d.detail().conflict
		conflict.rivalAddr, conflict.uncounted = r.RemoteAddr, true
	case isDrop(r.EndReason):
		c.Flapping = t.countDrop(d) || c.Flapping
	}
}

// countTakeover finishes what countEnd began, now that both peers are known.
func (t *Table) countTakeover(d *device, c *Condition) {
	if d.details == nil || !d.details.conflict.uncounted {
		return
	}
	conflict := &d.details.conflict
	conflict.uncounted = false
	flagged := t.count(d, &conflict.takeovers, conflictTakeovers, clearConflict)
	if flagged && !c.InConflict() {
		c.Rivals = [2]string{conflict.rivalAddr, d.addr}
	}
}

// inheritFlags readies the tallies for a device that comes from another broker.
func (t *Table) inheritFlags(d *device, c *Condition) {
	if c.Flapping && !d.drops.calm.IsSet() {
		t.awaitCalm(d, &d.drops, clearFlapping)
	}
	c.Flapping = d.drops.calm.IsSet()
	if d.details == nil {
		return
	}
	conflict := &d.details.conflict
	if c.InConflict() && !conflict.takeovers.calm.IsSet() {
		t.awaitCalm(d, &conflict.takeovers, clearConflict)
	}
	// Only that broker knows whether the connection there is lively. But if one has
	// just been taken from here while it was, this is the same fight.
	if c.State.Connected() && t.windowIsOpen(&conflict.takeovers) {
		conflict.rivalAddr, conflict.uncounted = d.addr, true
	}
}
