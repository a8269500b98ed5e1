package plugin

import (
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

const (
	defaultFlapDrops  = 5
	defaultFlapWindow = 5 * time.Minute

	// conflictTakeovers of lively connections within the window are a conflict.
	// One or two are just a device that changed networks or rebooted.
	conflictTakeovers = 3
)

// A tally counts events towards a flag. Until the flag is up it needs no timer.
type tally struct {
	from  time.Duration // when its window opened, since the hook started
	count int
	calm  alarm // set while the flag is up
}

// strike counts an event, and reports whether the flag is up. Once a window has
// passed without one, lower is applied to the device's condition.
func (p *presence) strike(d *device, t *tally, threshold int, lower func(*condition)) bool {
	if now := time.Since(p.hook.started); t.count == 0 || now-t.from > p.opts.FlapWindow {
		t.from, t.count = now, 0
	}
	if t.count++; t.count < threshold && t.calm.entry == nil {
		return false
	}
	p.awaitCalm(d, t, lower)
	return true
}

func (p *presence) awaitCalm(d *device, t *tally, lower func(*condition)) {
	t.calm.set(p.hook, p.opts.FlapWindow, func() {
		p.held.release(d)
		c := p.status(d).Value()
		lower(&c)
		if t.count = 0; d.keeper == own {
			p.change(d, c, p.hook.current(d).LastSeenAt)
		}
	})
}

func lowerFlapping(c *condition) { c.flapping = false }
func lowerRivals(c *condition)   { c.rivals = [2]string{} }

// dropped reports whether a session that ends for a reason counts towards flapping.
func dropped(reason storage.EndReason) bool {
	return reason != storage.EndDisconnect && reason != storage.EndKicked && reason != storage.EndShutdown
}

// countEnd holds the end of a session against its device, if it was a drop.
func (p *presence) countEnd(d *device, c *condition, r storage.Session) {
	switch {
	case !dropped(r.EndReason):
		return
	case r.EndReason == storage.EndTakenOver:
		// A device replaces a connection of its own when a ping has failed, by
		// when that has been silent for a keepalive. A rival does it at any time.
		if r.Keepalive == 0 || r.EndedAt.Sub(r.LastSeenAt) < r.Keepalive {
			w := d.watch()
			w.oustedAddr, w.contested = r.RemoteAddr, true
			return
		}
	}
	if p.strike(d, &d.drops, p.opts.FlapDrops, lowerFlapping) {
		c.flapping = true
	}
}

// countTakeover finishes what countEnd began, now that both peers are known.
func (p *presence) countTakeover(d *device, c *condition) {
	w := d.watches
	if w == nil || !w.contested {
		return
	}
	w.contested = false
	if p.strike(d, &w.takeovers, conflictTakeovers, lowerRivals) && c.rivals[0] == "" {
		c.rivals = [2]string{w.oustedAddr, d.addr}
	}
}

// inheritFlags readies the tallies for a device that comes from another broker.
func (p *presence) inheritFlags(d *device, c *condition) {
	if c.flapping && d.drops.calm.entry == nil {
		p.awaitCalm(d, &d.drops, lowerFlapping)
	}
	c.flapping = d.drops.calm.entry != nil
	w := d.watches
	if w == nil {
		return
	}
	if c.rivals[0] != "" && w.takeovers.calm.entry == nil {
		p.awaitCalm(d, &w.takeovers, lowerRivals)
	}
	// Only that broker knows whether the connection there is lively. But if one has
	// just been taken from here while it was, this is the same fight.
	if c.state.Connected() && w.takeovers.count > 0 && time.Since(p.hook.started)-w.takeovers.from <= p.opts.FlapWindow {
		w.oustedAddr, w.contested = d.addr, true
	}
}
