package broker

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// receive reads once, and handles the packets that are then whole. It reports
// whether there is more to read.
func (c *conn) receive() (more bool) {
	c.handling.Store(true)
	if c.paused() {
		c.handleAll(nil)
		if !c.paused() { // the time that it was not read is not held against it
			c.heardAt.Store(int64(c.broker.now()))
		}
	}
	if c.paused() && len(c.unread) >= maxReadAhead {
		return false // and it is not the client that is being waited for
	}
	more, alive, err := c.read()
	if alive {
		c.heardAt.Store(int64(c.broker.now()))
	}
	if err != nil {
		c.drain()
		if c.client == nil {
			c.handshakeFailed(err)
		}
		c.fail(err)
	}
	c.handling.Store(false)
	return more
}

type smallBuffer [2 << 10]byte

var smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}

func (c *conn) read() (more, alive bool, err error) {
	// A hook may block thousands of connections at once, so the usual small read
	// gives the large buffer back first.
	large := transport.Buffers.Get().(*transport.Buffer)
	n, more, alive, err := c.stream.Read(large[:])
	if n <= len(smallBuffer{}) {
		small := smallBuffers.Get().(*smallBuffer)
		copy(small[:], large[:n])
		transport.Buffers.Put(large)
		c.handleAll(small[:n])
		smallBuffers.Put(small)
	} else {
		c.handleAll(large[:n])
		transport.Buffers.Put(large)
	}
	return more, alive, err
}

// handleAll handles the whole packets in what was left unread and fresh, and keeps
// the rest. Memory grows only with what has arrived.
func (c *conn) handleAll(fresh []byte) {
	if len(c.unread) == 0 {
		c.unread = append([]byte(nil), fresh[c.handleWhole(fresh):]...)
	} else {
		c.keep(fresh)
		c.consume(c.handleWhole(c.unread))
	}
	if c.paused() {
		c.handleOvertaking()
	}
}

func (c *conn) keep(fresh []byte) {
	if size, _ := wire.Size(c.unread); len(c.unread)+len(fresh) > cap(c.unread) {
		c.unread = slices.Grow(c.unread, max(len(fresh), min(len(c.unread), size-len(c.unread))))
	}
	c.unread = append(c.unread, fresh...)
}

func (c *conn) consume(n int) {
	c.unread = c.unread[n:]
	switch {
	case len(c.unread) == 0:
		c.unread = nil
	case n > len(c.unread): // or a large packet would stay in memory
		c.unread = bytes.Clone(c.unread)
	}
	if c.rare != nil {
		c.rare.pause.searched = max(c.rare.pause.searched-n, 0)
	}
}

// handleWhole returns how many bytes of b it has handled.
func (c *conn) handleWhole(b []byte) (handled int) {
	for handled < len(b) && !c.ended() {
		rest := b[handled:]
		size, err := wire.Size(rest)
		switch {
		case c.client == nil:
			size, err = c.greet(rest, size, err)
		case err != nil:
		case size > c.broker.limits.PacketSize: // [MQTT-3.2.2-15]
			err = packets.ErrPacketTooLarge
		case size == 0 || size > len(rest) || rest[0]>>4 == packets.Publish && c.mustWait():
			size = 0
		default:
			err = c.handlePacket(rest[:size])
		}
		if err != nil {
			c.reject(err)
		}
		if size == 0 || err != nil {
			break
		}
		handled += size
	}
	return handled
}

// reject ends the connection over a packet.
func (c *conn) reject(why error) {
	first := c.fail(why)
	if first && c.phase == connected && !errors.Is(why, packets.ErrRejectPacket) {
		c.broker.warn("ending a client over a bad packet", "client", c.id, "remote", c.client.Net.Remote, "error", why)
	}
}

func (c *conn) handlePacket(b []byte) error {
	in := inbound{borrowed: true}
	if err := wire.Decode(&in.Packet, b, c.version); err != nil {
		return err
	}
	if err := c.noteRead(&in, len(b)); err != nil {
		return err
	}
	err := c.dispatch(&in)
	if hooks := c.broker.hooks; hooks.Provides(mqtt.OnPacketProcessed) {
		hooks.OnPacketProcessed(c.client, *in.own(), err)
	}
	runLater(&c.after)
	return err
}

// noteRead counts a packet, and shows it to the hooks, which may change or reject it.
func (c *conn) noteRead(in *inbound, size int) error {
	info := c.broker.server.Info
	atomic.AddInt64(&info.PacketsReceived, 1)
	atomic.AddInt64(&info.BytesReceived, int64(size))
	if in.FixedHeader.Type == packets.Publish {
		atomic.AddInt64(&info.MessagesReceived, 1)
	}
	return c.broker.onPacketRead(c.client, in)
}

func (c *conn) dispatch(in *inbound) error {
	switch pk := &in.Packet; pk.FixedHeader.Type {
	case packets.Publish:
		return c.publish(in)
	case packets.Puback, packets.Pubrec, packets.Pubcomp:
		c.acknowledged(pk)
	case packets.Pubrel:
		c.pubrel(pk)
	case packets.Pingreq:
		c.catchUp()
		c.pingresp()
	case packets.Subscribe:
		c.catchUp()
		return c.subscribe(pk)
	case packets.Unsubscribe:
		c.catchUp()
		c.unsubscribe(pk)
	case packets.Disconnect:
		return c.disconnect(pk)
	case packets.Auth:
		return c.auth(pk)
	default: // a hook has made it so
		return packets.ErrProtocolViolation
	}
	return nil
}

func (c *conn) auth(pk *packets.Packet) error {
	method := c.client.Properties.Props.AuthenticationMethod
	if method == "" || pk.Properties.AuthenticationMethod != method { // [MQTT-4.12.0-7] [MQTT-4.12.1-1]
		return wire.Violation("AUTH does not name the Authentication Method of CONNECT")
	}
	_, err := c.broker.hooks.OnAuthPacket(c.client, *pk)
	return err
}

// lastWordsFor bounds the reading of a connection that is being replaced, and goes
// on sending.
const lastWordsFor = time.Second

// readLastWords ends a connection for another with its id. A device that reconnects
// at once may have published, and even sent DISCONNECT, only just now.
func (c *conn) readLastWords() {
	c.drain()
	for start, more := time.Now(), true; more && !c.ended() && time.Since(start) < lastWordsFor; {
		c.stream.Socket.Refresh()
		more = c.receive() || c.stream.Socket.Arrived()
	}
	c.fail(packets.ErrSessionTakenOver) // [MQTT-3.1.4-3]
}
