package presence

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file has the children follow their gateway as it comes and goes. There can be
// thousands, so they do that in a sweep, and a child may be some milliseconds behind.

// childCheckpointEvery is how often the last-seen times of children are written to the audit.
const childCheckpointEvery = time.Minute

// A gateway is a device that has children, or is connected and may get some. Every
// broker knows the children of every gateway.
type gateway struct {
	table   *Table
	id      string
	session *Session    // nil unless it is connected here
	book    *rules.Book // that the session's children were last brought up to date with

	rules     rules.Gateway // see rulesAs
	lastChild int64         // the latest session that a child has begun here

	left      departure
	following timeline.Sweep[*child] // brings the children up to date with session and left

	checkpoint    timeline.Alarm
	checkpointing timeline.Sweep[*child]
	doubt         doubt

	// A publish takes only this mutex. The next three change with both it and the
	// timeline's held, so either is enough to read them.
	mu       sync.Mutex
	filters  []string
	children map[nameKey]*child
	skipped  map[nameKey]skipCause // names that are no children; see [Table.Relayed]
	warned   skipCause             // those that this session's log has had; guarded by mu
}

// A departure is the latest end of a gateway's session.
type departure struct {
	storage.Session
	lastChild int64     // the children's sessions up to this one end with it
	until     time.Time // the silence of its children counts
}

// A nameKey stands for the name of a child, in half the space. Its seed is secret, so two
// names share one only by chance: in the largest gateway, less than once in 10^11.
type nameKey uint64

var nameSeed = maphash.MakeSeed()

func keyOf(name string) nameKey { return nameKey(maphash.String(nameSeed, name)) }

func (t *Table) gatewayOf(id string) *gateway {
	if t.gateways == nil {
		t.gateways = map[string]*gateway{}
	}
	if t.gateways[id] == nil {
		t.gateways[id] = &gateway{table: t, id: id, children: map[nameKey]*child{}}
	}
	return t.gateways[id]
}

// rulesAs returns the rules for the gateway under the user name and address of d, which
// is the gateway or one of its children.
func (g *gateway) rulesAs(d *device) *rules.Gateway {
	book, client := g.table.config.Rules, rules.Client{ID: g.id, Username: d.username, RemoteAddr: d.addr}
	if !g.rules.Is(book, client) {
		g.rules = book.Gateway(client)
	}
	return &g.rules
}

func (t *Table) dropIfUnused(g *gateway) {
	if g.session == nil && len(g.children) == 0 {
		delete(t.gateways, g.id)
	}
}

// attachChildren follows [Table.AttachLocked] for the session r.
func (t *Table) attachChildren(s *Session, r storage.Session, policy rules.Policy) {
	if policy.Ignore || policy.Children.IsEmpty() {
		t.detachChildren(s, r, true)
		t.abandonChildren(t.gateways[r.ClientID])
		return
	}
	g := t.gatewayOf(r.ClientID)
	if g.session == s && g.book == t.config.Rules {
		return
	}
	g.session, g.book = s, t.config.Rules
	g.mu.Lock()
	g.filters, g.skipped, g.warned = nil, nil, 0
	for children := range policy.Children.All() {
		g.filters = append(g.filters, children.Filter)
	}
	g.mu.Unlock()
	s.gateway.Store(g)

	t.follow(g, func(c *child) {
		if c.hasSession() {
			t.applyChildRules(c)
		} else {
			t.resumeChild(c.device)
		}
	})
	if t.config.Audit != nil && !t.config.Shared && !g.checkpoint.IsSet() { // as for leases
		t.awaitCheckpoint(g)
	}
}

// all returns the children, so that the caller may remove some.
func (g *gateway) all() []*child { return slices.Collect(maps.Values(g.children)) }

// follow has each child take in the gateway's last departure, and then take a step.
func (t *Table) follow(g *gateway, step func(*child)) {
	g.following.Start(t.line, g.all(), func(c *child) {
		if c.device.child == c { // or it has been forgotten since
			t.applyDeparture(c)
			step(c)
		}
	})
}

// resumeChild gives d a session if it is a child whose gateway is connected here, and it
// was alive when that was last heard of. One that had timed out stays offline.
func (t *Table) resumeChild(d *device) {
	c := d.child
	if c == nil || c.gateway.session == nil {
		return
	}
	was := t.condition(d)
	if was.Reason == storage.EndTimeout {
		return
	}
	t.pending.cancel(d)
	if t.childPolicy(c).Ignore {
		t.dismiss(c)
		return
	}
	if was.State.Connected() && d.owner == elsewhere && c.missingFor() != 0 { // not heard in its session there
		c.missing.Add(int64(max(t.now().Sub(cluster.SessionTime(d.sessionID)), 0)))
	}
	c.missing.Store(int64(max(c.missingFor(), time.Millisecond)))
	t.beginChild(c)
}

// applyChildRules brings a child that has a session up to date with the rules.
func (t *Table) applyChildRules(c *child) {
	d, policy := c.device, t.childPolicy(c)
	now := t.condition(d)
	if policy.Ignore {
		t.dismiss(c)
		return
	}
	c.entry.Load().SetTimeout(c.wait(policy.Limit))
	was := inGroup(now.Group)
	now.Group = policy.Group
	t.change(d, now, t.childLastSeen(c))
	t.recordMove(t.status(d).ID, d, was, inGroup(now.Group))
	t.checkpointChild(c)
}

// dismiss takes a child that a rule ignores out of presence.
func (t *Table) dismiss(c *child) {
	t.endChild(c, storage.EndKicked)
	t.strand(c.device) // as it will be found, if it is taken back while its gateway is away
	t.applyRules(c.device)
}

// detachChildren ends the sessions of the children of s, which r describes. If they are
// about to be resumed, their state stays as it is.
func (t *Table) detachChildren(s *Session, r storage.Session, resuming bool) {
	g := s.gateway.Swap(nil)
	if g == nil {
		return
	}
	g.session = nil
	g.checkpoint.Stop()
	g.checkpointing.Stop()
	g.doubt.clear()

	g.left = departure{Session: r, lastChild: g.lastChild, until: t.now()}
	if r.EndReason == storage.EndTimeout {
		g.left.until = r.LastSeenAt
	}
	t.follow(g, func(c *child) {
		if !resuming && t.wasOnlineHere(c) {
			t.pending.add(c.device, func() { t.strand(c.device) })
		}
	})
	if r.EndReason == storage.EndShutdown { // the wheel may have stopped
		g.following.Finish()
	}
	t.dropIfUnused(g)
}

func (t *Table) wasOnlineHere(c *child) bool {
	return c.device.owner == here && t.condition(c.device).State.Connected()
}

// missedDeparture reports whether the child still has a session that its gateway has left.
func (t *Table) missedDeparture(c *child) bool {
	return c.hasSession() && c.device.sessionID <= c.gateway.left.lastChild
}

// applyDeparture ends the child's session, or excuses its timeout, if the last departure
// of its gateway calls for that.
func (t *Table) applyDeparture(c *child) {
	t.excuse(c)
	if !t.missedDeparture(c) {
		return
	}
	entry := c.entry.Load()
	entry.Stop()
	t.noteSeen(c.device, t.childLastSeen(c))
	r := t.endChild(c, storage.EndGateway)
	c.missing.Add(int64(min(max(c.gateway.left.until.Sub(r.LastSeenAt), 0), r.Timeout)))
}

// noteSeen keeps the time of a child's last message for its next change.
func (t *Table) noteSeen(d *device, seen time.Time) {
	st := *t.status(d)
	st.LastSeen = seen.UnixMilli()
	t.statuses[d.index] = &st
}

// strand makes a child offline because of its gateway.
func (t *Table) strand(d *device) {
	now := t.condition(d)
	now.State, now.Reason = storage.Offline, storage.EndGateway
	t.change(d, now, time.Time{})
}

// abandonChildren deals with those that were to be resumed, if the session that has the
// id of their gateway turns out to be none. g may be nil.
func (t *Table) abandonChildren(g *gateway) {
	if g == nil || g.session != nil {
		return
	}
	t.follow(g, func(c *child) {
		t.pending.release(c.device)
		if t.wasOnlineHere(c) {
			t.strand(c.device)
			t.applyRules(c.device)
		}
	})
}

// ChildrenOf returns the ids of a gateway's children, in no order.
func (t *Table) ChildrenOf(gatewayID string) (ids []string) {
	t.line.Lock()
	defer t.line.Unlock()
	if g := t.gateways[gatewayID]; g != nil {
		g.following.Finish() // for the caller, who may be about to forget them
		for _, c := range g.children {
			ids = append(ids, t.status(c.device).ID)
		}
	}
	return ids
}

// renewChild gives a new session to d if it is a child that has one, since a peer that
// took this broker for dead has ended that in the audit.
func (t *Table) renewChild(d *device) {
	if c := d.child; c != nil && c.hasSession() {
		t.noteSeen(d, t.childLastSeen(c))
		t.endChild(c, storage.EndGateway)
		t.resumeChild(d)
	}
}

func (t *Table) awaitCheckpoint(g *gateway) {
	last := time.Now()
	g.checkpoint.Set(t.line, childCheckpointEvery, func() {
		g.checkpointing.Start(t.line, g.all(), func(c *child) {
			if c.hasSession() && !c.entry.Load().LastSeen().Before(last) {
				t.checkpointChild(c)
			}
		})
		t.awaitCheckpoint(g)
	})
}

func (t *Table) checkpointChild(c *child) {
	if t.config.Audit != nil {
		t.config.Audit.Renewed(t.describeChild(c, t.childPolicy(c).Limit))
	}
}
