package session

import (
	"slices"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/route"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// Options are what a SUBSCRIBE says of one filter.
type Options struct {
	Filter            string
	Identifier        int32
	QoS               byte
	RetainHandling    byte
	NoLocal           bool
	RetainAsPublished bool
}

// A Subscription is guarded by the store's mutex.
type Subscription struct {
	Options
	session *Session // nil once it has been removed
	// Its places in two lists, so that it leaves both without a search.
	inSession, inFilter int32
}

type subscriptionKey struct {
	session *Session
	filter  string
}

// subscribers are all who have one filter.
type subscribers struct {
	plain  []*Subscription
	groups []*Group
}

// A Group is the sessions that share a subscription.
type Group struct {
	name    string
	members []*Subscription
	next    int // whose turn it is
}

// listFor returns the list of a group, or of the plain subscriptions for "".
func (all *subscribers) listFor(group string) *[]*Subscription {
	if group == "" {
		return &all.plain
	}
	i := slices.IndexFunc(all.groups, func(g *Group) bool { return g.name == group })
	if i < 0 {
		i, all.groups = len(all.groups), append(all.groups, &Group{name: group})
	}
	return &all.groups[i].members
}

func filterSize(filter string) int { return 2*len(filter) + route.NodeSize*(2+topic.Levels(filter)) }

// Subscribe adds a subscription with a valid filter, or replaces the one that
// existed [MQTT-3.8.4-3]. It fails at a limit.
func (st *Store) Subscribe(h *Handle, o Options) (existed, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() {
		return false, false
	}
	s, size := h.session, filterSize(o.Filter)
	existed = st.subscriptions[subscriptionKey{s, o.Filter}] != nil
	full := len(s.subscriptions) >= st.limits.Subscriptions ||
		int(s.stateBytes)+size > maxSessionState || st.stateBytes+size > maxTotalState
	if full && !existed {
		return false, false
	}
	st.subscribe(s, o)
	return existed, true
}

func (st *Store) subscribe(s *Session, o Options) {
	key := subscriptionKey{s, o.Filter}
	if sub := st.subscriptions[key]; sub != nil {
		sub.Options = o
		return
	}
	group, filter, _ := topic.SplitShared(o.Filter)
	all := st.filters.Get(filter)
	if all == nil {
		all = new(subscribers)
		st.filters.Set(filter, all)
	}
	list := all.listFor(group)
	sub := &Subscription{Options: o, session: s, inSession: int32(len(s.subscriptions)), inFilter: int32(len(*list))}
	st.subscriptions[key], s.subscriptions, *list = sub, append(s.subscriptions, sub), append(*list, sub)
	st.charge(s, filterSize(o.Filter))
	count(&st.info.Subscriptions, 1)
}

// Unsubscribe removes a subscription, and reports whether there was one.
func (st *Store) Unsubscribe(h *Handle, filter string) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	sub := st.subscriptions[subscriptionKey{h.session, filter}]
	if sub == nil || !h.held() {
		return false
	}
	st.remove(sub)
	return true
}

func (st *Store) remove(sub *Subscription) {
	s := sub.session
	group, filter, _ := topic.SplitShared(sub.Filter)
	all := st.filters.Get(filter)
	takeOut(all.listFor(group), sub.inFilter).inFilter = sub.inFilter
	takeOut(&s.subscriptions, sub.inSession).inSession = sub.inSession
	all.groups = slices.DeleteFunc(all.groups, func(g *Group) bool { return len(g.members) == 0 })
	if len(all.plain)+len(all.groups) == 0 {
		st.filters.Delete(filter)
	}
	delete(st.subscriptions, subscriptionKey{s, sub.Filter})
	sub.session = nil
	st.charge(s, -filterSize(sub.Filter))
	count(&st.info.Subscriptions, -1)
}

// takeOut fills place i with the last of the list, and returns that.
func takeOut(list *[]*Subscription, i int32) (moved *Subscription) {
	last := len(*list) - 1
	moved = (*list)[last]
	(*list)[i] = moved
	*list = slices.Delete(*list, last, last+1)
	return moved
}

// Subscriptions returns those of h's session.
func (st *Store) Subscriptions(h *Handle) (all []Options) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if h.held() {
		for _, sub := range h.session.subscriptions {
			all = append(all, sub.Options)
		}
	}
	return all
}

// A Target is a session that a message is for.
type Target struct {
	Delivery
	Session *Session
	Owner   *Owner
	Peer    Peer // nil if the client is away
	Filter  string

	// Lost is set by Enqueue if the message was not queued, and Full with it if
	// that was for lack of room.
	Lost, Full bool

	only *Subscription // that matches, unless several do
}

// Group returns the group that chose the session, or nil.
func (t *Target) Group() *Group { return t.group }

func (s *Session) targetFor(m *Message) Target {
	t := Target{Delivery: Delivery{Message: m}, Session: s, Owner: s.owner}
	if s.handle != nil {
		t.Peer = s.handle.Peer
	}
	return t
}

func (sub *Subscription) targetFor(m *Message) Target {
	t := sub.session.targetFor(m)
	t.Filter, t.only = sub.Filter, sub
	t.add(&sub.Options)
	return t
}

// add takes one more matching subscription into account [MQTT-3.3.4-2] [MQTT-3.3.4-4].
func (t *Target) add(o *Options) {
	t.QoS = max(t.QoS, min(o.QoS, t.Message.QoS))
	t.Retain = t.Retain || t.Message.Retain && o.RetainAsPublished // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
	t.Identifiers += wire.Identifier(int(o.Identifier))
}

// Direct returns the target for a message that reaches h's session without a
// subscription, just as it is.
func (st *Store) Direct(h *Handle, m *Message) (t Target, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() {
		return t, false
	}
	t = h.session.targetFor(m)
	t.QoS, t.Retain = m.QoS, m.Retain
	return t, true
}

// Match appends a target for each session that has subscribed to m's topic, and
// one for each group that shares a subscription to it.
func (st *Store) Match(targets []Target, m *Message) []Target {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.matches++
	st.matched = st.filters.AppendFilters(st.matched[:0], m.Topic)
	for _, all := range st.matched {
		for _, sub := range all.plain {
			s := sub.session
			switch {
			case sub.NoLocal && m.Origin == s.owner.ID: // [MQTT-3.8.3-3]
			case s.match == st.matches && int(s.target) < len(targets) && targets[s.target].Session == s:
				targets[s.target].add(&sub.Options)
				targets[s.target].only = nil
			default:
				s.match, s.target = st.matches, int32(len(targets))
				targets = append(targets, sub.targetFor(m))
			}
		}
	}
	for _, all := range st.matched {
		for _, g := range all.groups {
			targets = append(targets, g.targetFor(st.choose(g), m))
		}
	}
	return targets
}

func (g *Group) targetFor(member *Subscription, m *Message) Target {
	t := member.targetFor(m)
	t.group = g
	return t
}

// choose returns the next member in turn, among those that are most ready.
func (st *Store) choose(g *Group) *Subscription {
	best, bestRank := 0, -1
	for n := range g.members {
		i := (g.next + n) % len(g.members)
		if rank := st.readiness(g.members[i].session); rank > bestRank {
			best, bestRank = i, rank
		}
		if bestRank == keepingUp {
			break
		}
	}
	g.next = best + 1
	return g.members[best]
}

const (
	away = iota
	behind
	keepingUp
)

func (st *Store) readiness(s *Session) int {
	switch {
	case s.handle == nil:
		return away
	case st.congested(s):
		return behind
	}
	return keepingUp
}

// Members returns a target for each member of a group, those that are most ready first.
func (st *Store) Members(g *Group, m *Message) (targets []Target) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for n := range g.members {
		targets = append(targets, g.targetFor(g.members[(g.next+n)%len(g.members)], m))
	}
	slices.SortStableFunc(targets, func(a, b Target) int { return st.readiness(b.Session) - st.readiness(a.Session) })
	return targets
}
