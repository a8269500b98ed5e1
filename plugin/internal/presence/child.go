package presence

import (
	"sync/atomic"
	"time"
	"unique"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/intern"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A child is a device that has no connection, and is known by what its gateway
// publishes for it. Each stretch in which it is alive is recorded as a session, so all
// that is computed from sessions holds for children too.
//
// Such a session begins with a message, or with the return of the gateway. It ends as a
// timeout, which is the child's fault, or with the gateway, which is not.
type child struct {
	device  *device
	gateway *gateway
	filter  unique.Handle[string] // that its last message matched
	began   time.Duration         // its session, since the table started

	entry atomic.Pointer[timeline.Entry] // nil unless it has a session here
	// missing is a time.Duration: for how long its gateway was connected after its last
	// message, up to the present session. It is 0 once that session has had a message.
	missing atomic.Int64
}

var filters intern.Cache[string]

// fairLimits is for how many limits a child can be silent at most while its gateway is
// connected. Within that, it has a whole limit after each return of the gateway.
const fairLimits = 2

func (c *child) missingFor() time.Duration { return time.Duration(c.missing.Load()) }
func (c *child) hasSession() bool          { return c.entry.Load() != nil }

// touch notes a message without a lock, and reports whether that was all it needed.
func (c *child) touch() bool {
	entry := c.entry.Load()
	return entry != nil && c.missingFor() == 0 && entry.Touch()
}

// wait returns for how long its session may be silent under a limit.
func (c *child) wait(limit time.Duration) time.Duration {
	if limit == 0 {
		return 0
	}
	return max(min(limit, fairLimits*limit-c.missingFor()), time.Millisecond)
}

func (t *Table) childName(c *child) string { return t.status(c.device).ID[len(c.gateway.id)+1:] }

func (t *Table) childPolicy(c *child) rules.ChildPolicy {
	return c.gateway.rulesAs(c.device).Child(t.status(c.device).ID, c.filter.Value())
}

// watchChild starts the wait for the child's next message.
func (t *Table) watchChild(c *child, limit time.Duration) {
	old := c.entry.Swap(t.line.Wheel.Watch(c, c.wait(limit)))
	if old != nil {
		old.Stop()
	}
}

// childHeard takes in a message for which a touch was not enough.
func (t *Table) childHeard(c *child, filter string) {
	t.applyDeparture(c)
	wasMissing := c.missing.Swap(0) != 0
	c.filter = filters.Make(filter)
	if !c.hasSession() {
		t.beginChild(c)
		return
	}
	t.watchChild(c, t.childPolicy(c).Limit)
	if wasMissing {
		t.checkpointChild(c)
		t.save(c.device)
	}
}

// beginChild gives a session to a child whose gateway is connected here.
func (t *Table) beginChild(c *child) {
	d, gateway := c.device, c.gateway.session.device
	t.pending.release(d)
	now := t.condition(d)
	if d.owner == elsewhere {
		t.inheritFlags(d, &now)
	}
	d.owner, d.sessionID, d.username, d.addr = here, t.nextChildSessionID(), gateway.username, gateway.addr
	c.gateway.lastChild = d.sessionID
	policy := t.childPolicy(c)
	c.began = time.Since(t.started)
	t.watchChild(c, policy.Limit)

	now.State, now.Reason, now.Group, now.Node, now.Gateway = storage.Online, "", policy.Group, t.node(), c.gateway.id
	r := t.describeChild(c, policy.Limit)
	r.Group = policy.Group
	t.line.Events.Record(event.Connected{Session: r})
	changed := t.change(d, now, t.childLastSeen(c))
	if !changed {
		t.save(d)
	}
}

func (t *Table) nextChildSessionID() int64 {
	if t.config.Audit == nil {
		return t.nextSeq()
	}
	return t.config.Audit.NextSessionID()
}

// childLastSeen returns the date of the child's last message.
func (t *Table) childLastSeen(c *child) time.Time {
	if entry := c.entry.Load(); entry != nil && c.missingFor() == 0 {
		return t.clock().Date(entry.LastSeen())
	}
	return time.UnixMilli(t.status(c.device).LastSeen).UTC()
}

// describeChild returns the session that a child has, as it is now.
func (t *Table) describeChild(c *child, limit time.Duration) storage.Session {
	d := c.device
	r := storage.Session{
		ID: d.sessionID, Node: t.node(), ClientID: t.status(d).ID, Username: d.username, RemoteAddr: d.addr,
		Protocol: storage.Child, Listener: c.gateway.id, Group: t.condition(d).Group, Timeout: limit,
		ConnectedAt: t.clock().Date(t.started.Add(c.began)), LastSeenAt: t.clock().Date(c.entry.Load().LastSeen()),
	}
	if c.missingFor() == 0 {
		r.LastPacket = "PUBLISH"
	}
	return r
}

// endChild records the end of the child's session, if it has one, and returns that. Its
// state is left to the caller. c may be nil.
func (t *Table) endChild(c *child, reason storage.EndReason) (r storage.Session) {
	if c == nil || !c.hasSession() {
		return r
	}
	c.entry.Load().Stop()
	r = t.describeChild(c, t.childPolicy(c).Limit)
	now := t.clock().Now()
	r.EndedAt, r.Duration, r.EndReason = t.clock().Date(now), now.Sub(t.started)-c.began, reason
	c.entry.Store(nil)
	t.line.Events.Record(event.Ended{Session: r})
	return r
}

// Recheck is for the wheel.
func (c *child) Recheck(silence time.Duration) time.Duration { return silence }

// Expire is for the wheel.
func (c *child) Expire(time.Duration) {
	t := c.gateway.table
	t.whileRunning(func() { t.judgeChild(c) })
}

// judgeChild ends the session of a child whose time has run out, if its gateway is not to blame.
func (t *Table) judgeChild(c *child) {
	if !c.hasSession() || t.missedDeparture(c) {
		return
	}
	d, entry, policy := c.device, c.entry.Load(), t.childPolicy(c)
	limit := policy.Limit
	running := entry.SetTimeout(c.wait(limit)) // if a message has come just in time
	if running {
		return
	}
	if limit == 0 { // its rule has just gone
		t.watchChild(c, limit)
		return
	}
	timeout := t.timeout(d, storage.KindData, entry.LastSeen(), limit)
	doubtful := c.gateway.inDoubt(timeout.TimedOutAt, timeout.Silence-policy.Every)
	if doubtful && t.worthAwaiting(c.gateway, limit) {
		t.awaitGateway(c)
		return
	}

	timeout.Topic, timeout.LastPacket = rules.ChildTopic(c.filter.Value(), t.childName(c)), "PUBLISH"
	if c.missingFor() != 0 {
		timeout.LastSeenAt, timeout.Silence = t.childLastSeen(c), timeout.Silence+c.missingFor()
	}
	t.line.Events.Emit(event.TimedOut{Timeout: timeout})
	ended := t.endChild(c, storage.EndTimeout)
	if doubtful {
		c.gateway.doubt.blame(c, ended)
	}

	now := t.condition(d)
	now.State, now.Reason, now.Flapping = storage.Offline, storage.EndTimeout, t.countDrop(d) || now.Flapping
	t.changeAt(d, now, timeout.LastSeenAt, ended.EndedAt)
}

// adoptChild makes d a child of g.
func (t *Table) adoptChild(g *gateway, d *device, filter string) *child {
	d.child = &child{device: d, gateway: g, filter: filters.Make(filter)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.children[keyOf(t.childName(d.child))] = d.child
	return d.child
}

// disown ends the life of d as a child, if it is one. It is about to be forgotten, or a
// client has brought its id.
func (t *Table) disown(d *device, reason storage.EndReason) {
	c := d.child
	if c == nil {
		return
	}
	t.endChild(c, reason)
	d.child = nil
	g := c.gateway
	delete(g.doubt.blamed, c)
	g.mu.Lock()
	delete(g.children, keyOf(t.childName(c)))
	g.mu.Unlock()
	t.dropIfUnused(g)
}

// restoreChild takes in what another run knew of d, which may be a child or have been one.
func (t *Table) restoreChild(d *device, known storage.Device) {
	if d.child != nil && d.child.gateway.id != known.Gateway {
		t.disown(d, storage.EndTakenOver)
	}
	if known.Gateway == "" {
		return
	}
	if d.child == nil {
		t.adoptChild(t.gatewayOf(known.Gateway), d, known.DataTopic)
	}
	c := d.child
	c.filter = filters.Make(known.DataTopic)
	c.missing.Store(int64(known.NoDataFor))
}
