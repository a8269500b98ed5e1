package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

// A gateway that loses its power or its network says nothing, and the limits of its
// children may run out before its own. This file holds their timeouts back until the
// gateway has either been heard again or gone.

const (
	// doubtStep is how often a gateway in doubt is looked at, since its packets take no
	// lock and so tell nobody. It also leaves time to read what the gateway had queued.
	doubtStep = 100 * time.Millisecond

	// briefDoubt is a wait that even a single child can be asked to make.
	briefDoubt = 10 * time.Second
)

type doubt struct {
	children []*child // whose time has run out
	alarm    timeline.Alarm
}

func (d *doubt) clear() {
	d.children = nil
	d.alarm.Stop()
}

// inDoubt reports whether the gateway may be why a child is so late with its message.
// It is not if it has been heard since that was due.
//
// The silence of one or two children says little about their gateway, so they wait
// only for one whose own limit is about to run out.
func (t *Table) inDoubt(g *gateway, late, limit time.Duration) bool {
	r := g.session.Lease.DescribeLocked()
	quiet := t.silence(r)
	switch {
	case quiet <= max(late, 2*doubtStep):
		return false
	case r.Sleep != 0: // it may have left its connection open
		return true
	case r.Timeout == 0: // nothing would end the wait
		return false
	}
	return r.Timeout-quiet <= max(limit, briefDoubt) || g.hasLive(outage.MinDevices)
}

// hasLive reports whether at least n of the children have a session.
func (g *gateway) hasLive(n int) bool {
	for _, c := range g.children {
		if c.hasSession() {
			n--
		}
		if n == 0 {
			return true
		}
	}
	return false
}

// awaitGateway judges a child again once its gateway has been heard.
func (t *Table) awaitGateway(c *child) {
	g := c.gateway
	g.doubt.children = append(g.doubt.children, c)
	if !g.doubt.alarm.IsSet() {
		t.watchDoubt(g, t.now())
	}
}

func (t *Table) watchDoubt(g *gateway, since time.Time) {
	g.doubt.alarm.Set(t.line, doubtStep, func() {
		if g.session.Lease.DescribeLocked().LastSeenAt.Before(since) {
			t.watchDoubt(g, since)
			return
		}
		g.doubt.alarm.Set(t.line, doubtStep, func() {
			held := g.doubt.children
			g.doubt.clear()
			for _, c := range held {
				t.judgeChild(c)
			}
		})
	})
}
