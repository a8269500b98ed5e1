package stock

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// An Owner holds a connection's lease. It is told what mochi tells no hook.
type Owner interface {
	// Closed gives the cause of an end for which there will be no OnDisconnect.
	Closed(cause error)
	// Leave says that every hook has seen the end.
	Leave()
	// ShutDownQueue says that the server is closing. mochi does not know of the
	// connections that wait behind this one, and would wait for them in vain.
	ShutDownQueue()
}

// A Conn stands in for a client's connection. mochi keeps reading from the original,
// but its deadlines, writes and Close come here.
type Conn struct {
	// What every packet touches comes first, so that it takes few cache lines.
	net.Conn
	adapter *Adapter
	claim   Owner // valid once claimed is set
	claimed atomic.Bool
	verdict atomic.Pointer[verdict] // nil until the cause of its end is known
	reader  reader
	out     outbox

	client *mqtt.Client
	socket socket.Socket
	end    ending
	wills  willQuota                   // for the wills that it subscribes to
	will   atomic.Pointer[delayedWill] // its own, while that waits in mochi
}

// reader is what is known of the goroutine that reads the connection.
type reader struct {
	established atomic.Bool  // mochi will call OnDisconnect
	busy        atomic.Bool  // it is not waiting for the client, but working
	opened      time.Time    // of the connection
	readyAt     atomic.Int64 // when it last began to wait: a time.Duration since opened

	mu          sync.Mutex
	afterPacket []func()
}

func (r *reader) sinceReady() time.Duration {
	return time.Since(r.opened) - time.Duration(r.readyAt.Load())
}

// Wrap replaces the client's connection. It must run in OnSessionEstablish, before
// mochi shares the client with other goroutines, and be followed by Claim.
func (a *Adapter) Wrap(cl *mqtt.Client) *Conn {
	c := &Conn{Conn: cl.Net.Conn, adapter: a, client: cl, socket: socket.Under(cl.Net.Conn)}
	c.reader.opened = time.Now()
	c.reader.busy.Store(true)
	c.out.init(c, takeWindow(cl))
	c.end.init()
	c.wills.init(c)
	_ = c.Conn.SetDeadline(time.Time{}) // mochi has already set its first
	cl.Net.Conn = c
	return c
}

// Of returns the client's connection if Wrap has replaced it, and otherwise nil.
func Of(cl *mqtt.Client) *Conn {
	// A later hook may have wrapped the connection again.
	for c := cl.Net.Conn; c != nil; c = socket.Unwrap(c) {
		if c, ok := c.(*Conn); ok {
			return c
		}
	}
	return nil
}

// Claim gives the connection its owner, which must be an [Owner]. If the client has
// been stopped since Wrap, the owner is told now.
func (c *Conn) Claim(owner any) {
	c.claim = owner.(Owner)
	c.claimed.Store(true)
	if c.end.abandoned.Load() || c.client.Closed() {
		c.abandon()
	}
}

// Owner returns what Claim was given.
func (c *Conn) Owner() any { return c.owner() }

func (c *Conn) owner() Owner {
	if c.claimed.Load() {
		return c.claim
	}
	return nobody{}
}

// nobody owns a connection until Claim.
type nobody struct{}

func (nobody) Closed(error)   {}
func (nobody) Leave()         {}
func (nobody) ShutDownQueue() {}

// NetConn returns the wrapped connection, as tls.Conn's method does.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// Established must be called in OnSessionEstablished.
func (c *Conn) Established() {
	c.reader.established.Store(true)
	if !c.out.connackSent.Load() { // it was ended first
		atomic.StoreUint32(&c.client.Properties.Will.Flag, 0)
	}
}

// Received must be called in OnPacketRead. It reports false if the connection has been
// ended; the packet must then be rejected, which fails the read.
func (c *Conn) Received(pk *packets.Packet) bool {
	c.reader.busy.Store(true)
	switch pk.FixedHeader.Type {
	case packets.Publish:
		if pk.FixedHeader.Qos == 2 && c.client.Properties.ProtocolVersion < 5 {
			c.client.State.Inflight.IncreaseReceiveQuota() // MQTT 3 is told of no Receive Maximum
		}
	case packets.Puback, packets.Pubcomp:
		c.out.acknowledged(pk.PacketID)
	case packets.Pubrec:
		if pk.ReasonCode >= packets.ErrUnspecifiedError.Code {
			c.out.acknowledged(pk.PacketID)
		}
	}
	return !c.ended()
}

// SetDeadline is how mochi enforces keepalive: it calls it before it reads each packet.
// Here it sets nothing, which leaves the wheel as the only authority. It only shows
// that the last packet has been answered.
func (c *Conn) SetDeadline(time.Time) error {
	r := &c.reader
	r.mu.Lock()
	due := r.afterPacket
	r.afterPacket = nil
	r.mu.Unlock()
	for _, f := range due {
		f()
	}
	if c.adapter.willWaits() {
		c.wills.wake() // the packet may have been an acknowledgement
	}
	r.readyAt.Store(int64(time.Since(r.opened)))
	r.busy.Store(false)
	return nil
}

// AfterPacket implements link.Conn.
func (c *Conn) AfterPacket(f func()) {
	c.reader.mu.Lock()
	defer c.reader.mu.Unlock()
	c.reader.afterPacket = append(c.reader.afterPacket, f)
}

// Silence implements link.Conn. Only the wheel's goroutine may call it.
func (c *Conn) Silence(sinceLastPacket time.Duration) time.Duration {
	switch {
	case c.out.jammed():
		return sinceLastPacket // whatever the broker waits for, it is this client
	case c.reader.busy.Load():
		return 0
	}
	waited := min(sinceLastPacket, c.reader.sinceReady())
	return min(waited, c.socket.InboundSilence(waited))
}

// SinceData implements link.Conn.
func (c *Conn) SinceData() time.Duration { return c.socket.SinceData() }

// SetProbing implements link.Conn.
func (c *Conn) SetProbing(on bool) { c.socket.SetProbing(on) }

// SetWriteTimeout implements link.Conn.
func (c *Conn) SetWriteTimeout(timeout time.Duration) { c.out.progress.setTimeout(timeout) }

// Write neither blocks nor fails. mochi writes under the client's lock, where waiting
// would hold up everyone who publishes to it. And a connection that is down will fail
// its read, which is the one path that mochi cleans up after.
func (c *Conn) Write(p []byte) (int, error) {
	if !c.ended() {
		c.out.write(p)
	}
	return len(p), nil
}

// Deliver implements link.Conn. It does its waiting in [Adapter.OnPacketEncode].
func (c *Conn) Deliver(pk packets.Packet) {
	err := c.client.WritePacket(pk)
	if errors.Is(err, packets.ErrPacketTooLarge) { // [MQTT-3.1.2-25]
		atomic.AddInt64(&c.adapter.server.Info.MessagesDropped, 1)
		c.adapter.warnOfDrops(c.client)
	}
}
