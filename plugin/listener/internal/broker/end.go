package broker

import (
	"errors"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// Whatever ends a connection only records the cause. The rest happens in the
// connection's own turn, once, so no packet is cut short and no will is lost.

// errDisconnected is the cause after the client's own DISCONNECT.
var errDisconnected = errors.New("the client has sent DISCONNECT")

func (c *conn) ended() bool { return c.cause.Load() != nil }

// fail ends the connection from within its turn. It reports whether this was the
// first cause.
func (c *conn) fail(cause error) bool { return !c.ended() && c.cause.CompareAndSwap(nil, new(cause)) }

// end ends the connection from anywhere. It does not block.
func (c *conn) end(cause error) {
	if !c.fail(cause) {
		return
	}
	if c.turns.Load() > 0 { // which may be held up in some hook
		time.AfterFunc(transport.Linger, c.hangUp)
	}
	c.Wake()
}

// hangUp closes the socket without a turn, and so without telling hooks.
func (c *conn) hangUp() {
	if c.handshaking.Load() {
		return // its turns are short, and do this
	}
	if pk := c.goodbye(); pk != nil {
		c.stream.Seal(wire.Encode(pk, int(c.maxSize)))
	}
	c.stream.Close()
}

// goodbye returns the DISCONNECT that tells the client of the cause, if it can be told.
func (c *conn) goodbye() *packets.Packet {
	code, ok := errors.AsType[packets.Code](*c.cause.Load())
	if !ok || !c.tellable() || code.Code < packets.ErrUnspecifiedError.Code {
		return nil
	}
	pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ProtocolVersion: wire.V5, ReasonCode: code.Code}
	pk.Properties.ReasonString = code.Reason
	return pk
}

// tellable reports whether the server may send DISCONNECT [MQTT-3.14.0-1].
func (c *conn) tellable() bool { return c.accepted.Load() && c.version == wire.V5 }

func (c *conn) ifTellable(disconnect []byte) []byte {
	if !c.tellable() {
		return nil
	}
	return disconnect
}

func (c *conn) disconnect(pk *packets.Packet) error {
	props := &c.client.Properties
	if pk.Properties.SessionExpiryIntervalFlag {
		if pk.Properties.SessionExpiryInterval > 0 && props.Props.SessionExpiryInterval == 0 {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		props.Props.SessionExpiryInterval, props.Props.SessionExpiryIntervalFlag = pk.Properties.SessionExpiryInterval, true
	}
	if pk.ReasonCode == packets.CodeDisconnect.Code { // [MQTT-3.14.4-3]
		atomic.StoreUint32(&props.Will.Flag, 0)
	}
	c.fail(errDisconnected)
	return nil
}

// finish follows up the cause. Each step goes ahead even if a hook panics in another.
func (c *conn) finish() {
	b, was := c.broker, c.phase
	if was == awaitingConnect {
		c.noteRefusal(*c.cause.Load())
	}
	c.phase, c.unread = closing, nil
	if c.waiting != nil {
		c.waiting.Remove()
	}
	c.stopWatching()
	if pk := c.goodbye(); pk != nil {
		b.guard(c.id, func() { c.stream.Seal(c.encode(pk)) })
	}
	c.stream.Close()
	if c.client == nil {
		return
	}
	cause := c.stopClient()
	if was == awaitingConnect {
		return
	}

	var will *session.Will
	if was == connected {
		will = c.will()
	}
	out, held := b.store.Leave(&c.handle, c.sessionExpiry(), will)
	b.reportWill(out, c.client)
	b.guard(c.id, func() { b.hooks.OnDisconnect(c.client, cause, out.Ended) })
	b.reportLosses(out, c.client)
	if held && !out.Ended {
		b.listAsAway(c.client)
	}
	atomic.AddInt64(&b.server.Info.ClientsConnected, -1)
	b.gate.release(c)
}

// stopClient tells mochi's client of the end, and returns the cause for OnDisconnect.
func (c *conn) stopClient() error {
	cause, cl := *c.cause.Load(), c.client
	switch {
	case errors.Is(cause, errDisconnected):
		cl.Stop(packets.CodeDisconnect)
		return nil
	case errors.Is(cause, errStopped):
		cl.Stop(nil) // returns once the caller that stopped it has stored its cause
		return cl.StopCause()
	}
	cl.Stop(cause)
	return cause
}

func (c *conn) stopWatching() {
	if c.rare == nil {
		return
	}
	if c.rare.keepalive != nil {
		c.rare.keepalive.Stop()
	}
	c.unblock()
	c.stopWaiting(&c.rare.pause)
}

// observer tells hooks what time has done to the session store.
type observer struct{ *Broker }

func (o observer) SessionChanged(out session.Outcome) { o.report(out) }

func (o observer) RetainedExpired(topic string) {
	o.mochi.forgetRetained(topic)
	o.guard("", func() { o.hooks.OnRetainedExpired(topic) })
}

// report publishes an outcome's will, and tells the hooks of the rest. It is for a
// session whose client is away.
func (b *Broker) report(out session.Outcome) {
	if out.Will != nil || len(out.Dropped) > 0 || out.Ended {
		cl := b.standIn(out.Owner)
		b.reportWill(out, cl)
		b.reportLosses(out, cl)
	}
}

func (b *Broker) reportWill(out session.Outcome, cl *mqtt.Client) {
	if out.Will != nil {
		b.guard(cl.ID, func() { b.publishWill(cl, out.Will) })
		b.store.Published(out)
	}
}

func (b *Broker) reportLosses(out session.Outcome, cl *mqtt.Client) {
	if out.Overflow > 0 {
		b.countDropped(out.Overflow, queueIsFull)
	}
	b.guard(cl.ID, func() {
		b.qosDropped(cl, out.Dropped)
		if out.Ended {
			b.unsubscribed(cl, out.Filters)
		}
		if out.Expired {
			b.hooks.OnClientExpired(cl)
		}
	})
	if out.Ended {
		b.delist(cl)
	}
}

func (b *Broker) qosDropped(cl *mqtt.Client, ids []uint16) {
	for _, id := range ids {
		b.hooks.OnQosDropped(cl, packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Publish}, PacketID: id})
	}
}

func (b *Broker) unsubscribed(cl *mqtt.Client, filters []string) {
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsubscribe}}
	for _, filter := range filters {
		pk.Filters = append(pk.Filters, packets.Subscription{Filter: filter})
		cl.State.Subscriptions.Delete(filter)
	}
	for h := range b.others(mqtt.OnUnsubscribed) {
		h.OnUnsubscribed(cl, pk)
	}
}
