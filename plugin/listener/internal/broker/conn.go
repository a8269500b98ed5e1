package broker

import (
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
)

// A conn is one client's connection. An idle one is this struct and no more.
type conn struct {
	broker   *Broker
	entrance *Entrance
	stream   transport.Conn
	handle   session.Handle

	// These are set during CONNECT, before any other goroutine has use for them.
	client  *mqtt.Client
	id      string // as admitted; a hook may change the client's
	owner   any    // see link.Native
	maxSize uint32 // of a packet to the client
	version byte
	bridge  bool

	// These belong to whoever has the turn.
	phase   phase
	unread  []byte                 // what has been read and not handled
	waiting *keepalive.Item[*conn] // in gate.handshakes, until CONNECT
	rare    *rare

	// These are guarded by the gate's mutex.
	holds    bool  // it is past OnSessionEstablish
	place    int32 // in gate.conns
	sibling  *conn // the next older connection with its id
	released chan struct{}

	turns        atomic.Int32 // calls of Run that have not been served
	handshaking  atomic.Bool  // TLS or WebSocket is starting, on a goroutine of its own
	accepted     atomic.Bool  // CONNACK is out
	handling     atomic.Bool  // the broker is not waiting for the client
	replaced     atomic.Bool  // another connection wants its id
	probing      atomic.Bool
	after        atomic.Pointer[later]
	heardAt      atomic.Int64 // on the broker's clock
	writeTimeout atomic.Int64 // a time.Duration
	cause        atomic.Pointer[error]
}

type phase byte

const (
	awaitingConnect phase = iota
	establishing          // it has a place under its id, and hooks will be told of its end
	connected
	closing // hooks have been told, and the socket has yet to close
	gone
)

// rare holds what most connections never need. It belongs to whoever has the turn.
type rare struct {
	keepalive *keepalive.Entry[deadline] // unless a hook has claimed the connection
	blocked   *blockage                  // while the client is not taking what it is sent
	held      held
	pause     pause
	will      willExtras
	refused   bool // its CONNECT is too large
	excess    int  // what is yet to come of that
	mayRead   func(topic string) bool
}

func (c *conn) extras() *rare {
	if c.rare == nil {
		c.rare = new(rare)
	}
	return c.rare
}

// tidyExtras frees them once none is in use.
func (c *conn) tidyExtras() {
	r := c.rare
	if r != nil && r.keepalive == nil && r.blocked == nil && r.held.acks == nil && r.will == (willExtras{}) &&
		r.pause.slow == nil && !r.pause.active && !r.refused {
		c.rare = nil
	}
}

// Run takes a turn. If one is under way, it has that go round again.
func (c *conn) Run() {
	if c.turns.Add(1) > 1 {
		return
	}
	for asked := int32(1); asked > 0; asked = c.turns.Add(-asked) {
		c.turn()
	}
}

// Wake is how the session store asks for a turn.
func (c *conn) Wake() { c.stream.Socket.Schedule() }

func (c *conn) turn() {
	if c.handshaking.Load() {
		if c.ended() {
			_ = c.stream.Socket.Close()
		}
		c.stream.Nudge()
		return
	}
	if !c.ended() {
		c.work()
	}
	if c.ended() && c.phase < closing {
		c.finish()
	}
	if c.phase == closing && c.stream.Close() {
		c.phase = gone
		c.broker.gate.leave(c)
	}
}

func (c *conn) work() {
	defer func() {
		if v := recover(); v != nil {
			c.broker.logPanic(c.name(), v)
			c.fail(packets.ErrImplementationSpecificError)
		}
	}()
	if c.replaced.Load() {
		c.readLastWords()
		return
	}
	c.releaseAcks() // which a PUBLISH may be waiting for
	more := c.receive()
	runLater(&c.after)
	c.send()
	c.tidyExtras()
	if more {
		c.Wake() // behind the others
	}
}

func (c *conn) name() string {
	if c.client == nil {
		return ""
	}
	return c.client.ID
}

func (c *conn) handshake() {
	var err error = packets.ErrImplementationSpecificError
	c.broker.guard("", func() { err = c.stream.Handshake(&c.entrance.Layers) }) // TLS calls the embedder's code
	if err != nil {
		c.handshakeFailed(err)
		c.fail(err)
	}
	c.handshaking.Store(false)
	c.Wake()
}

func (c *conn) handshakeFailed(err error) {
	if !transport.IsHangUp(err) && !c.ended() && !proxy.IsCheck(c.stream.Socket) {
		c.broker.warn("a handshake failed", "listener", c.entrance.Name, "remote", c.RemoteAddr(), "error", err)
	}
}

// A deadline is something of a connection's on the wheel: its keepalive, or if
// blocked is set, the wait for it to read.
type deadline struct {
	conn    *conn
	blocked *blockage
}

func (d deadline) recheck(time.Duration) time.Duration {
	if d.blocked != nil {
		return d.conn.stuckFor(d.blocked)
	}
	return d.conn.silence()
}

func (d deadline) expire() {
	if d.blocked != nil {
		d.conn.end(errSlowConsumer)
	} else {
		d.conn.end(packets.ErrKeepAliveTimeout) // [MQTT-3.1.2-22]
	}
}

// silence returns how long the broker has been waiting for the client in vain.
func (c *conn) silence() time.Duration {
	// In this order, bytes cannot slip between the three.
	if socket := c.stream.Socket; socket.Arrived() {
		socket.Refresh() // a read stops short at urgent data, and nothing announces the rest
		c.Wake()
		return 0
	}
	if c.handling.Load() {
		return 0
	}
	return c.broker.now() - time.Duration(c.heardAt.Load())
}
