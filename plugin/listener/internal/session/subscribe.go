package session

import (
	"slices"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/route"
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
	groups map[string]*Group // by name
}

// A Group is the sessions that share a subscription.
type Group struct {
	members []*Subscription
	next    int // whose turn it is
}

// listFor returns the list of a group, or of the plain subscriptions for "".
func (all *subscribers) listFor(group string) *[]*Subscription {
	if group == "" {
		return &all.plain
	}
	if all.groups == nil {
		all.groups = map[string]*Group{}
	}
	if all.groups[group] == nil {
		all.groups[group] = new(Group)
	}
	return &all.groups[group].members
}

func filterSize(filter string) int { return 2*len(filter) + route.NodeSize*(2+topic.Levels(filter)) }

// Subscribe adds a subscription with a valid filter, or replaces the one that
// existed [MQTT-3.8.4-3], and returns the retained messages that it asks for. It fails
// at a limit. [Store.Answered] has to follow the last filter of a packet.
func (st *Store) Subscribe(h *Handle, o Options, a *Answer) (retained Snapshot, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() {
		return nil, false
	}
	s, size := h.session, filterSize(o.Filter)
	existed := st.subscriptions[subscriptionKey{s, o.Filter}] != nil
	full := len(s.subscriptions) >= st.limits.Subscriptions ||
		int(s.stateBytes)+size > max(assuredState, min(maxSessionState, maxTotalState-st.stateBytes))
	if full && !existed {
		return nil, false
	}
	st.subscribe(s, o)
	if !a.begun {
		a.begun = true
		s.answers++
	}
	return st.snapshot(&o, existed, a), true
}

func (st *Store) subscribe(s *Session, o Options) {
	key := subscriptionKey{s, o.Filter}
	old := st.subscriptions[key]
	if old == nil || old.Options != o {
		st.saveSubscription(s, o, old == nil)
	}
	if old != nil {
		old.Options = o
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
	list := all.listFor(group)
	takeOut(list, sub.inFilter).inFilter = sub.inFilter
	takeOut(&s.subscriptions, sub.inSession).inSession = sub.inSession
	if len(*list) == 0 {
		delete(all.groups, group)
	}
	if len(all.plain)+len(all.groups) == 0 {
		st.filters.Delete(filter)
	}
	delete(st.subscriptions, subscriptionKey{s, sub.Filter})
	st.deleteSubscription(s, sub.Filter)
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
