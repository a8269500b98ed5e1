package wire

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// maxFilters bounds one SUBSCRIBE or UNSUBSCRIBE, in which four bytes on the wire
// take twenty times as much memory.
const maxFilters = 100_000

// reasonCodes are those that a client may send, by type of packet.
var reasonCodes = [16]string{
	packets.Puback:     "\x00\x10\x80\x83\x87\x90\x91\x97\x99",
	packets.Pubrec:     "\x00\x10\x80\x83\x87\x90\x91\x97\x99",
	packets.Pubrel:     "\x00\x92",
	packets.Pubcomp:    "\x00\x92",
	packets.Disconnect: "\x00\x04\x80\x81\x82\x83\x87\x89\x8b\x8c\x8d\x8e\x8f\x90\x93\x94\x95\x96\x97\x98\x99\x9a\x9b\x9c\x9d\x9e\x9f\xa0\xa1\xa2",
	packets.Auth:       "\x00\x18\x19",
}

// Decode fills pk from b, which is one whole packet that follows CONNECT. Of pk,
// only the payload shares memory with b.
func Decode(pk *packets.Packet, b []byte, version byte) error {
	r := reader{rest: b, version: version}
	pk.ProtocolVersion = version
	r.header(&pk.FixedHeader)
	switch kind := pk.FixedHeader.Type; {
	case kind == packets.Publish:
		r.publish(pk)
	case kind == packets.Pingreq:
	case kind >= packets.Puback && kind <= packets.Pubcomp:
		pk.PacketID = r.packetID()
		r.reason(pk)
	case kind == packets.Subscribe, kind == packets.Unsubscribe:
		r.filters(pk)
	case kind == packets.Disconnect, kind == packets.Auth && version == V5:
		r.reason(pk)
	case kind == packets.Connect:
		r.fail(packets.ErrProtocolViolationSecondConnect) // [MQTT-3.1.0-2]
	case kind == packets.Reserved:
		r.fail(malformed("its type is reserved"))
	default:
		r.fail(Violation("a client may not send " + strings.ToUpper(packets.PacketNames[kind])))
	}
	return r.end()
}

func (r *reader) header(h *packets.FixedHeader) {
	first := r.byte()
	h.Type, h.Dup, h.Qos, h.Retain = first>>4, first&0b1000 != 0, first>>1&0b11, first&1 != 0
	h.Remaining = r.varint()

	var flags byte
	if h.Type == packets.Pubrel || h.Type == packets.Subscribe || h.Type == packets.Unsubscribe {
		flags = 0b0010
	}
	switch {
	case h.Type == packets.Publish && h.Qos > 2: // [MQTT-3.3.1-4]
		r.fail(packets.ErrMalformedQos)
	case r.version == V31: // which resends any packet with DUP, and calls the rest unused
	case h.Type != packets.Publish && first&0b1111 != flags: // [MQTT-2.1.3-1]
		r.fail(packets.ErrMalformedFlags)
	case h.Dup && h.Qos == 0: // [MQTT-3.3.1-2]
		r.fail(packets.ErrProtocolViolationDupNoQos)
	}
}

func (r *reader) publish(pk *packets.Packet) {
	pk.TopicName = r.string()
	if pk.FixedHeader.Qos > 0 {
		pk.PacketID = r.packetID()
	}
	r.properties(&pk.Properties, packets.Publish)
	switch {
	case topic.HasWildcard(pk.TopicName): // [MQTT-3.3.2-2]
		r.fail(packets.ErrProtocolViolationSurplusWildcard)
	case pk.TopicName == "" && !pk.Properties.TopicAliasFlag: // [MQTT-4.7.3-1]
		r.fail(packets.ErrProtocolViolationNoTopic)
	}
	pk.Payload = r.take(len(r.rest))
}

// reason reads a reason code and properties, which MQTT 5 may each leave out.
func (r *reader) reason(pk *packets.Packet) {
	if r.version < V5 || !r.more() {
		return
	}
	pk.ReasonCode = r.byte()
	if strings.IndexByte(reasonCodes[pk.FixedHeader.Type], pk.ReasonCode) < 0 {
		r.fail(packets.ErrProtocolViolationInvalidReason)
	}
	if r.more() {
		r.properties(&pk.Properties, pk.FixedHeader.Type)
	}
}

func (r *reader) filters(pk *packets.Packet) {
	pk.PacketID = r.packetID()
	r.properties(&pk.Properties, pk.FixedHeader.Type)
	if !r.more() { // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
		r.fail(packets.ErrProtocolViolationNoFilters)
	}
	for r.more() {
		sub := packets.Subscription{Filter: r.string()}
		group, _, valid := topic.SplitShared(sub.Filter)
		if !valid {
			r.fail(malformed("a topic filter is not valid"))
		}
		if pk.FixedHeader.Type == packets.Subscribe {
			r.options(&sub)
		}
		if ids := pk.Properties.SubscriptionIdentifier; len(ids) > 0 {
			sub.Identifier = ids[0]
		}
		switch {
		case sub.NoLocal && group != "": // [MQTT-3.8.3-4]
			r.fail(packets.ErrProtocolViolationInvalidSharedNoLocal)
		case len(pk.Filters) == maxFilters:
			r.fail(packets.Code{Code: packets.ErrPacketTooLarge.Code, Reason: "too many topic filters in one packet"})
		}
		pk.Filters = append(pk.Filters, sub)
	}
}

func (r *reader) options(sub *packets.Subscription) {
	b := r.byte()
	if r.version == V31 {
		b &= 0b11
	}
	sub.Qos, sub.NoLocal, sub.RetainAsPublished, sub.RetainHandling = b&0b11, b&0b100 != 0, b&0b1000 != 0, b>>4&0b11
	switch {
	case b>>6 != 0, r.version < V5 && b > 2: // [MQTT-3.8.3-5]
		r.fail(malformed("a subscription has reserved bits set"))
	case sub.Qos > 2:
		r.fail(packets.ErrProtocolViolationQosOutOfRange)
	case sub.RetainHandling > 2:
		r.fail(Violation("Retain Handling is 3"))
	}
}
