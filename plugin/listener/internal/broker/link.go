package broker

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// This file is a connection as hooks see it, in Client.Net.Conn: a net.Conn for
// mochi's methods, and a link.Native for keepwatch's hooks.

var (
	_ net.Conn    = (*conn)(nil)
	_ link.Native = (*conn)(nil)

	errSlowConsumer = link.ErrSlowConsumer
	errStopped      = errors.New("the client was stopped")
)

// maxWrittenByHooks is maxUnsent for large packets, which that does not count.
const maxWrittenByHooks = 256 << 20

// Write takes whole packets, as Client.WritePacket gives them, and never blocks.
func (c *conn) Write(p []byte) (int, error) {
	if c.ended() {
		return 0, net.ErrClosed
	}
	if len(p) == 0 || p[0]>>4 != packets.Disconnect {
		c.stream.Queue(transport.Bytes(nil), bytes.Clone(p))
	} else {
		c.stream.Seal(c.ifTellable(p))
		// Client.Stop nearly always follows, and knows the cause.
		time.AfterFunc(transport.Linger, func() { c.end(errStopped) }) // [MQTT-3.14.4-2]
	}
	backlog := c.stream.Flush()
	switch {
	case backlog.Bytes+backlog.Shared > maxWrittenByHooks:
		c.end(errSlowConsumer)
	case backlog.Blocked:
		c.Wake() // to start the write timeout
	}
	return len(p), nil
}

// Close is called by Client.Stop.
func (c *conn) Close() error {
	c.end(errStopped)
	return nil
}

func (*conn) Read([]byte) (int, error)         { return 0, errors.ErrUnsupported }
func (*conn) SetDeadline(time.Time) error      { return nil }
func (*conn) SetReadDeadline(time.Time) error  { return nil }
func (*conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr            { return c.stream.Socket.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr           { return c.stream.Socket.RemoteAddr() }
func (c *conn) Claim(owner any)                { c.owner = owner }
func (c *conn) Owner() any                     { return c.owner }
func (c *conn) End(code packets.Code)          { c.end(code) }
func (c *conn) Restrict(may func(string) bool) { c.extras().mayRead = may }

func (c *conn) SetWriteTimeout(d time.Duration) {
	old := c.writeTimeout.Swap(int64(d))
	if old != int64(d) && c.accepted.Load() {
		c.Wake() // in case it is running
	}
}

func (c *conn) SetProbing(on bool) {
	was := c.probing.Swap(on)
	if was != on {
		c.stream.Socket.SetProbing(on)
	}
}

func (c *conn) NetConn() net.Conn {
	if secure := c.stream.TLS(); secure != nil {
		return secure
	}
	if inner := c.stream.Socket.NetConn(); inner != nil {
		return inner
	}
	return c.stream.Socket
}

func (c *conn) AfterPacket(f func()) {
	for {
		old := c.after.Load()
		if c.after.CompareAndSwap(old, &later{f, old}) {
			break
		}
	}
	c.Wake() // in case the packet was injected, and this is not the connection's turn
}

// A later is what AfterPacket was given, and what it was given before.
type later struct {
	f       func()
	earlier *later
}

func (l *later) run() {
	if l != nil {
		l.earlier.run()
		l.f()
	}
}

func runLater(list *atomic.Pointer[later]) {
	if list.Load() != nil {
		list.Swap(nil).run()
	}
}

func (c *conn) Silence(sinceLastPacket time.Duration) time.Duration {
	// The time that the last packet took to handle is not worth another turn of the wheel.
	const negligible = 2 * time.Millisecond
	if actual := c.silence(); actual < sinceLastPacket-negligible {
		return actual
	}
	return sinceLastPacket
}

func (c *conn) SinceData() time.Duration {
	kernel := socket.Under(c.stream.Socket)
	return kernel.SinceData()
}

func (c *conn) MakeWay(deadline time.Time) {
	c.replaced.Store(true)
	go c.Run() // not through the poller, which may be the one that waits here
	if !c.broker.gate.awaitRelease(c, time.Until(deadline)/2) {
		c.end(packets.ErrSessionTakenOver)
		c.broker.gate.awaitRelease(c, time.Until(deadline))
	}
}

func (c *conn) Deliver(pk packets.Packet) {
	store, m := c.broker.store, c.broker.message(&pk)
	m.QoS = 0
	for room := make(signal, 1); store.WaitForOwn(&c.handle, room); {
		<-room
	}
	t, ok := store.Direct(&c.handle, m)
	if !ok {
		return
	}
	t.Identifiers = wire.Identifiers(&pk.Properties)
	c.broker.enqueue([]session.Target{t}, nil, 0)
}

// A signal is how a goroutine waits for the session store.
type signal chan struct{}

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}
