package wire

import (
	"bytes"
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"
)

// A Publish is a PUBLISH on its way to one client.
type Publish struct {
	Topic       string
	Payload     []byte
	Properties  Properties // the message's
	Identifiers Properties // the subscriptions'
	Expiry      uint32     // seconds, or 0 for never
	PacketID    uint16
	QoS         byte
	Retain, Dup bool
}

// PublishOf returns what is sent of pk.
func PublishOf(pk *packets.Packet) Publish {
	return Publish{
		Topic: pk.TopicName, Payload: pk.Payload, Expiry: pk.Properties.MessageExpiryInterval,
		Properties: Forwarded(&pk.Properties), Identifiers: Identifiers(&pk.Properties),
		PacketID: pk.PacketID, QoS: pk.FixedHeader.Qos, Retain: pk.FixedHeader.Retain, Dup: pk.FixedHeader.Dup,
	}
}

// Packet is the reverse of [PublishOf].
func (p *Publish) Packet() packets.Packet {
	pk := packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: p.QoS, Retain: p.Retain, Dup: p.Dup},
		TopicName:   p.Topic, Payload: p.Payload, PacketID: p.PacketID,
	}
	pk.Properties.MessageExpiryInterval = p.Expiry
	(p.Properties + p.Identifiers).AddTo(&pk.Properties)
	return pk
}

// AppendHeader appends all of the packet but its payload.
func (p *Publish) AppendHeader(b []byte, version byte) []byte {
	properties, body := p.lengths(version)
	b = append(b, packets.Publish<<4|bit(p.Dup)<<3|p.QoS<<1|bit(p.Retain))
	b = binary.AppendUvarint(b, uint64(body))
	b = appendField(b, p.Topic)
	if p.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, p.PacketID)
	}
	if version < V5 {
		return b
	}
	b = binary.AppendUvarint(b, uint64(properties))
	if p.Expiry > 0 {
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), p.Expiry)
	}
	return append(append(b, p.Properties...), p.Identifiers...)
}

// Size returns the size of the whole packet.
func (p *Publish) Size(version byte) int {
	_, body := p.lengths(version)
	return 1 + varintWidth(body) + body
}

func (p *Publish) lengths(version byte) (properties, body int) {
	body = 2 + len(p.Topic) + 2*int(bit(p.QoS > 0)) + len(p.Payload)
	if version == V5 {
		properties = 5*int(bit(p.Expiry > 0)) + len(p.Properties) + len(p.Identifiers)
		body += varintWidth(properties) + properties
	}
	return properties, body
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(field))), field...)
}

func varintWidth(n int) int {
	var b [binary.MaxVarintLen64]byte
	return binary.PutUvarint(b[:], uint64(n))
}

func bit(on bool) byte {
	if on {
		return 1
	}
	return 0
}

// AppendAck appends a PUBACK, PUBREC, PUBREL or PUBCOMP that reports success.
func AppendAck(b []byte, kind byte, id uint16) []byte {
	return binary.BigEndian.AppendUint16(append(b, kind<<4|bit(kind == packets.Pubrel)<<1, 2), id)
}

// encodeOther has mochi encode what a server sends besides PUBLISH. Nothing else
// gives any bytes.
func encodeOther(pk *packets.Packet) []byte {
	var buf bytes.Buffer
	switch pk.FixedHeader.Type { // none of these can fail
	case packets.Connack:
		_ = pk.ConnackEncode(&buf)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		_ = pk.PubackEncode(&buf)
	case packets.Suback:
		_ = pk.SubackEncode(&buf)
	case packets.Unsuback:
		_ = pk.UnsubackEncode(&buf)
	case packets.Pingresp:
		_ = pk.PingrespEncode(&buf)
	case packets.Disconnect:
		_ = pk.DisconnectEncode(&buf)
	case packets.Auth:
		_ = pk.AuthEncode(&buf)
	}
	return buf.Bytes()
}

// Encode returns the bytes of pk, or nil if they cannot be made to fit maxSize
// [MQTT-3.1.2-24], or are nothing that a server sends.
func Encode(pk *packets.Packet, maxSize int) []byte {
	if pk.FixedHeader.Type == packets.Publish {
		p := PublishOf(pk)
		size := p.Size(pk.ProtocolVersion)
		if size > maxSize {
			return nil
		}
		return append(p.AppendHeader(make([]byte, 0, size), pk.ProtocolVersion), p.Payload...)
	}
	out := *pk
	out.Mods.MaxSize = 0 // mochi only estimates what fits
	encoded := encodeOther(&out)
	if len(encoded) > maxSize { // [MQTT-3.2.2-19] [MQTT-3.2.2-20], and the same for each packet
		out.Mods.DisallowProblemInfo = true
		encoded = encodeOther(&out)
	}
	if len(encoded) > maxSize {
		return nil
	}
	return encoded
}
