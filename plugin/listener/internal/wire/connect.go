package wire

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// bridgeBit in the protocol level is how Mosquitto says that it is a bridge.
const bridgeBit = 0x80

// DecodeConnect fills pk from b, which is a client's first packet. Even after an
// error, pk.ProtocolVersion is the version to answer in, or 0 if b is not MQTT.
func DecodeConnect(pk *packets.Packet, b []byte) (bridge bool, err error) {
	if b[0]>>4 != packets.Connect { // [MQTT-3.1.0-1]
		return false, packets.ErrProtocolViolationRequireFirstConnect
	}
	c, r := &pk.Connect, reader{rest: b[1:]}
	r.varint()
	c.ProtocolName = r.binary()
	level := r.byte()
	bridge, level = level&bridgeBit != 0, level&^bridgeBit
	switch name := string(c.ProtocolName); {
	case r.err != nil, name != "MQTT" && name != "MQIsdp": // [MQTT-3.1.2-1]
		return false, packets.ErrProtocolViolationProtocolName
	case name == "MQTT" && (level == V311 || level == V5), name == "MQIsdp" && level == V31:
	default: // [MQTT-3.1.2-2]
		pk.ProtocolVersion = V311
		return false, packets.ErrUnsupportedProtocolVersion
	}

	// The header's rules depend on the version, so it is read again.
	header := reader{rest: b, version: level}
	header.header(&pk.FixedHeader)
	r.version, pk.ProtocolVersion = level, level
	if header.err != nil {
		return false, header.err
	}

	r.connectFlags(c)
	c.Keepalive = r.uint16()
	r.properties(&pk.Properties, packets.Connect)
	if pk.Properties.AuthenticationData != nil && pk.Properties.AuthenticationMethod == "" {
		r.fail(Violation("Authentication Data without a method"))
	}
	c.ClientIdentifier = r.string()
	if c.WillFlag {
		r.will(c)
	}
	// In MQTT 3.1 the length of the packet overrules these two flags.
	if c.UsernameFlag && (level != V31 || r.more()) {
		c.Username = []byte(r.string())
	}
	if c.PasswordFlag && (level != V31 || r.more()) {
		c.Password = r.binary()
	}
	return bridge, r.end()
}

func (r *reader) connectFlags(c *packets.ConnectParams) {
	b := r.byte()
	c.UsernameFlag, c.PasswordFlag, c.Clean = b&0x80 != 0, b&0x40 != 0, b&0x02 != 0
	c.WillFlag, c.WillQos, c.WillRetain = b&0x04 != 0, b>>3&0b11, b&0x20 != 0
	switch {
	case c.WillFlag && c.WillQos > 2: // [MQTT-3.1.2-12]
		r.fail(packets.ErrMalformedQos)
	case r.version == V31:
	case b&1 != 0: // [MQTT-3.1.2-3]
		r.fail(malformed("CONNECT has its reserved bit set"))
	case !c.WillFlag && (c.WillQos > 0 || c.WillRetain): // [MQTT-3.1.2-11] [MQTT-3.1.2-13]
		r.fail(malformed("CONNECT has a will's flags and no will"))
	case r.version == V311 && c.PasswordFlag && !c.UsernameFlag: // 3.1.1's [MQTT-3.1.2-22]
		r.fail(Violation("a password without a user name"))
	}
}

func (r *reader) will(c *packets.ConnectParams) {
	r.properties(&c.WillProperties, packets.WillProperties)
	c.WillTopic = r.string()
	c.WillPayload = r.binary()
	if c.WillTopic == "" || topic.HasWildcard(c.WillTopic) {
		r.fail(packets.ErrTopicNameInvalid)
	}
}
