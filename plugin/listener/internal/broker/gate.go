package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
)

const (
	// sweepEvery is how late a handshake can time out.
	sweepEvery = 100 * time.Millisecond
	// scarceTimeout replaces the handshake timeout while accepts fail, so that
	// mute sockets give their file descriptors up to devices.
	scarceTimeout = 2 * time.Second
)

// An Entrance is one listening socket.
type Entrance struct {
	Name, Scheme string
	Socket       poll.Listener
	Proxies      *proxy.List
	Layers       transport.Config

	broker *Broker
}

// mochiListener is an entrance as mochi sees it.
type mochiListener struct{ *Entrance }

var _ link.Listener = mochiListener{}

func (mochiListener) Native()                 {}
func (mochiListener) Init(*slog.Logger) error { return nil }
func (l mochiListener) ID() string            { return l.Name }
func (l mochiListener) Protocol() string      { return l.Scheme }
func (l mochiListener) Address() string       { return l.Socket.Addr().String() }

// Close closes all the entrances. It has no use for mochi's callback, which can
// deadlock.
func (l mochiListener) Close(listeners.CloseFn) { l.broker.stop() }

func (l mochiListener) Serve(listeners.EstablishFn) {
	b := l.broker
	b.start()
	b.gate.mu.Lock()
	defer b.gate.mu.Unlock()
	if b.gate.closed {
		return
	}
	admit := func(s poll.Socket) { b.gate.enter(l.Entrance, l.Proxies.Wrap(s)) }
	err := l.Socket.Serve(&b.poller, admit, func(err error) {
		b.warn("cannot accept connections; still trying", "listener", l.Name, "error", err)
		b.gate.expire(scarceTimeout)
	})
	if err != nil && !errors.Is(err, net.ErrClosed) {
		b.server.Log.Error("a listener cannot start", "listener", l.Name, "error", err)
	}
}

// A gate knows every connection, and keeps their number within the limits.
type gate struct {
	broker     *Broker
	entrances  []*Entrance
	handshakes keepalive.LRU[*conn] // those that have not sent CONNECT

	mu      sync.Mutex
	conns   []*conn          // from accept until the socket has closed
	newest  map[string]*conn // by client id, from authentication to the end
	sweep   *time.Timer      // nil unless one is due
	closed  bool
	drained chan struct{} // closed is set, and conns is empty
}

func (g *gate) init(b *Broker, entrances []*Entrance) {
	g.broker, g.entrances, g.newest, g.drained = b, entrances, map[string]*conn{}, make(chan struct{})
}

// addTo adds all the entrances to a server, or none.
func (g *gate) addTo(server *mqtt.Server) error {
	for i, e := range g.entrances {
		e.broker = g.broker
		if err := server.AddListener(mochiListener{e}); err != nil {
			for _, added := range g.entrances[:i] {
				server.Listeners.Delete(added.Name)
			}
			return fmt.Errorf("listener %q on %s: %w: give each its own", e.Name, e.Socket.Addr(), err)
		}
	}
	return nil
}

// enter takes charge of a new socket.
func (g *gate) enter(e *Entrance, socket poll.Socket) {
	c := &conn{broker: g.broker, entrance: e}
	handshake := c.stream.Init(socket, &e.Layers)
	c.handshaking.Store(handshake)

	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		_ = socket.Close()
		return
	}
	var oldest *conn
	if g.handshakes.Len() >= g.broker.limits.Handshakes {
		oldest, _ = g.handshakes.EvictOldest()
	}
	c.place, g.conns = int32(len(g.conns)), append(g.conns, c)
	c.turns.Store(1) // until it is ready for one
	err := socket.Start(c)
	c.waiting = g.handshakes.Add(c)
	g.planSweep()
	g.mu.Unlock()

	if err != nil {
		c.fail(err)
	}
	if c.turns.Swap(0) > 1 || err != nil {
		socket.Schedule()
	}
	if handshake {
		go c.handshake()
	}
	if oldest != nil {
		oldest.end(errHandshakeLimit)
		g.broker.warn("too many sockets have not sent CONNECT; closing the oldest", "limit", g.broker.limits.Handshakes)
	}
}

// planSweep has handshakes timed out, for as long as there are any. It needs g.mu.
func (g *gate) planSweep() {
	if g.sweep != nil || g.closed || g.handshakes.Len() == 0 {
		return
	}
	g.sweep = time.AfterFunc(sweepEvery, func() {
		g.expire(g.broker.limits.HandshakeTimeout)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.sweep = nil
		g.planSweep()
	})
}

func (g *gate) expire(timeout time.Duration) {
	for _, c := range g.handshakes.Sweep(timeout) {
		c.end(errHandshakeTimeout)
	}
}

// hasRoom reports whether a client id can connect. Connections with one id share a
// place, since all but the last are about to end.
func (g *gate) hasRoom(id string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.fits(id)
}

func (g *gate) fits(id string) bool {
	limit := min(int64(g.broker.limits.Connections), g.broker.caps.MaximumClients)
	return g.newest[id] != nil || int64(len(g.newest)) < limit
}

// admit gives c a place under its client id, if there is one.
func (g *gate) admit(c *conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.fits(c.client.ID) {
		return false
	}
	c.id = c.client.ID
	c.sibling, g.newest[c.id] = g.newest[c.id], c
	return true
}

// takeTurn makes c the next holder of its id. It returns those that it replaces.
// Any that are still in OnSessionEstablish come after it, whenever they arrived.
func (g *gate) takeTurn(c *conn) []*conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	holders := g.holdersLocked(c.id)
	c.holds = true
	return holders
}

func (g *gate) holders(id string) []*conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.holdersLocked(id)
}

func (g *gate) holdersLocked(id string) (holders []*conn) {
	for c := g.newest[id]; c != nil; c = c.sibling {
		if c.holds {
			holders = append(holders, c)
		}
	}
	return holders
}

// release gives up c's client id, once every hook has seen it end.
func (g *gate) release(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch first := g.newest[c.id]; {
	case first == c && c.sibling == nil:
		delete(g.newest, c.id)
	case first == c:
		g.newest[c.id] = c.sibling
	default:
		for first.sibling != c {
			first = first.sibling
		}
		first.sibling = c.sibling
	}
	if c.released != nil {
		close(c.released)
	}
	c.sibling, c.released = nil, alreadyReleased
}

var alreadyReleased = make(chan struct{})

// awaitRelease reports whether c gives up its client id within a time.
func (g *gate) awaitRelease(c *conn, within time.Duration) bool {
	g.mu.Lock()
	if c.released == nil {
		c.released = make(chan struct{})
	}
	released := c.released
	g.mu.Unlock()
	if released == alreadyReleased {
		return true
	}
	select {
	case <-released:
		return true
	case <-time.After(within):
		return false
	}
}

// Sockets returns how many are open, whether or not they have sent CONNECT.
func (b *Broker) Sockets() int {
	b.gate.mu.Lock()
	defer b.gate.mu.Unlock()
	return len(b.gate.conns)
}

// leave forgets a connection whose socket has closed.
func (g *gate) leave(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last := len(g.conns) - 1
	g.conns[c.place], g.conns[last].place = g.conns[last], c.place
	g.conns[last], g.conns = nil, g.conns[:last]
	if g.closed && last == 0 {
		close(g.drained)
	}
}

// close ends every connection, and returns a channel that is closed once all have left.
func (g *gate) close() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for _, e := range g.entrances {
		_ = e.Socket.Close()
	}
	if g.sweep != nil {
		g.sweep.Stop()
	}
	if len(g.conns) == 0 {
		close(g.drained)
	}
	for _, c := range g.conns {
		c.end(packets.ErrServerShuttingDown)
	}
	return g.drained
}
