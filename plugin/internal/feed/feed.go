// Package feed publishes presence as MQTT messages.
//
// They do not go through the broker's routing or its retained messages, whose queues
// would drop what a new subscriber cannot take at once. Each subscriber has a feed of
// its own, which goes at its pace. Presence is state, sent whole at each subscribe or
// resume, so it needs no more than QoS 0.
//
// The timeline's mutex guards everything here, so a snapshot and the changes after it
// fit together. Unexported methods need it held, unless they say otherwise.
package feed

import (
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

// Devices is where statuses come from.
type Devices interface {
	Observe(func(*presence.Status))
	StatusLocked(id string) *presence.Status
	SnapshotLocked() []*presence.Status
}

// A Subscriber receives presence. It must be comparable, since it also names its feed.
// Its methods are called on the feed's goroutine, without the mutex.
type Subscriber interface {
	// MayRead reports whether it is allowed a topic.
	MayRead(topic string) bool
	// Deliver sends it a message, and waits while it is behind.
	Deliver(packets.Packet)
}

// A Set holds the feeds of one broker.
type Set struct {
	line     *timeline.Timeline
	devices  Devices
	withNode bool
	warnings throttle.Throttle

	feeds map[Subscriber]*feed
	// watching holds the subscriptions by the device that they watch, or under "" if all.
	watching map[string]map[*subscription]struct{}
}

// A feed is one subscriber's subscriptions, and what is due to it. While anything is
// due, a goroutine sends it.
type feed struct {
	subscriber    Subscriber
	subscriptions map[string]*subscription // by filter
	queue         []delivery
	thinAt        int // the length at which the queue is next thinned out
	sending       bool
}

type subscription struct {
	packets.Subscription
	feed      *feed
	deviceID  string // "" for all
	cancelled atomic.Bool
	denied    atomic.Bool // the ACL has kept something from it
}

// NewSet returns a set without feeds. withNode puts each device's broker in its messages.
func NewSet(line *timeline.Timeline, devices Devices, withNode bool) *Set {
	s := &Set{
		line: line, devices: devices, withNode: withNode,
		feeds:    map[Subscriber]*feed{},
		watching: map[string]map[*subscription]struct{}{},
	}
	devices.Observe(s.announce)
	return s
}

// Subscribe starts or replaces a subscription, whose filter matches presence.
func (s *Set) Subscribe(to Subscriber, wanted packets.Subscription) {
	s.line.Lock()
	defer s.line.Unlock()
	f := s.feeds[to]
	if f == nil {
		f = &feed{subscriber: to, subscriptions: map[string]*subscription{}}
		s.feeds[to] = f
	}
	if old := f.subscriptions[wanted.Filter]; old != nil {
		if wanted.RetainHandling != 0 {
			return // no snapshot would make up for what the old one still has due
		}
		s.cancel(old)
	}

	sub := &subscription{Subscription: wanted, feed: f}
	sub.deviceID, _ = watchedBy(wanted.Filter)
	f.subscriptions[wanted.Filter] = sub
	if s.watching[sub.deviceID] == nil {
		s.watching[sub.deviceID] = map[*subscription]struct{}{}
	}
	s.watching[sub.deviceID][sub] = struct{}{}
	if wanted.RetainHandling != 2 { // [MQTT-3.3.1-11]
		s.sendState(sub)
	}
}

// Unsubscribe ends a subscription, if there is one.
func (s *Set) Unsubscribe(to Subscriber, filter string) {
	s.line.Lock()
	defer s.line.Unlock()
	if f := s.feeds[to]; f != nil && f.subscriptions[filter] != nil {
		s.cancel(f.subscriptions[filter])
	}
}

// Close ends a subscriber's feed, if it has one.
func (s *Set) Close(to Subscriber) {
	s.line.Lock()
	defer s.line.Unlock()
	if f := s.feeds[to]; f != nil {
		for _, sub := range f.subscriptions {
			s.cancel(sub)
		}
		f.queue = nil
		delete(s.feeds, to)
	}
}

// OfferAgain sends the present state to the subscriptions that the ACL has kept
// something from, since it may allow that now.
func (s *Set) OfferAgain() {
	s.line.Lock()
	defer s.line.Unlock()
	for _, subscriptions := range s.watching {
		for sub := range subscriptions {
			denied := sub.denied.Swap(false)
			if denied {
				s.sendState(sub)
			}
		}
	}
}

func (s *Set) cancel(sub *subscription) {
	sub.cancelled.Store(true)
	delete(sub.feed.subscriptions, sub.Filter)
	delete(s.watching[sub.deviceID], sub)
	if len(s.watching[sub.deviceID]) == 0 {
		delete(s.watching, sub.deviceID)
	}
}

// sendState queues the present status of what a subscription watches.
func (s *Set) sendState(sub *subscription) {
	if sub.deviceID == "" {
		s.enqueue(delivery{to: sub})
	} else if st := s.devices.StatusLocked(sub.deviceID); st != nil {
		s.enqueue(delivery{st, sub, true})
	}
}

func (s *Set) announce(st *presence.Status) {
	for _, id := range [...]string{"", st.ID} {
		for sub := range s.watching[id] {
			s.enqueue(delivery{st, sub, sub.RetainAsPublished})
		}
	}
}
