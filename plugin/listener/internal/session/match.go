package session

import (
	"slices"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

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

	only        *Subscription // that matches, unless several do
	identifiers []byte        // until Match has found them all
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
	t.addOnly(&sub.Options)
	return t
}

func (t *Target) addOnly(o *Options) {
	t.add(o)
	t.Identifiers = wire.Properties(t.identifiers)
}

// add takes one more matching subscription into account [MQTT-3.3.4-2] [MQTT-3.3.4-4].
func (t *Target) add(o *Options) {
	t.QoS = max(t.QoS, min(o.QoS, t.Message.QoS))
	t.Retain = t.Retain || t.Message.Retain && o.RetainAsPublished // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
	t.identifiers = wire.AppendIdentifier(t.identifiers, int(o.Identifier))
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

// HasSubscribers reports whether any filter matches a topic.
func (st *Store) HasSubscribers(topic string) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.matched = st.filters.AppendFilters(st.matched[:0], topic)
	return len(st.matched) > 0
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
	for i := range targets {
		if t := &targets[i]; t.only == nil {
			t.Identifiers = wire.Properties(t.identifiers)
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
