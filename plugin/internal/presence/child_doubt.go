package presence

import (
	"cmp"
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

	// A connection without a timeout is watched by TCP's probes. They begin after
	// probeAfter, and close it within probeLimit of its peer's death.
	probeAfter, probeLimit = 15 * time.Second, 3 * time.Minute
)

type doubt struct {
	children []*child // whose time has run out
	alarm    timeline.Alarm
	judging  timeline.Sweep[*child]

	// blamed has the sessions that timed out although the gateway had not been heard either.
	blamed map[*child]storage.Session
}

func (d *doubt) clear() {
	d.children = nil
	d.alarm.Stop()
	d.judging.Stop()
}

// inDoubt reports whether the gateway may be why a child is so late with its message.
// It is not if it has been heard since that was due.
func (g *gateway) inDoubt(now time.Time, late time.Duration) bool {
	return now.Sub(g.session.Lease.DescribeLocked().LastSeenAt) > max(late, 2*doubtStep)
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
	case r.Timeout == 0: // nothing would end the wait, if it is alive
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
			g.doubt.judging.Finish()
			held := g.doubt.children
			g.doubt.children = nil
			g.doubt.judging.Start(t.line, held, t.judgeChild)
		})
	})
}

// blame notes the end of a child's session that could not wait for its gateway.
func (d *doubt) blame(c *child, ended storage.Session) {
	if d.blamed == nil {
		d.blamed = map[*child]storage.Session{}
	}
	d.blamed[c] = ended
}

// excuse follows a departure of the child's gateway. If that was dead already when the
// child timed out, the child has gone with it, like the others.
func (t *Table) excuse(c *child) {
	d, g := c.device, c.gateway
	s, blamed := g.doubt.blamed[c]
	if !blamed || s.ID > g.left.lastChild {
		return
	}
	delete(g.doubt.blamed, c)
	r := g.left.Session
	if d.sessionID != s.ID || !wasDeadAt(r, s.EndedAt) {
		return
	}
	s.EndedAt, s.Duration, s.EndReason = r.EndedAt, s.Duration+r.EndedAt.Sub(s.EndedAt), storage.EndGateway
	t.line.Events.Record(event.Ended{Session: s})
	c.missing.Add(int64(max(r.LastSeenAt.Sub(s.LastSeenAt), 0)))
	d.drops.count = max(d.drops.count-1, 0)
	t.strand(d)
}

// wasDeadAt reports whether a session that has ended showed no life from a time on, and
// was quiet for longer than a live client is.
func wasDeadAt(r storage.Session, at time.Time) bool {
	answeredProbes := r.Timeout == 0 && r.EndedAt.Sub(at) > probeLimit
	if !r.LastSeenAt.Before(at) || answeredProbes {
		return false
	}
	switch r.EndReason {
	case storage.EndTimeout:
		return true
	case storage.EndConnectionLost, storage.EndTakenOver:
		return r.EndedAt.Sub(r.LastSeenAt) > cmp.Or(r.Keepalive, probeAfter)
	}
	return false
}
