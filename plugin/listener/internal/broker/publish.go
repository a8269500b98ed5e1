package broker

import (
	"errors"
	"math"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// clientsMayPublish reports whether a topic is open to clients. $SYS is not.
func clientsMayPublish(name string) bool {
	return name != "" && len(name) <= math.MaxUint16 && (name[0] != '$' || mqtt.IsValidFilter(name, true))
}

// publish handles a client's PUBLISH.
func (c *conn) publish(in *inbound) error {
	b, cl, pk := c.broker, c.client, &in.Packet
	if err := c.checkPublish(pk); err != nil {
		return err
	}
	qos, id := pk.FixedHeader.Qos, pk.PacketID // whatever hooks make of them
	if qos == 2 {
		already, unreleased := b.store.Received(&c.handle, id)
		switch {
		case already: // [MQTT-4.3.3-10]
			c.queueAck(c.newAck(packets.Pubrec, id, packets.CodeSuccess), b.store.BatchOf(&c.handle))
			return nil
		case c.version == wire.V5 && b.caps.ReceiveMaximum > 0 && unreleased >= int(b.caps.ReceiveMaximum): // [MQTT-3.3.4-7]
			return packets.ErrReceiveMaximum
		}
	}
	if !clientsMayPublish(pk.TopicName) || !b.hooks.OnACLCheck(cl, pk.TopicName, true) {
		c.noteDenial(pk.TopicName)
		c.answer(qos, id, packets.ErrNotAuthorized)
		return nil
	}
	pk.Origin = cl.ID

	if !c.offer(in, qos, id) {
		return nil
	}
	if qos < 2 && !b.wanted(pk) {
		c.queueAck(c.prepareAnswer(qos, id), 0)
		return nil
	}

	m := b.message(in.own())
	var retainedIn session.Batch
	if !pk.Ignore {
		retainedIn = b.retain(cl, m, pk)
	}
	// Hooks see the answer before the deliveries, as with mochi. The client does not.
	ack := c.prepareAnswer(qos, id)
	var from *receipt
	if qos == 2 {
		from = &receipt{&c.handle, id}
	}
	queued := b.route(m, pk, from)
	c.waitFor(queued.Slow)
	if !pk.Ignore {
		b.mochi.forward(pk)
	}
	c.queueAck(ack, max(retainedIn, queued.Batch))
	if b.hooks.Provides(mqtt.OnPublished) {
		b.hooks.OnPublished(cl, *pk)
	}
	return nil
}

// wanted reports whether anyone may have use for a message. If not, it is not copied.
func (b *Broker) wanted(pk *packets.Packet) bool {
	return pk.FixedHeader.Retain || b.mochi.inUse.Load() || b.store.HasSubscribers(pk.TopicName) || b.hooks.Provides(mqtt.OnPublished)
}

// checkPublish holds a PUBLISH against what CONNACK announced, and resolves its alias.
func (c *conn) checkPublish(pk *packets.Packet) error {
	b, alias := c.broker, pk.Properties.TopicAlias
	switch {
	case c.version < wire.V5:
	case pk.FixedHeader.Qos > b.caps.MaximumQos: // [MQTT-3.2.2-11]
		return packets.ErrQosNotSupported
	case pk.FixedHeader.Retain && b.caps.RetainAvailable == 0: // [MQTT-3.2.2-14]
		return packets.ErrRetainNotSupported
	case !pk.Properties.TopicAliasFlag:
	case alias == 0 || alias > b.aliasLimit(): // [MQTT-3.3.2-8] [MQTT-3.3.2-9]
		return packets.ErrTopicAliasInvalid
	default:
		aliases := &c.client.State.TopicAliases
		if aliases.Inbound == noAliases.Inbound {
			aliases.Inbound = mqtt.NewInboundTopicAliases(b.aliasLimit())
		}
		pk.TopicName = aliases.Inbound.Set(alias, pk.TopicName)
		if pk.TopicName == "" {
			return wire.Violation("a Topic Alias has not been defined")
		}
	}
	if len(pk.TopicName) >= b.limits.TopicLevels && topic.Levels(pk.TopicName) > b.limits.TopicLevels {
		return errTooDeep
	}
	return nil
}

// offer shows a message to the hooks, and reports whether it goes on. Their errors
// mean what they do in mochi.
func (c *conn) offer(in *inbound, qos byte, id uint16) bool {
	pk, err := &in.Packet, c.broker.onPublish(c.client, in)
	pk.Ignore = pk.Ignore || pk.TopicName == "" || len(pk.TopicName) > math.MaxUint16
	if err == nil {
		return true
	}
	code, isCode := errors.AsType[packets.Code](err)
	switch {
	case errors.Is(err, packets.ErrRejectPacket):
		return false
	case errors.Is(err, packets.CodeSuccessIgnore):
		pk.Ignore = true
	case isCode && c.version == wire.V5 && qos > 0:
		c.answer(qos, id, code)
		return false
	default:
		c.broker.warn("a hook has failed on a message, which is published all the same", "client", c.id, "error", err)
	}
	return true
}

// lifetime returns for how many seconds a message lasts, or 0 for ever.
func (b *Broker) lifetime(pk *packets.Packet) int64 {
	asked, most := int64(pk.Properties.MessageExpiryInterval), b.caps.MaximumMessageExpiryInterval
	if most > 0 && (asked == 0 || asked > most) {
		return most
	}
	return asked
}

// stamp sets the times that hooks expect in a message, unless it has them.
func (b *Broker) stamp(pk *packets.Packet) {
	if pk.Created != 0 {
		return
	}
	pk.Created = time.Now().Unix()
	if lifetime := b.lifetime(pk); lifetime > 0 {
		pk.Expiry = pk.Created + lifetime
	}
}

// message returns the part of pk that is kept. It shares the payload.
func (b *Broker) message(pk *packets.Packet) *session.Message {
	b.stamp(pk)
	m := &session.Message{
		Topic: pk.TopicName, Payload: pk.Payload, Properties: wire.Forwarded(&pk.Properties), Origin: pk.Origin,
		Created: pk.Created, QoS: min(pk.FixedHeader.Qos, b.caps.MaximumQos), Retain: pk.FixedHeader.Retain,
	}
	if lifetime := b.lifetime(pk); lifetime > 0 {
		m.Expires = time.Now().UnixMilli() + 1000*lifetime
	}
	return m
}

// packetOf returns a delivery as hooks expect it.
func packetOf(d *session.Delivery) packets.Packet {
	p := d.Publish()
	pk := p.Packet()
	pk.Origin, pk.Created = d.Message.Origin, d.Message.Created
	if d.Message.Expires != 0 {
		pk.Expiry, pk.ProtocolVersion = (d.Message.Expires+999)/1000, wire.V5 // or mochi would not expire it
	}
	return pk
}

// retainedPacket returns a retained message as hooks expect it.
func retainedPacket(m *session.Message) packets.Packet {
	return packetOf(&session.Delivery{Message: m, QoS: m.QoS, Retain: true})
}

// retain keeps a client's message, if it asks for that, and returns the batch that
// stores it.
func (b *Broker) retain(cl *mqtt.Client, m *session.Message, pk *packets.Packet) session.Batch {
	if !m.Retain || b.caps.RetainAvailable == 0 {
		return 0
	}
	change, batch := b.keep(m)
	b.mochi.forgetRetained(m.Topic)
	if b.hooks.Provides(mqtt.OnRetainMessage) {
		b.hooks.OnRetainMessage(cl, *pk, int64(change))
	}
	return batch
}

func (b *Broker) keep(m *session.Message) (session.Change, session.Batch) {
	change, batch := b.store.Retain(m)
	if change == session.NoRoom {
		b.countDropped(1, "messages are not being retained: the limit has been reached", "client", m.Origin)
		change = session.Cleared
	}
	return change, batch
}
