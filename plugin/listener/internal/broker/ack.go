package broker

import (
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// An ack is an acknowledgement that hooks have seen. The zero ack is none.
type ack struct {
	kind    byte
	id      uint16
	encoded []byte // unless it is the usual four bytes
}

// answers are the packets that answer a PUBLISH, by its QoS.
var answers = [3]byte{1: packets.Puback, 2: packets.Pubrec}

func ackPacket(kind byte, id uint16, code packets.Code) packets.Packet {
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: kind}, PacketID: id, ReasonCode: code.Code, Created: time.Now().Unix()}
	if kind == packets.Pubrel {
		pk.FixedHeader.Qos = 1
	}
	if code.Code >= packets.ErrUnspecifiedError.Code {
		pk.Properties.ReasonString = code.Reason
	}
	return pk
}

func (c *conn) newAck(kind byte, id uint16, code packets.Code) ack {
	if c.broker.watchesOutput() || code.Code != 0 && c.version == wire.V5 {
		return c.encodeAck(kind, id, code)
	}
	c.broker.countSent(kind, 4)
	return ack{kind: kind, id: id}
}

func (c *conn) encodeAck(kind byte, id uint16, code packets.Code) ack {
	pk := ackPacket(kind, id, code)
	return ack{encoded: c.encode(&pk)}
}

func (a ack) append(b []byte) []byte {
	if a.kind != 0 {
		return wire.AppendAck(b, a.kind, a.id)
	}
	return append(b, a.encoded...)
}

// answer acknowledges a PUBLISH that goes no further. MQTT 3 cannot be told why.
func (c *conn) answer(qos byte, id uint16, code packets.Code) {
	if qos > 0 {
		c.queueAck(c.newAck(answers[qos], id, code), 0)
	}
}

// prepareAnswer returns the acknowledgement of a PUBLISH that has been accepted.
func (c *conn) prepareAnswer(qos byte, id uint16) ack {
	if qos == 0 {
		return ack{}
	}
	hooks := c.broker.hooks
	if hooks.Provides(mqtt.OnQosPublish) {
		hooks.OnQosPublish(c.client, ackPacket(answers[qos], id, packets.CodeSuccess), time.Now().Unix(), 0)
	}
	a := c.newAck(answers[qos], id, packets.CodeSuccess)
	if qos == 1 && hooks.Provides(mqtt.OnQosComplete) {
		hooks.OnQosComplete(c.client, ackPacket(packets.Puback, id, packets.CodeSuccess))
	}
	return a
}

// pubrel ends the receipt of a QoS 2 message [MQTT-4.3.3-11].
func (c *conn) pubrel(pk *packets.Packet) {
	known := c.broker.store.Forget(&c.handle, pk.PacketID)
	c.queueAck(c.newAck(packets.Pubcomp, pk.PacketID, codeFor(known)), c.broker.store.BatchOf(&c.handle))
	if known {
		c.completed(pk)
	}
}

func codeFor(known bool) packets.Code {
	if known {
		return packets.CodeSuccess
	}
	return packets.ErrPacketIdentifierNotFound
}

// acknowledged takes the client's PUBACK, PUBREC or PUBCOMP.
func (c *conn) acknowledged(pk *packets.Packet) {
	store, id := c.broker.store, pk.PacketID
	switch kind := pk.FixedHeader.Type; {
	case kind == packets.Pubrec && pk.ReasonCode < packets.ErrUnspecifiedError.Code: // [MQTT-4.3.3-4]
		known := store.Release(&c.handle, id)
		c.queueAck(c.newAck(packets.Pubrel, id, codeFor(known)), store.BatchOf(&c.handle))
	case kind == packets.Pubrec:
		found := store.Finish(&c.handle, id, session.AwaitsPubrec)
		if found { // [MQTT-4.4.0-2]
			c.broker.hooks.OnQosDropped(c.client, *pk)
		}
	default:
		stage := session.AwaitsPuback
		if kind == packets.Pubcomp {
			stage = session.AwaitsPubcomp
		}
		found := store.Finish(&c.handle, id, stage)
		if found {
			c.completed(pk)
		}
	}
}

func (c *conn) completed(pk *packets.Packet) {
	if hooks := c.broker.hooks; hooks.Provides(mqtt.OnQosComplete) {
		hooks.OnQosComplete(c.client, *pk)
	}
}

var pingresp = []byte{packets.Pingresp << 4, 0}

func (c *conn) pingresp() { // [MQTT-3.12.4-1]
	if c.broker.watchesOutput() {
		pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingresp}}
		c.stream.Queue(transport.Bytes(c.encode(&pk)), nil)
		return
	}
	c.broker.countSent(packets.Pingresp, c.stream.Queue(transport.Bytes(pingresp), nil))
}
