package listener

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

const (
	// sweepEvery is how late a handshake can time out.
	sweepEvery = 100 * time.Millisecond
	// acceptPause follows a failed accept.
	acceptPause = 20 * time.Millisecond
	// scarceTimeout replaces the handshake timeout while accepts fail, so that
	// mute sockets give their file descriptors up to devices.
	scarceTimeout = 2 * time.Second
	// warnEvery is how often one kind of trouble is logged.
	warnEvery = time.Minute
)

// Attach adds listeners to a server that does not serve yet. Call it once, with
// all of them. It adds one hook, and replaces the server's MaximumPacketSize.
//
// The server's Close then ends every connection within 2 s. With the keepwatch
// hook, call its Stop first.
func Attach(server *mqtt.Server, limits Limits, all ...*Listener) error {
	if err := limits.Validate(); err != nil {
		return err
	}
	g := &gate{
		server:    server,
		limits:    limits.withDefaults(),
		listeners: all,
		conns:     make(map[*conn]struct{}),
		clients:   make(map[*mqtt.Client]*conn),
		ids:       make(map[string]int),
		drained:   make(chan struct{}),
	}
	for _, l := range all {
		if err := server.AddListener(entrance{l, g}); err != nil {
			return fmt.Errorf("listener %q on %s: %w: give each its own", l.ID(), l.Addr(), err)
		}
	}
	server.Options.Capabilities.MaximumPacketSize = mochiPacketSize(g.limits.MaxPacketSize)
	return server.AddHook(&hook{gate: g}, nil)
}

// A gate is what a server's listeners share: the limits and the connections.
type gate struct {
	server     *mqtt.Server
	limits     Limits
	listeners  []*Listener
	handshakes keepalive.LRU[*conn] // those that have not sent CONNECT
	warnings   throttle.Throttle

	mu      sync.Mutex
	conns   map[*conn]struct{}     // from accept to the end
	clients map[*mqtt.Client]*conn // those that were admitted
	ids     map[string]int         // how many of those have each client id
	sweep   *time.Timer            // nil unless one is due
	closed  bool

	drained   chan struct{} // closed is set, and conns is empty
	closeOnce sync.Once
}

// An entrance is a listener as mochi sees it.
type entrance struct {
	*Listener
	gate *gate
}

func (entrance) Init(*slog.Logger) error { return nil }
func (e entrance) Address() string       { return e.Addr().String() }

// Close closes all the listeners, so that their waits do not add up. It has no
// use for mochi's callback, which blocks on stuck peers and can deadlock.
func (e entrance) Close(listeners.CloseFn) { e.gate.closeOnce.Do(e.gate.close) }

func (e entrance) Serve(establish listeners.EstablishFn) {
	g := e.gate
	for {
		raw, err := e.socket.Accept()
		switch {
		case err == nil:
			if c := g.enter(raw); c != nil {
				go e.greet(c, establish)
			}
		case errors.Is(err, net.ErrClosed):
			return
		default:
			g.warn("cannot accept connections; still trying", "listener", e.ID(), "error", err)
			g.expire(scarceTimeout)
			time.Sleep(acceptPause)
		}
	}
}

// greet takes a socket through its handshake, and hands it to mochi.
func (e entrance) greet(c *conn, establish listeners.EstablishFn) {
	g := e.gate
	err := c.handshake(&e.config, min(g.limits.MaxPacketSize, maxConnectSize))
	if inTime := c.waiting.Remove(); err != nil || !inTime {
		if inTime && !isHangUp(err) {
			g.warn("a handshake failed", "listener", e.ID(), "remote", c.raw.RemoteAddr(), "error", err)
		}
		_ = c.raw.Close()
		g.leave(c)
		return
	}
	id := e.ID()
	serve := func() {
		defer g.leave(c)
		growStack()
		_ = establish(id, c) // why the connection ended, which is routine
	}
	if e.config.TLS == nil && !e.config.WebSocket {
		serve()
	} else {
		go serve() // leaving behind the stack that TLS and HTTP have grown
	}
}

// growStack takes the stack at one go to the 16 KB that mochi needs for a
// CONNECT. Left to mochi it doubles three times, with many frames to move.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}

// enter takes charge of a new socket. It returns nil if the gate has closed.
func (g *gate) enter(raw net.Conn) *conn {
	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		_ = raw.Close()
		return nil
	}
	c := &conn{Conn: socket.Meter(raw), raw: raw}
	g.conns[c] = struct{}{}
	var oldest *conn
	if g.handshakes.Len() >= g.limits.MaxHandshakes {
		oldest, _ = g.handshakes.EvictOldest()
	}
	c.waiting = g.handshakes.Add(c)
	g.planSweep()
	g.mu.Unlock()

	if oldest != nil {
		_ = oldest.raw.Close()
		g.warn("too many sockets have not sent CONNECT; closing the oldest", "limit", g.limits.MaxHandshakes)
	}
	return c
}

// leave forgets a connection that has ended.
func (g *gate) leave(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.client != nil {
		delete(g.clients, c.client)
		if g.ids[c.id]--; g.ids[c.id] == 0 {
			delete(g.ids, c.id)
		}
	}
	delete(g.conns, c)
	if g.closed && len(g.conns) == 0 {
		close(g.drained)
	}
}

// planSweep has handshakes timed out, for as long as there are any. It needs g.mu.
func (g *gate) planSweep() {
	if g.sweep != nil || g.closed || g.handshakes.Len() == 0 {
		return
	}
	g.sweep = time.AfterFunc(sweepEvery, func() {
		g.expire(g.limits.HandshakeTimeout)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.sweep = nil
		g.planSweep()
	})
}

func (g *gate) expire(timeout time.Duration) {
	for _, c := range g.handshakes.Sweep(timeout) {
		_ = c.raw.Close()
	}
}

// warn logs a message, unless it has just been logged.
func (g *gate) warn(message string, args ...any) {
	if _, ok := g.warnings.Allow(message, warnEvery); ok {
		g.server.Log.Warn(message, args...)
	}
}
