package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// maxConnectSize bounds what a stranger can make the broker hold. It fits the
	// largest will, and as much again for credentials.
	maxConnectSize = 128 << 10
	// refusalTimeout bounds the time spent on one that is larger.
	refusalTimeout = 500 * time.Millisecond
	// maxAliases bounds a client's topic aliases, each of which can take 64 KiB.
	maxAliases = 1024
	// handoverTimeout bounds the wait for an older connection whose hook hangs. Its
	// will is then not sent.
	handoverTimeout = 5 * time.Second
)

var errNotMQTT = errors.New("the first packet is not an MQTT CONNECT")

// greet handles the first packet, whose size and error are wire.Size's. It returns
// the size, or 0 if more has to come.
func (c *conn) greet(b []byte, size int, err error) (int, error) {
	limit := min(c.broker.limits.PacketSize, maxConnectSize)
	switch {
	case c.rare != nil && c.rare.excess > 0:
		return c.skip(len(b)), nil
	case proxy.StartsHeader(b):
		c.handshakeFailed(proxy.ErrUnlisted)
		return 0, proxy.ErrUnlisted
	case err != nil, b[0]>>4 != packets.Connect: // [MQTT-3.1.0-1]
		c.handshakeFailed(errNotMQTT)
		return 0, errNotMQTT
	case size > limit:
		return c.refuseSize(b, size, limit), nil
	case size == 0 || size > len(b):
		return 0, nil
	case !c.waiting.Remove():
		return 0, errHandshakeTimeout
	}
	c.waiting = nil
	return size, c.connect(b[:size])
}

// refuseSize answers a CONNECT that is too large, once its version has come. Only
// MQTT 5 has a code for it. It returns how much of b is dealt with.
func (c *conn) refuseSize(b []byte, size, limit int) int {
	if !c.extras().refused {
		c.rare.refused = true
		why := fmt.Errorf("CONNECT has %d bytes, and the limit is %d", size, limit)
		c.handshakeFailed(why)
		c.record(storage.Refusal{Tally: storage.Tally{ClientID: clientIDIn(b)}, Reason: storage.RefusedLimit, Detail: why.Error()})
		time.AfterFunc(refusalTimeout, func() { c.end(packets.ErrPacketTooLarge) })
	}
	const upToVersion = 1 + 4 + len("..MQIsdp") + 1
	var pk packets.Packet
	_, _ = wire.DecodeConnect(&pk, b[:min(len(b), upToVersion)])
	switch {
	case pk.ProtocolVersion == wire.V5:
		c.stream.Seal([]byte{packets.Connack << 4, 3, 0, packets.ErrPacketTooLarge.Code, 0})
		c.rare.excess = size
		return c.skip(len(b))
	case pk.ProtocolVersion != 0 || len(b) >= upToVersion:
		c.fail(packets.ErrPacketTooLarge)
	}
	return 0
}

// clientIDIn returns the client id in the start of a CONNECT, or "" if it has not come.
func clientIDIn(start []byte) string {
	var pk packets.Packet
	_, _ = wire.DecodeConnect(&pk, start)
	return pk.Connect.ClientIdentifier
}

// skip discards a part of a CONNECT that has been refused. Closing before all of it
// has come would send a reset, and the client would not read the answer.
func (c *conn) skip(n int) int {
	c.rare.excess -= n
	if c.rare.excess <= 0 {
		c.fail(packets.ErrPacketTooLarge)
	}
	return n
}

func (c *conn) connect(packet []byte) error {
	var in inbound
	pk := &in.Packet
	bridge, err := wire.DecodeConnect(pk, packet)
	c.bridge, c.version, c.maxSize = bridge, pk.ProtocolVersion, cmp.Or(pk.Properties.MaximumPacketSize, math.MaxInt32)
	if c.version == 0 {
		c.handshakeFailed(err)
		return err
	}
	c.client = c.newClient()
	if err == nil {
		err = c.noteRead(&in, len(packet))
	} else {
		pk.Connect.Username = nil // if the fields are out of place, it may be the password
	}
	c.client.ParseConnect(c.entrance.Name, *pk)
	c.client.State.TopicAliases = noAliases
	if err == nil {
		err = c.check(pk)
	}
	if err != nil {
		c.broker.warnOfRefusal(c.client, err)
		return c.refuse(err)
	}
	if err := c.authenticate(pk); err != nil {
		return err
	}
	c.establish(pk)
	return nil
}

// noAliases is shared by every client until it defines one. None is ever sent any.
var noAliases = mqtt.NewTopicAliases(0)

func (c *conn) newClient() *mqtt.Client {
	cl := c.broker.factory.NewClient(nil, c.entrance.Name, "", false)
	cl.Net.Conn, cl.Net.Remote = c, c.RemoteAddr().String()
	// Hooks that authenticate look for a certificate here.
	if secure := c.stream.TLS(); secure != nil && !c.entrance.Layers.WebSocket {
		cl.Net.Conn = secure
	}
	return cl
}

// check holds a CONNECT against the server's capabilities and limits.
func (c *conn) check(pk *packets.Packet) error {
	b, hello := c.broker, &pk.Connect
	switch id := hello.ClientIdentifier; {
	case c.version < b.caps.MinimumProtocolVersion:
		return packets.ErrUnsupportedProtocolVersion
	case len(id) > b.limits.ClientIDLength:
		return because(packets.ErrClientIdentifierNotValid, "the client id is too long")
	case id == mqtt.InlineClientId: // it would replace the server's own client
		return because(packets.ErrClientIdentifierNotValid, "the client id is reserved")
	case id == "" && (c.version == wire.V31 || c.version == wire.V311 && !hello.Clean): // 3.1.1's [MQTT-3.1.3-8]
		return because(packets.ErrClientIdentifierNotValid, "the client id is empty")
	case pk.Properties.AuthenticationMethod != "" && !b.hooks.Provides(mqtt.OnAuthPacket): // [MQTT-4.12.0-1]
		return packets.ErrBadAuthenticationMethod
	case c.version == wire.V5 && hello.WillQos > b.caps.MaximumQos: // [MQTT-3.2.2-12]
		return packets.ErrQosNotSupported
	case c.version == wire.V5 && hello.WillRetain && b.caps.RetainAvailable == 0: // [MQTT-3.2.2-13]
		return packets.ErrRetainNotSupported
	case topic.Levels(hello.WillTopic) > b.limits.TopicLevels:
		return errTooDeep
	case !b.gate.hasRoom(c.client.ID):
		return errNoPlace
	case c.sessionExpiry() > 0 && !b.store.Admits(c.client.ID):
		return because(packets.ErrQuotaExceeded, "the limit of sessions has been reached")
	}
	return nil
}

var (
	errTooDeep = because(packets.ErrTopicNameInvalid, "a topic has too many levels")
	errNoPlace = because(packets.ErrServerBusy, "the connection limit has been reached")
)

func because(code packets.Code, reason string) packets.Code {
	return packets.Code{Code: code.Code, Reason: reason}
}

func (b *Broker) warnOfRefusal(cl *mqtt.Client, why error) {
	if code, ok := errors.AsType[packets.Code](why); ok && code != packets.ErrRejectPacket {
		b.warn("refusing a client: "+code.Reason, "listener", cl.Net.Listener, "remote", cl.Net.Remote, "client", fmt.Sprintf("%.100s", cl.ID))
	}
}

// olderCodes are the refusals that MQTT 3 has a code for. For the rest it has the
// connection closed without one [MQTT-3.2.2-6].
var olderCodes = map[byte]packets.Code{
	packets.ErrUnsupportedProtocolVersion.Code: packets.Err3UnsupportedProtocolVersion,
	packets.ErrClientIdentifierNotValid.Code:   packets.Err3ClientIdentifierNotValid,
	packets.ErrServerBusy.Code:                 packets.Err3ServerUnavailable,
	packets.ErrQuotaExceeded.Code:              packets.Err3ServerUnavailable,
	packets.ErrBadUsernameOrPassword.Code:      packets.Err3NotAuthorized,
}

// refuse tells the client why, if its version of MQTT can, and returns why.
func (c *conn) refuse(why error) error {
	code, ok := errors.AsType[packets.Code](why)
	if c.version < wire.V5 {
		code, ok = olderCodes[code.Code]
	}
	if ok && !errors.Is(why, packets.ErrRejectPacket) {
		ack := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, ReasonCode: code.Code}
		ack.Properties.ReasonString = code.Reason
		c.stream.Seal(c.encode(&ack))
	}
	return why
}

func (c *conn) authenticate(pk *packets.Packet) error {
	b, cl := c.broker, c.client
	c.SetProbing(pk.Connect.Keepalive == 0) // nothing else would find it dead
	if err := b.hooks.OnConnect(cl, *pk); err != nil {
		return err // the hook has sent CONNACK, if it wants one
	}
	allowed := b.hooks.OnConnectAuthenticate(cl, *pk)
	switch {
	case !allowed:
		return c.refuse(packets.ErrBadUsernameOrPassword)
	case cl.Closed() || c.ended():
		return errStopped
	case !b.gate.admit(c):
		b.warnOfRefusal(cl, errNoPlace)
		return c.refuse(errNoPlace)
	}
	return nil
}

// establish takes an admitted client to its session and its CONNACK.
func (c *conn) establish(pk *packets.Packet) {
	b, cl := c.broker, c.client
	c.phase = establishing
	raise(&b.server.Info.ClientsMaximum, atomic.AddInt64(&b.server.Info.ClientsConnected, 1))
	c.adoptWrapper()
	c.keepWillExtras(&pk.Connect.WillProperties)
	c.SetWriteTimeout(b.limits.WriteTimeout)
	deadline := time.Now().Add(handoverTimeout) // a hook may do a part of the waiting
	for h := range b.others(mqtt.OnSessionEstablish) {
		h.OnSessionEstablish(cl, *pk)
	}
	if c.ended() || cl.Closed() {
		c.fail(errStopped)
		return
	}

	for _, older := range b.gate.takeTurn(c) {
		older.MakeWay(deadline)
	}
	b.takeFromMochi(c.id)
	present := c.openSession(deadline)
	b.server.Clients.Add(cl)
	if !c.connack(present) {
		c.fail(packets.ErrPacketTooLarge)
		return
	}
	c.phase = connected
	c.enforceKeepalive()
	b.hooks.OnSessionEstablished(cl, *pk)
}

// adoptWrapper puts the connection in the client, where its TLS layer stood in.
func (c *conn) adoptWrapper() {
	if secure := c.stream.TLS(); secure != nil && c.client.Net.Conn == secure {
		c.client.Net.Conn = c
	}
}

func raise(highest *int64, to int64) {
	for old := atomic.LoadInt64(highest); old < to && !atomic.CompareAndSwapInt64(highest, old, to); {
		old = atomic.LoadInt64(highest)
	}
}

// sessionExpiry returns for how many seconds the session outlasts the connection.
func (c *conn) sessionExpiry() uint32 { return c.broker.sessionExpiry(c.client) }

func (b *Broker) sessionExpiry(cl *mqtt.Client) uint32 {
	switch p := &cl.Properties; {
	case p.ProtocolVersion == wire.V5:
		return min(p.Props.SessionExpiryInterval, b.maxSessionExpiry())
	case p.Clean:
		return 0
	}
	return b.maxSessionExpiry()
}

func (b *Broker) ownerOf(cl *mqtt.Client) *session.Owner {
	return &session.Owner{
		ID: cl.ID, Username: string(cl.Properties.Username), Remote: cl.Net.Remote, Listener: cl.Net.Listener,
		Expiry: b.sessionExpiry(cl), Version: cl.Properties.ProtocolVersion, Clean: cl.Properties.Clean,
	}
}

func (c *conn) openSession(deadline time.Time) (present bool) {
	b, cl := c.broker, c.client
	c.handle.Peer = c
	c.handle.Window = int(cmp.Or(cl.Properties.Props.ReceiveMaximum, b.caps.MaximumInflight))
	opening := session.Opening{Owner: b.ownerOf(cl), Deadline: deadline}
	opening.Owner.ID = c.id
	if b.durable.Load() {
		opening.Will = c.will()
	}
	if c.rare != nil {
		opening.MayRead = c.rare.mayRead
	}
	present, old := b.store.Open(&c.handle, opening)
	b.report(old)
	if present {
		for _, o := range b.store.Subscriptions(&c.handle) {
			cl.State.Subscriptions.Add(o.Filter, mochiSubscription(o))
		}
	}
	return present
}

// connack accepts the client, and announces every limit that MQTT 5 has a property
// for. It reports false if that is more than the client can take.
func (c *conn) connack(present bool) bool {
	b, cl := c.broker, c.client
	ack := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, SessionPresent: present && c.version > wire.V31}
	asked, caps := &cl.Properties.Props, b.caps
	ack.Properties = packets.Properties{
		ReceiveMaximum: caps.ReceiveMaximum, MaximumPacketSize: uint32(b.limits.PacketSize), TopicAliasMaximum: b.aliasLimit(),
		MaximumQos: caps.MaximumQos, MaximumQosFlag: caps.MaximumQos < 2, // [MQTT-3.2.2-9]
		RetainAvailableFlag:      caps.RetainAvailable == 0,
		WildcardSubAvailableFlag: caps.WildcardSubAvailable == 0,
		SubIDAvailableFlag:       caps.SubIDAvailable == 0,
		SharedSubAvailableFlag:   caps.SharedSubAvailable == 0,
		ServerKeepAlive:          cl.State.Keepalive, ServerKeepAliveFlag: cl.State.ServerKeepalive,
		AssignedClientID:     asked.AssignedClientID,     // [MQTT-3.2.2-16]
		AuthenticationMethod: asked.AuthenticationMethod, // [MQTT-4.12.0-5]
	}
	if granted := c.sessionExpiry(); granted < asked.SessionExpiryInterval {
		ack.Properties.SessionExpiryInterval, ack.Properties.SessionExpiryIntervalFlag = granted, true
		asked.SessionExpiryInterval = granted
	}
	encoded := c.encode(&ack)
	if encoded == nil {
		return false
	}
	c.stream.Queue(transport.Bytes(encoded), nil)
	c.accepted.Store(true)
	c.flush() // before any hook takes its time
	return true
}

func (b *Broker) aliasLimit() uint16 { return min(b.caps.TopicAliasMaximum, maxAliases) }

// enforceKeepalive holds the client to its keepalive, unless a hook does.
func (c *conn) enforceKeepalive() {
	if keepalive := time.Duration(c.client.State.Keepalive) * time.Second; c.owner == nil && keepalive > 0 {
		c.extras().keepalive = c.broker.wheel.Watch(deadline{conn: c}, keepalive*3/2)
	}
}
