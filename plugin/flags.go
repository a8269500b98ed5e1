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
	t.calm.set(p.hook, p.opts.FlapWindow, func() {
		c := p.status(d).Value()
		lower(&c)
		t.count = 0
		p.change(d, c, p.hook.current(d).LastSeenAt)
	})
	return true
}

// countEnd holds the end of a session against its device, if it was a drop.
func (p *presence) countEnd(d *device, c *condition, r storage.Session) {
	switch r.EndReason {
	case storage.EndDisconnect, storage.EndKicked, storage.EndShutdown:
		return
	case storage.EndTakenOver:
		// A device replaces a connection of its own when a ping has failed, by
		// when that has been silent for a keepalive. A rival does it at any time.
		if r.Keepalive == 0 || r.EndedAt.Sub(r.LastSeenAt) < r.Keepalive {
			w := d.watch()
			w.oustedAddr, w.contested = r.RemoteAddr, true
			return
		}
	}
	if p.strike(d, &d.drops, p.opts.FlapDrops, func(c *condition) { c.flapping = false }) {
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
	if p.strike(d, &w.takeovers, conflictTakeovers, func(c *condition) { c.rivals = [2]string{} }) && c.rivals[0] == "" {
		c.rivals = [2]string{w.oustedAddr, d.addr}
	}
}
