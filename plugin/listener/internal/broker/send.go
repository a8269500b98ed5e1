package broker

import (
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

const (
	// Messages leave their queue a batch at a time, and only when the socket has taken
	// the last. So an answer never waits behind more than one batch.
	batchBytes, batchMessages = 64 << 10, 512
	// batchesPerTurn lets other connections have theirs.
	batchesPerTurn = 8

	// maxUnsent bounds the answers to a client that asks and never reads.
	maxUnsent = 2 << 20
)

// send ends a turn: it writes what has been queued, and the messages that are due.
func (c *conn) send() {
	c.releaseAcks()
	if c.isBlocked() {
		c.flush()
	}
	for range batchesPerTurn {
		c.deliverDue()
		c.flush()
		if !c.canDeliver() {
			return
		}
	}
	c.Wake()
}

// catchUp sends the messages that are due before a request is answered, so that the
// answer overtakes none that the client could have taken.
func (c *conn) catchUp() {
	if c.canDeliver() {
		c.send()
	}
}

func (c *conn) canDeliver() bool {
	return c.handle.Pending() && c.phase == connected && !c.isBlocked() && !c.holdsSuback() && !c.ended() && !c.replaced.Load()
}

var batches = sync.Pool{New: func() any { return new([batchMessages]session.Delivery) }}

// deliverDue moves a batch of messages from the session's queue to the stream.
func (c *conn) deliverDue() {
	if !c.canDeliver() {
		return
	}
	batch := batches.Get().(*[batchMessages]session.Delivery)
	due, expired := c.broker.store.Next(&c.handle, batch[:0], batchBytes)
	c.broker.qosDropped(c.client, expired)
	watched := c.broker.watchesOutput()
	for i := range due {
		c.deliver(&due[i], watched)
	}
	clear(due)
	batches.Put(batch)
}

func (c *conn) deliver(d *session.Delivery, watched bool) {
	b := c.broker
	if d.Message == nil {
		c.queueAck(c.newAck(packets.Pubrel, d.PacketID, packets.CodeSuccess), 0)
		return
	}
	if d.Unchecked && !b.hooks.OnACLCheck(c.client, d.Message.Topic, false) {
		c.giveUp(d)
		return
	}
	if (d.Dup || d.Unchecked) && d.QoS > 0 && b.hooks.Provides(mqtt.OnQosPublish) {
		b.hooks.OnQosPublish(c.client, packetOf(d), d.Message.Created, 0)
	}
	var sent bool
	if watched {
		sent = c.publishWatched(d)
	} else {
		sent = c.queuePublish(new(d.Publish()))
	}
	if !sent {
		b.dropped(c.client, d, "messages are being dropped: they are larger than their subscriber accepts")
		c.giveUp(d)
	}
}

// queuePublish reports false if the packet is too large for the client [MQTT-3.1.2-25].
func (c *conn) queuePublish(p *wire.Publish) bool {
	size := p.Size(c.version)
	if size > int(c.maxSize) {
		return false
	}
	c.stream.Queue(func(b []byte) []byte { return p.AppendHeader(b, c.version) }, p.Payload)
	c.broker.countSent(packets.Publish, size)
	return true
}

func (c *conn) publishWatched(d *session.Delivery) bool {
	pk := packetOf(d)
	c.showOutgoing(&pk)
	if !c.queuePublish(new(wire.PublishOf(&pk))) {
		return false
	}
	if hooks := c.broker.hooks; hooks.Provides(mqtt.OnPacketSent) {
		hooks.OnPacketSent(c.client, pk, wire.Encode(&pk, int(c.maxSize)))
	}
	return true
}

// giveUp ends a delivery as if the client had acknowledged it.
func (c *conn) giveUp(d *session.Delivery) {
	if d.QoS > 0 {
		c.broker.store.Finish(&c.handle, d.PacketID, session.AwaitsPuback|session.AwaitsPubrec)
		c.broker.qosDropped(c.client, []uint16{d.PacketID})
	}
}

// watchesOutput reports whether a hook wants to see outgoing packets, which then
// have to be built as mochi's large struct.
func (b *Broker) watchesOutput() bool {
	return b.hooks.Provides(mqtt.OnPacketEncode, mqtt.OnPacketSent)
}

// showOutgoing lets hooks change a packet that is about to be encoded.
func (c *conn) showOutgoing(pk *packets.Packet) {
	b, cl := c.broker, c.client
	asked, kind := &cl.Properties.Props, pk.FixedHeader.Type
	pk.ProtocolVersion = c.version
	pk.Mods = packets.Mods{
		MaxSize: asked.MaximumPacketSize,
		DisallowProblemInfo: asked.RequestProblemInfoFlag && asked.RequestProblemInfo == 0 && // [MQTT-3.1.2-29]
			kind != packets.Publish && kind != packets.Connack && kind != packets.Disconnect,
		AllowResponseInfo: kind != packets.Connack || asked.RequestResponseInfo == 1 || b.caps.Compatibilities.AlwaysReturnResponseInfo,
	}
	if b.hooks.Provides(mqtt.OnPacketEncode) {
		*pk = b.hooks.OnPacketEncode(cl, *pk)
	}
}

// encode returns the bytes of a packet that is about to be queued, as the hooks
// leave it, or nil if it is larger than the client accepts.
func (c *conn) encode(pk *packets.Packet) []byte {
	b := c.broker
	c.showOutgoing(pk)
	encoded := wire.Encode(pk, int(c.maxSize))
	if encoded == nil {
		return nil
	}
	b.countSent(pk.FixedHeader.Type, len(encoded))
	if b.hooks.Provides(mqtt.OnPacketSent) {
		b.hooks.OnPacketSent(c.client, *pk, encoded)
	}
	return encoded
}

func (b *Broker) countSent(kind byte, size int) {
	info := b.server.Info
	atomic.AddInt64(&info.PacketsSent, 1)
	atomic.AddInt64(&info.BytesSent, int64(size))
	if kind == packets.Publish {
		atomic.AddInt64(&info.MessagesSent, 1)
	}
}

// A blockage is a time in which the client has not taken all that it was sent.
type blockage struct {
	watch   *keepalive.Entry[deadline]
	timeout time.Duration
	movedAt atomic.Int64 // on the broker's clock
}

func (c *conn) isBlocked() bool { return c.rare != nil && c.rare.blocked != nil }

// flush writes what the socket takes, and times the wait for the rest.
func (c *conn) flush() {
	backlog := c.stream.Flush()
	if !backlog.Blocked {
		c.unblock()
		return
	}
	if backlog.Bytes > maxUnsent {
		c.fail(errSlowConsumer)
	}
	timeout, blocked := time.Duration(c.writeTimeout.Load()), c.extras().blocked
	if blocked == nil {
		blocked = &blockage{timeout: timeout}
		blocked.movedAt.Store(int64(c.broker.now()))
		blocked.watch = c.broker.wheel.Watch(deadline{c, blocked}, timeout)
		c.rare.blocked = blocked
	}
	if backlog.Moved {
		blocked.movedAt.Store(int64(c.broker.now()))
	}
	if blocked.timeout != timeout {
		blocked.timeout = timeout
		blocked.watch.SetTimeout(timeout)
	}
}

func (c *conn) unblock() {
	if c.isBlocked() {
		c.rare.blocked.watch.Stop()
		c.rare.blocked = nil
	}
}

// stuckFor returns how much of the write timeout the client has used up.
func (c *conn) stuckFor(blocked *blockage) time.Duration {
	kernel := socket.Under(c.stream.Socket)
	stuck := kernel.OutboundSilence(c.broker.now() - time.Duration(blocked.movedAt.Load()))
	return link.StuckFor(stuck, c.silence(), time.Duration(c.writeTimeout.Load()))
}
