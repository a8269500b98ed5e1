// Package mqtttest is an MQTT client for tests and benchmarks. Unlike a real
// one it does nothing by itself, so it can fall silent, stop reading, or send
// half a packet.
package mqtttest

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Patience is how long a client waits for a packet. It only has to be longer
// than a healthy broker ever takes on a busy machine.
const Patience = 30 * time.Second

// Hello is the content of a CONNECT.
type Hello struct {
	ID                 string
	Version            byte // 3, 4 or 5; the default is 4, MQTT 3.1.1
	Keepalive          uint16
	Resume             bool // the opposite of Clean Start
	Username, Password string
	Properties         packets.Properties

	Will       string // the topic; the payload is WillText, or else the ID
	WillText   string
	WillQoS    byte
	WillRetain bool
	WillDelay  uint32
}

// Packet returns the CONNECT.
func (h Hello) Packet() packets.Packet {
	version, name := cmp.Or(h.Version, 4), "MQTT"
	if version == 3 {
		name = "MQIsdp"
	}
	return packets.Packet{
		FixedHeader:     packets.FixedHeader{Type: packets.Connect},
		ProtocolVersion: version,
		Properties:      h.Properties,
		Connect: packets.ConnectParams{
			ProtocolName: []byte(name), ClientIdentifier: h.ID, Keepalive: h.Keepalive, Clean: !h.Resume,
			UsernameFlag: h.Username != "", Username: []byte(h.Username),
			PasswordFlag: h.Password != "", Password: []byte(h.Password),
			WillFlag: h.Will != "", WillTopic: h.Will, WillPayload: []byte(cmp.Or(h.WillText, h.ID, "gone")),
			WillQos: h.WillQoS, WillRetain: h.WillRetain,
			WillProperties: packets.Properties{WillDelayInterval: h.WillDelay},
		},
	}
}

// A Client is one connection. One goroutine may read while any number send.
type Client struct {
	net.Conn
	Connack packets.Packet

	version byte
	in      *bufio.Reader
	sending sync.Mutex
}

// Start sends CONNECT, and does not wait for the answer.
func Start(conn net.Conn, h Hello) (*Client, error) {
	pk := h.Packet()
	c := &Client{Conn: conn, version: pk.ProtocolVersion, in: bufio.NewReaderSize(conn, 512)}
	return c, c.Send(pk)
}

// Connect sends CONNECT and reads CONNACK. A refusal is an error, and is in the
// client's Connack.
func Connect(conn net.Conn, h Hello) (*Client, error) {
	c, err := Start(conn, h)
	if err == nil {
		c.Connack, err = c.Expect(packets.Connack)
	}
	if err == nil && c.Connack.ReasonCode != 0 {
		err = fmt.Errorf("refused with reason %#x", c.Connack.ReasonCode)
	}
	return c, err
}

// Encode returns the bytes of a packet.
func (c *Client) Encode(pk packets.Packet) []byte {
	pk.ProtocolVersion, pk.Mods.AllowResponseInfo = c.version, true
	encode := [...]func(*packets.Packet, *bytes.Buffer) error{
		packets.Connect:     (*packets.Packet).ConnectEncode,
		packets.Publish:     (*packets.Packet).PublishEncode,
		packets.Puback:      (*packets.Packet).PubackEncode,
		packets.Pubrec:      (*packets.Packet).PubrecEncode,
		packets.Pubrel:      (*packets.Packet).PubrelEncode,
		packets.Pubcomp:     (*packets.Packet).PubcompEncode,
		packets.Subscribe:   (*packets.Packet).SubscribeEncode,
		packets.Unsubscribe: (*packets.Packet).UnsubscribeEncode,
		packets.Pingreq:     (*packets.Packet).PingreqEncode,
		packets.Disconnect:  (*packets.Packet).DisconnectEncode,
	}[pk.FixedHeader.Type]
	var buf bytes.Buffer
	if err := encode(&pk, &buf); err != nil {
		panic(err)
	}
	return buf.Bytes()
}

// Send writes packets, all in one write.
func (c *Client) Send(pks ...packets.Packet) error {
	var all []byte
	for _, pk := range pks {
		all = append(all, c.Encode(pk)...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := c.Write(all)
	return err
}

// Next reads a packet, waiting no longer than Patience.
func (c *Client) Next() (packets.Packet, error) { return c.NextWithin(Patience) }

// NextWithin reads a packet, waiting no longer than d.
func (c *Client) NextWithin(d time.Duration) (pk packets.Packet, err error) {
	_ = c.SetReadDeadline(time.Now().Add(d))
	first, err := c.in.ReadByte()
	if err != nil {
		return pk, err
	}
	pk.ProtocolVersion = c.version
	if err := pk.FixedHeader.Decode(first); err != nil {
		return pk, err
	}
	if pk.FixedHeader.Remaining, _, err = packets.DecodeLength(c.in); err != nil {
		return pk, err
	}
	body := make([]byte, pk.FixedHeader.Remaining)
	if _, err := io.ReadFull(c.in, body); err != nil {
		return pk, err
	}
	switch pk.FixedHeader.Type {
	case packets.Connack:
		err = pk.ConnackDecode(body)
	case packets.Publish:
		err = pk.PublishDecode(body)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		err = pk.PubackDecode(body)
	case packets.Suback:
		err = pk.SubackDecode(body)
	case packets.Disconnect:
		err = pk.DisconnectDecode(body)
	}
	return pk, err
}

// Expect reads a packet, which must be of the given type.
func (c *Client) Expect(packetType byte) (packets.Packet, error) {
	pk, err := c.Next()
	if err == nil && pk.FixedHeader.Type != packetType {
		err = fmt.Errorf("got %s, want %s", packets.PacketNames[pk.FixedHeader.Type], packets.PacketNames[packetType])
	}
	return pk, err
}

// Ask sends a packet and expects the given answer.
func (c *Client) Ask(pk packets.Packet, answer byte) (packets.Packet, error) {
	if err := c.Send(pk); err != nil {
		return pk, err
	}
	return c.Expect(answer)
}

// Ping sends PINGREQ and reads PINGRESP.
func (c *Client) Ping() error {
	_, err := c.Ask(Bare(packets.Pingreq), packets.Pingresp)
	return err
}

// Subscribe subscribes to a filter. A refusal is an error.
func (c *Client) Subscribe(filter string, qos byte) error {
	ack, err := c.Ask(Subscription(filter, qos), packets.Suback)
	if err == nil && ack.ReasonCodes[0] > 2 {
		err = fmt.Errorf("subscription to %s refused with reason %#x", filter, ack.ReasonCodes[0])
	}
	return err
}

// Receive reads a PUBLISH, and acknowledges it if its QoS is 1.
func (c *Client) Receive() (packets.Packet, error) {
	pk, err := c.Expect(packets.Publish)
	if err == nil && pk.FixedHeader.Qos == 1 {
		err = c.Send(Ack(packets.Puback, pk.PacketID))
	}
	return pk, err
}

// Rest reads until the connection ends, and returns what came. It is an error
// if the connection is still open after a silence of d.
func (c *Client) Rest(d time.Duration) (rest []packets.Packet, err error) {
	for {
		pk, err := c.NextWithin(d)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			return rest, fmt.Errorf("the connection is still open: %w", err)
		} else if err != nil {
			return rest, nil
		}
		rest = append(rest, pk)
	}
}

// Bare returns a packet that is only a type, such as PINGREQ or DISCONNECT.
func Bare(packetType byte) packets.Packet {
	return packets.Packet{FixedHeader: packets.FixedHeader{Type: packetType}}
}

// Ack returns a PUBACK, PUBREC, PUBREL or PUBCOMP.
func Ack(packetType byte, id uint16) packets.Packet {
	pk := Bare(packetType)
	if pk.PacketID = id; packetType == packets.Pubrel {
		pk.FixedHeader.Qos = 1
	}
	return pk
}

// ownPacketID is far from the ids that mochi gives its own packets. Without the
// hook, it confuses equal ids.
const ownPacketID = 65000

// Message returns a PUBLISH.
func Message(topic, payload string, qos byte) packets.Packet {
	pk := Bare(packets.Publish)
	pk.TopicName, pk.Payload, pk.FixedHeader.Qos = topic, []byte(payload), qos
	if qos > 0 {
		pk.PacketID = ownPacketID
	}
	return pk
}

// Subscription returns a SUBSCRIBE.
func Subscription(filter string, qos byte) packets.Packet {
	return packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Subscribe, Qos: 1},
		PacketID:    ownPacketID,
		Filters:     packets.Subscriptions{{Filter: filter, Qos: qos}},
	}
}
