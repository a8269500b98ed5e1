package presence

import (
	"time"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A gateway that loses its power or its network says nothing, and the limits of its
// children may run out before its own. This file holds their timeouts back until the
// gateway has either been heard again or gone. Where that would take too long, a child
// times out on time, and is excused if its gateway turns out to have been dead.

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
	blamed   []blamedChild // oldest first
}

// A blamedChild has timed out although its gateway had not been heard either.
type blamedChild struct {
	*child
	ended storage.Session
}

func (d *doubt) clear() {
	d.children = nil
	d.alarm.Stop()
}

// inDoubt reports whether the gateway may be why a child is so late with its message.
// It is not if it has been heard since that was due.
func (t *Table) inDoubt(g *gateway, late time.Duration) bool {
	return t.silence(g.session.Lease.DescribeLocked()) > max(late, 2*doubtStep)
}

// worthAwaiting reports whether a child with a limit should wait for its gateway.
//
// The silence of one or two children says little about their gateway, so they wait
// only for one whose own limit is about to run out.
func (t *Table) worthAwaiting(g *gateway, limit time.Duration) bool {
	r := g.session.Lease.DescribeLocked()
	switch {
	case r.Sleep != 0: // it may have left its connection open
		return true
	case r.Timeout == 0: // nothing would end the wait
		return false
	}
	return r.Timeout-t.silence(r) <= max(limit, briefDoubt) || g.hasLive(outage.MinDevices)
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

// blame notes the end of a child's session that could not wait for its gateway.
func (g *gateway) blame(c *child, ended storage.Session) {
	g.doubt.confirmBlame(g.session.Lease.DescribeLocked())
	g.doubt.blamed = append(g.doubt.blamed, blamedChild{c, ended})
}

// confirmBlame lets the timeouts stand if the gateway's session r has been heard since.
func (d *doubt) confirmBlame(r storage.Session) {
	if len(d.blamed) > 0 && !r.LastSeenAt.Before(d.blamed[0].ended.EndedAt) {
		d.blamed = nil
	}
}

// excuseChildren follows the end of the gateway's session r. If that had long been dead,
// the children that timed out meanwhile have gone with it, like the others.
func (t *Table) excuseChildren(g *gateway, r storage.Session) {
	g.doubt.confirmBlame(r)
	blamed := g.doubt.blamed
	g.doubt.blamed = nil
	if !diedSilently(r) {
		return
	}
	for _, b := range blamed {
		d, s := b.device, b.ended
		if d.child != b.child || d.sessionID != s.ID { // it has been forgotten, or heard elsewhere
			continue
		}
		s.EndedAt, s.Duration, s.EndReason = r.EndedAt, s.Duration+r.EndedAt.Sub(s.EndedAt), storage.EndGateway
		t.line.Events.Record(event.Ended{Session: s})
		b.missing.Add(int64(max(r.LastSeenAt.Sub(s.LastSeenAt), 0)))
		d.drops.count = max(d.drops.count-1, 0)
		t.strand(d)
	}
}

// diedSilently reports whether a session was quiet for longer than a live client is.
// With keepalive 0 there is no telling, unless it has a limit all the same.
func diedSilently(r storage.Session) bool {
	switch r.EndReason {
	case storage.EndTimeout:
		return true
	case storage.EndConnectionLost, storage.EndTakenOver:
		return r.Keepalive != 0 && r.EndedAt.Sub(r.LastSeenAt) > r.Keepalive
	}
	return false
}
