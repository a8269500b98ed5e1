package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// A receipt says whose QoS 2 message is being routed.
type receipt struct {
	from *session.Handle
	id   uint16
}

const queueIsFull = "messages are being dropped: their subscriber's queue is full"

var targetLists = sync.Pool{New: func() any { return new([]session.Target) }}

// route queues a message for the sessions that have subscribed to it and may read it.
func (b *Broker) route(m *session.Message, pk *packets.Packet, r *receipt) (queued session.Queued) {
	list := targetLists.Get().(*[]session.Target)
	if !pk.Ignore {
		*list = b.store.Match(*list, m)
	}
	targets := b.permitted(b.selectShared(*list, pk))
	switch {
	case r != nil:
		queued = b.enqueue(targets, r.from, r.id)
	case len(targets) > 0:
		queued = b.enqueue(targets, nil, 0)
	}
	clear(*list)
	*list = (*list)[:0]
	targetLists.Put(list)
	return queued
}

// permitted keeps the targets that may read their message. A group's goes to
// another member if need be.
func (b *Broker) permitted(targets []session.Target) []session.Target {
	kept := 0
	for i := range targets {
		t := &targets[i]
		if b.mayHave(t) || t.Group() != nil && b.chooseAgain(t) {
			targets[kept] = *t
			kept++
		}
	}
	return targets[:kept]
}

func (b *Broker) chooseAgain(t *session.Target) bool {
	for _, member := range b.store.Members(t.Group(), t.Message) {
		if member.Session != t.Session && b.mayHave(&member) {
			*t = member
			return true
		}
	}
	return false
}

func (b *Broker) mayHave(t *session.Target) (allowed bool) {
	if t.Peer == nil && t.QoS == 0 {
		return false
	}
	b.forTarget(t, func(cl *mqtt.Client) { allowed = b.hooks.OnACLCheck(cl, t.Message.Topic, false) })
	return allowed
}

// forTarget calls hooks about a subscriber. A panic ends that client, and not the
// publisher.
func (b *Broker) forTarget(t *session.Target, call func(*mqtt.Client)) {
	ok := b.guard(t.Owner.ID, func() { call(b.clientOf(t)) })
	if c, connected := t.Peer.(*conn); connected && !ok {
		c.end(packets.ErrImplementationSpecificError)
	}
}

// enqueue is the one way into a session's queue, for every kind of message.
func (b *Broker) enqueue(targets []session.Target, from *session.Handle, id uint16) (queued session.Queued) {
	tell := b.hooks.Provides(mqtt.OnQosPublish)
	for i := range targets {
		// Before it is queued, or its acknowledgement could reach hooks first.
		if t := &targets[i]; tell && t.QoS > 0 {
			t.PacketID = t.Session.NextID()
			b.forTarget(t, func(cl *mqtt.Client) { b.hooks.OnQosPublish(cl, packetOf(&t.Delivery), t.Message.Created, 0) })
		}
	}
	queued = b.store.Enqueue(targets, from, id)
	if queued.Evicted > 0 {
		b.countDropped(queued.Evicted, "messages at QoS 0 are being dropped, to make room for others in a full queue")
	}
	for i := range targets {
		t := &targets[i]
		if t.Full {
			b.forTarget(t, func(cl *mqtt.Client) {
				b.dropped(cl, &t.Delivery, queueIsFull)
			})
		}
		if t.Lost && t.PacketID != 0 {
			b.forTarget(t, func(cl *mqtt.Client) { b.qosDropped(cl, []uint16{t.PacketID}) })
		}
	}
	return queued
}

// dropped accounts for a message that its subscriber will not get.
func (b *Broker) dropped(cl *mqtt.Client, d *session.Delivery, why string) {
	b.countDropped(1, why, "client", cl.ID, "qos", d.QoS)
	if b.hooks.Provides(mqtt.OnPublishDropped) {
		b.hooks.OnPublishDropped(cl, packetOf(d))
	}
}

func (b *Broker) countDropped(n int, why string, args ...any) {
	total := atomic.AddInt64(&b.server.Info.MessagesDropped, int64(n))
	b.warn(why, append(args, "dropped_in_all", total)...)
}

// selectShared lets hooks choose the targets of a message that has a shared
// subscription. They can take subscribers away, but not add any.
func (b *Broker) selectShared(targets []session.Target, pk *packets.Packet) []session.Target {
	shared := slices.IndexFunc(targets, func(t session.Target) bool { return t.Group() != nil })
	if shared < 0 || !b.hooks.Provides(mqtt.OnSelectSubscribers) {
		return targets
	}
	describe := func(t *session.Target) packets.Subscription {
		return packets.Subscription{Filter: t.Filter, Qos: t.QoS}
	}
	offered := &mqtt.Subscribers{
		Subscriptions:       map[string]packets.Subscription{},
		Shared:              map[string]map[string]packets.Subscription{},
		SharedSelected:      map[string]packets.Subscription{},
		InlineSubscriptions: map[int]mqtt.InlineSubscription{},
	}
	for _, t := range targets[:shared] {
		offered.Subscriptions[t.Owner.ID] = describe(&t)
	}
	var members []session.Target
	for _, t := range targets[shared:] {
		offered.Shared[t.Filter] = map[string]packets.Subscription{}
		for _, member := range b.store.Members(t.Group(), t.Message) {
			offered.Shared[t.Filter][member.Owner.ID] = describe(&member)
			members = append(members, member)
		}
	}

	chosen := b.hooks.OnSelectSubscribers(offered, *pk)
	kept := slices.DeleteFunc(slices.Clone(targets[:shared]), func(t session.Target) bool {
		_, ok := chosen.Subscriptions[t.Owner.ID]
		return !ok
	})
	// If the hooks have selected nobody, the turn stands, among those that are left.
	served := map[*session.Group]bool{}
	for _, t := range slices.Concat(targets[shared:], members) {
		_, wanted := chosen.Shared[t.Filter][t.Owner.ID]
		if len(chosen.SharedSelected) > 0 {
			_, wanted = chosen.SharedSelected[t.Owner.ID]
		}
		if wanted && !served[t.Group()] {
			served[t.Group()], kept = true, append(kept, t)
		}
	}
	return kept
}
