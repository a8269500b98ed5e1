package wire

import (
	"encoding/binary"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// The properties of one packet are bounded, since each subscriber is sent a copy,
// and five bytes of a user property take 32 in memory.
const (
	maxPropertyBytes  = 256 << 10
	maxUserProperties = 10_000
)

var errTooManyProperties = packets.Code{Code: packets.ErrPacketTooLarge.Code, Reason: "too many properties in one packet"}

// messageProperties are those that PUBLISH and a will have in common.
const messageProperties = 1<<packets.PropPayloadFormat | 1<<packets.PropMessageExpiryInterval |
	1<<packets.PropContentType | 1<<packets.PropResponseTopic | 1<<packets.PropCorrelationData

// allowedIn returns a bit for each property that a client may put in a kind of
// packet. User properties may be in any.
func allowedIn(kind byte) uint64 {
	const authentication = 1<<packets.PropAuthenticationMethod | 1<<packets.PropAuthenticationData
	switch kind {
	case packets.Publish:
		return messageProperties | 1<<packets.PropTopicAlias
	case packets.WillProperties:
		return messageProperties | 1<<packets.PropWillDelayInterval
	case packets.Connect:
		return authentication | 1<<packets.PropSessionExpiryInterval | 1<<packets.PropReceiveMaximum |
			1<<packets.PropMaximumPacketSize | 1<<packets.PropTopicAliasMaximum |
			1<<packets.PropRequestResponseInfo | 1<<packets.PropRequestProblemInfo
	case packets.Subscribe:
		return 1 << packets.PropSubscriptionIdentifier
	case packets.Unsubscribe:
		return 0
	case packets.Disconnect:
		return 1<<packets.PropReasonString | 1<<packets.PropSessionExpiryInterval | 1<<packets.PropServerReference
	case packets.Auth:
		return 1<<packets.PropReasonString | authentication
	}
	return 1 << packets.PropReasonString
}

func (r *reader) properties(p *packets.Properties, kind byte) {
	if r.version < V5 {
		return
	}
	list := reader{rest: r.take(r.varint()), version: V5}
	if len(list.rest) > maxPropertyBytes {
		list.fail(errTooManyProperties)
	}
	allowed, seen := allowedIn(kind), uint64(0)
	for list.more() {
		id := list.byte()
		switch bit := uint64(1) << id; {
		case id == packets.PropUser:
		case id == packets.PropSubscriptionIdentifier && kind == packets.Publish: // [MQTT-3.3.4-6]
			list.fail(packets.ErrProtocolViolationSurplusSubID)
		case allowed&bit == 0:
			list.fail(malformed("a property does not belong in it"))
		case seen&bit != 0:
			list.fail(Violation("a property is repeated"))
		default:
			seen |= bit
		}
		list.property(p, id)
	}
	if list.err != nil {
		r.rest, r.err = nil, list.err
	}
}

func (r *reader) property(p *packets.Properties, id byte) {
	switch id {
	case packets.PropPayloadFormat:
		p.PayloadFormat, p.PayloadFormatFlag = r.flag("Payload Format Indicator"), true
	case packets.PropMessageExpiryInterval:
		p.MessageExpiryInterval = r.uint32()
	case packets.PropContentType:
		p.ContentType = r.string()
		*emptyContentType(p) = p.ContentType == ""
	case packets.PropResponseTopic:
		p.ResponseTopic = r.string()
		if p.ResponseTopic == "" || topic.HasWildcard(p.ResponseTopic) { // [MQTT-3.3.2-14]
			r.fail(Violation("the Response Topic is not a topic name"))
		}
	case packets.PropCorrelationData:
		p.CorrelationData = r.binary()
	case packets.PropSubscriptionIdentifier:
		p.SubscriptionIdentifier = append(p.SubscriptionIdentifier, int(r.notZero(uint32(r.varint()), "Subscription Identifier")))
	case packets.PropSessionExpiryInterval:
		p.SessionExpiryInterval, p.SessionExpiryIntervalFlag = r.uint32(), true
	case packets.PropAuthenticationMethod:
		p.AuthenticationMethod = r.string()
	case packets.PropAuthenticationData:
		p.AuthenticationData = r.binary()
	case packets.PropRequestProblemInfo:
		p.RequestProblemInfo, p.RequestProblemInfoFlag = r.flag("Request Problem Information"), true
	case packets.PropWillDelayInterval:
		p.WillDelayInterval = r.uint32()
	case packets.PropRequestResponseInfo:
		p.RequestResponseInfo = r.flag("Request Response Information")
	case packets.PropServerReference:
		p.ServerReference = r.string()
	case packets.PropReasonString:
		p.ReasonString = r.string()
	case packets.PropReceiveMaximum:
		p.ReceiveMaximum = uint16(r.notZero(r.number(2), "Receive Maximum"))
	case packets.PropTopicAliasMaximum:
		p.TopicAliasMaximum = r.uint16()
	case packets.PropTopicAlias:
		p.TopicAlias, p.TopicAliasFlag = r.uint16(), true
	case packets.PropMaximumPacketSize:
		p.MaximumPacketSize = r.notZero(r.uint32(), "Maximum Packet Size")
	case packets.PropUser:
		p.User = append(p.User, packets.UserProperty{Key: r.string(), Val: r.string()})
		if len(p.User) > maxUserProperties {
			r.fail(errTooManyProperties)
		}
	default:
		r.fail(packets.ErrMalformedBadProperty)
	}
}

// emptyContentType says whether p has a Content Type that is empty [MQTT-3.3.2-20]. mochi
// has no field for that, so it borrows one that mochi encodes only in CONNACK.
func emptyContentType(p *packets.Properties) *bool { return &p.RetainAvailableFlag }

func (r *reader) flag(name string) byte {
	b := r.byte()
	if b > 1 {
		r.fail(Violation(name + " is neither 0 nor 1"))
	}
	return b
}

func (r *reader) notZero(n uint32, name string) uint32 {
	if n == 0 {
		r.fail(Violation(name + " is 0"))
	}
	return n
}

// Properties are some properties of a PUBLISH, encoded, without a length in
// front. Two lists are joined by adding them.
type Properties string

// Forwarded returns the properties that reach every subscriber unaltered.
func Forwarded(p *packets.Properties) Properties {
	var b []byte
	if p.PayloadFormatFlag {
		b = append(b, packets.PropPayloadFormat, p.PayloadFormat)
	}
	if p.ContentType != "" || *emptyContentType(p) {
		b = appendField(append(b, packets.PropContentType), p.ContentType)
	}
	if p.ResponseTopic != "" {
		b = appendField(append(b, packets.PropResponseTopic), p.ResponseTopic)
	}
	if p.CorrelationData != nil {
		b = appendField(append(b, packets.PropCorrelationData), p.CorrelationData)
	}
	for _, user := range p.User {
		b = appendField(appendField(append(b, packets.PropUser), user.Key), user.Val)
	}
	return Properties(b)
}

// AppendIdentifier appends a Subscription Identifier, or nothing for 0.
func AppendIdentifier(b []byte, id int) []byte {
	if id <= 0 {
		return b
	}
	return binary.AppendUvarint(append(b, packets.PropSubscriptionIdentifier), uint64(id))
}

// Identifiers returns the Subscription Identifiers in p.
func Identifiers(p *packets.Properties) Properties {
	var b []byte
	for _, id := range p.SubscriptionIdentifier {
		b = AppendIdentifier(b, id)
	}
	return Properties(b)
}

// AddTo decodes the properties into p.
func (list Properties) AddTo(p *packets.Properties) {
	for r := (reader{rest: []byte(list), version: V5}); r.more(); {
		r.property(p, r.byte())
	}
}
