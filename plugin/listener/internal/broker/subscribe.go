package broker

import (
	"slices"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// A request is one filter of a SUBSCRIBE, and what has come of it.
type request struct {
	session.Options
	answer   *session.Answer
	retained session.Snapshot
	active   bool
}

func granted(code byte) bool { return code <= packets.CodeGrantedQos2.Code }

func (c *conn) subscribe(pk *packets.Packet) error {
	b, id := c.broker, pk.PacketID
	if err := c.checkSubscribe(pk); err != nil {
		return err
	}
	*pk = b.hooks.OnSubscribe(c.client, *pk)
	requests, codes := make([]request, len(pk.Filters)), make([]byte, len(pk.Filters))
	var answer session.Answer
	for i, sub := range pk.Filters {
		requests[i] = request{Options: c.options(sub), answer: &answer}
		codes[i] = c.judge(&requests[i])
	}

	decided := slices.Clone(codes)
	for h := range b.others(mqtt.OnSubscribed) {
		h.OnSubscribed(c.client, *pk, codes)
	}
	for i := range codes {
		if codes[i] != decided[i] {
			codes[i] = c.overrule(&requests[i], codes[i])
		}
	}

	suback := c.encode(&packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Suback}, PacketID: id, ReasonCodes: codes})
	var batch session.Batch
	for i := range requests {
		batch = max(batch, c.sendRetained(&requests[i]))
	}
	c.endAnswer(&answer)
	c.queueOrHold(heldAck{ack{encoded: suback}, max(batch, b.store.BatchOf(&c.handle)), true}) // [MQTT-3.8.4-1]
	return nil
}

// subscribeInjected makes a subscription that mochi has granted, and returns its code.
func (c *conn) subscribeInjected(sub packets.Subscription, code byte) byte {
	r := request{Options: c.options(sub), answer: new(session.Answer)}
	defer c.endAnswer(r.answer) // a hook that panics does not end this client
	code = c.overrule(&r, code)
	c.sendRetained(&r)
	return code
}

func (c *conn) endAnswer(a *session.Answer) {
	c.broker.store.Answered(&c.handle, a)
	if a.Omitted > 0 {
		c.broker.countDropped(a.Omitted, queueIsFull, "client", c.id)
	}
}

// checkSubscribe holds a SUBSCRIBE against what CONNACK announced.
func (c *conn) checkSubscribe(pk *packets.Packet) error {
	for _, sub := range pk.Filters {
		if code := c.broker.unsupported(sub.Filter, sub.Identifier); c.version == wire.V5 && code != packets.CodeSuccess {
			return code
		}
	}
	return nil
}

func (b *Broker) unsupported(filter string, identifier int) packets.Code {
	switch group, _, _ := topic.SplitShared(filter); {
	case b.caps.SharedSubAvailable == 0 && group != "":
		return packets.ErrSharedSubscriptionsNotSupported
	case b.caps.WildcardSubAvailable == 0 && topic.HasWildcard(filter):
		return packets.ErrWildcardSubscriptionsNotSupported
	case b.caps.SubIDAvailable == 0 && identifier != 0:
		return packets.ErrSubscriptionIdentifiersNotSupported
	}
	return packets.CodeSuccess
}

func (c *conn) options(sub packets.Subscription) session.Options {
	o := optionsOf(sub)
	o.QoS = min(o.QoS, c.broker.caps.MaximumQos) // [MQTT-3.2.2-10]
	if c.bridge {                                // which would loop without these
		o.NoLocal, o.RetainAsPublished = true, true
	}
	return o
}

func optionsOf(sub packets.Subscription) session.Options {
	return session.Options{
		Filter: sub.Filter, Identifier: int32(sub.Identifier), QoS: sub.Qos,
		RetainHandling: sub.RetainHandling, NoLocal: sub.NoLocal, RetainAsPublished: sub.RetainAsPublished,
	}
}

func mochiSubscription(o session.Options) packets.Subscription {
	return packets.Subscription{
		Filter: o.Filter, Identifier: int(o.Identifier), Qos: o.QoS,
		RetainHandling: o.RetainHandling, NoLocal: o.NoLocal, RetainAsPublished: o.RetainAsPublished,
	}
}

// judge makes a subscription if the ACL allows it, and returns its code for SUBACK.
func (c *conn) judge(r *request) byte {
	b := c.broker
	switch {
	case !b.usable(r.Filter):
		return c.refusal(packets.ErrTopicFilterInvalid)
	case b.hooks.OnACLCheck(c.client, r.Filter, false):
		return c.activate(r)
	case b.caps.Compatibilities.ObscureNotAuthorized:
		return packets.ErrUnspecifiedError.Code
	}
	return c.refusal(packets.ErrNotAuthorized)
}

func (b *Broker) usable(subscription string) bool {
	_, filter, valid := topic.SplitShared(subscription)
	return valid && topic.Levels(filter) <= b.limits.TopicLevels && b.unsupported(subscription, 0) == packets.CodeSuccess
}

// overrule does what a hook has said by changing a code.
func (c *conn) overrule(r *request, code byte) byte {
	switch {
	case granted(code) && c.broker.usable(r.Filter):
		r.QoS = code
		return c.activate(r)
	case granted(code):
		return c.refusal(packets.ErrTopicFilterInvalid)
	case r.active:
		r.active = false
		c.deactivate(r.Filter)
	}
	return c.refusal(packets.Code{Code: code})
}

func (c *conn) activate(r *request) byte {
	retained, ok := c.broker.store.Subscribe(&c.handle, r.Options, r.answer)
	if !ok {
		c.broker.warn("refusing subscriptions: the limit has been reached", "client", c.id)
		return c.refusal(packets.ErrQuotaExceeded)
	}
	if !r.active {
		r.active, r.retained = true, retained
	}
	c.client.State.Subscriptions.Add(r.Filter, mochiSubscription(r.Options))
	return r.QoS
}

func (c *conn) deactivate(filter string) (existed bool) {
	c.client.State.Subscriptions.Delete(filter)
	return c.broker.store.Unsubscribe(&c.handle, filter)
}

// refusal returns a code for SUBACK. MQTT 3 has only one.
func (c *conn) refusal(why packets.Code) byte {
	if c.version < wire.V5 {
		return packets.ErrUnspecifiedError.Code
	}
	return why.Code
}

// sendRetained queues the retained messages that a subscription asks for, and returns
// the batch that stores them.
func (c *conn) sendRetained(r *request) (batch session.Batch) {
	b := c.broker
	if !r.active {
		return 0
	}
	var one [1]session.Target
	for m := range r.retained.Messages {
		t, ok := b.store.RetainedTarget(&c.handle, &r.Options, m)
		if !ok || r.NoLocal && m.Origin == c.id || !b.mayHave(&t) {
			continue
		}
		one[0] = t
		batch = max(batch, b.enqueue(one[:], nil, 0).Batch)
		if one[0].Full {
			break
		}
		if !one[0].Lost && b.hooks.Provides(mqtt.OnRetainPublished) {
			b.hooks.OnRetainPublished(c.client, retainedPacket(m))
		}
	}
	return batch
}

func (c *conn) unsubscribe(pk *packets.Packet) {
	b, id := c.broker, pk.PacketID
	*pk = b.hooks.OnUnsubscribe(c.client, *pk)
	codes := make([]byte, len(pk.Filters))
	for i, sub := range pk.Filters {
		existed := c.deactivate(sub.Filter)
		if !existed {
			codes[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	for h := range b.others(mqtt.OnUnsubscribed) {
		h.OnUnsubscribed(c.client, *pk)
	}
	unsuback := c.encode(&packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsuback}, PacketID: id, ReasonCodes: codes})
	c.queueAck(ack{encoded: unsuback}, b.store.BatchOf(&c.handle)) // [MQTT-3.10.4-4]
}
