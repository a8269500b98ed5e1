// Package transport carries a client's MQTT bytes over a socket, through TLS and
// WebSocket if need be. After the handshake nothing in it blocks, and it holds a
// buffer only while the peer is behind.
package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/proxy"
)

// Config says which layers lie on a socket.
type Config struct {
	TLS       *tls.Config
	WebSocket bool
	Origins   []string
}

// A Conn is one client's stream. One goroutine at a time may read, and any may write.
type Conn struct {
	Socket poll.Socket
	layers *layers // nil on a bare socket

	mu    sync.Mutex
	out   *output // nil while there is nothing to send
	state state
}

// layers are what lies on a socket that is not bare.
type layers struct {
	base   base
	secure *tls.Conn // nil without TLS
	frames *frames   // nil without WebSocket
	top    net.Conn  // secure, or else base
	began  bool      // see BeganHandshake
}

// Init readies c, and reports whether it needs [Conn.Handshake].
func (c *Conn) Init(socket poll.Socket, config *Config) (handshake bool) {
	c.Socket = socket
	if config.TLS == nil && !config.WebSocket {
		return false
	}
	l := &layers{base: base{Socket: socket, ready: make(chan struct{}, 1), blocking: true}}
	l.top = &l.base
	if config.TLS != nil {
		l.secure = tls.Server(l.top, config.TLS)
		l.top = l.secure
	}
	if config.WebSocket {
		l.frames = new(frames)
	}
	c.layers = l
	return true
}

// Handshake starts the layers. It blocks, and meanwhile the socket's handler must
// call [Conn.Nudge].
func (c *Conn) Handshake(config *Config) (err error) {
	l := c.layers
	if l.secure != nil {
		err = l.secure.Handshake()
	}
	if err == nil && l.frames != nil {
		err = upgrade(l.top, config)
	}
	l.base.blocking, l.began = false, l.base.heard
	if err == nil {
		c.mu.Lock()
		c.state |= layered
		c.mu.Unlock()
	}
	return err
}

// BeganHandshake reports whether the client sent anything during [Conn.Handshake],
// which must have returned.
func (c *Conn) BeganHandshake() bool { return c.layers != nil && c.layers.began }

// Nudge tells a handshake that its socket has changed.
func (c *Conn) Nudge() {
	select {
	case c.layers.base.ready <- struct{}{}:
	default:
	}
}

// TLS returns the TLS layer, or nil.
func (c *Conn) TLS() *tls.Conn {
	if c.layers == nil {
		return nil
	}
	return c.layers.secure
}

// Read returns what has come, which may be nothing; err is about what follows it.
// more says that another Read would not be in vain. alive says that the client has
// sent something, if only a part of a TLS record. WebSocket's own pings do not
// count, since they come from a browser or a proxy.
func (c *Conn) Read(p []byte) (n int, more, alive bool, err error) {
	if c.layers != nil {
		return c.readLayers(p)
	}
	n, err = c.Socket.Read(p)
	return n, c.Socket.Unread(), n > 0, unlessWaiting(err)
}

func (c *Conn) readLayers(p []byte) (n int, more, alive bool, err error) {
	l := c.layers
	l.base.heard = false
	for n < len(p) && err == nil { // TLS returns a record at a time
		var got int
		got, err = l.top.Read(p[n:])
		n += got
	}
	more, alive, err = err == nil, l.base.heard, unlessWaiting(err)
	if l.frames != nil && n > 0 {
		n = l.frames.unwrap(p[:n], c.pong)
		alive = n > 0
	}
	if l.frames != nil && l.frames.err != nil {
		return n, false, alive, l.frames.err
	}
	if _, known := errors.AsType[net.Error](err); err != nil && !known && !errors.Is(err, io.EOF) {
		err = &net.OpError{Op: "read", Err: err}
	}
	return n, more, alive, err
}

func unlessWaiting(err error) error {
	if errors.Is(err, poll.ErrWouldBlock) {
		return nil
	}
	return err
}

// base is a socket as TLS and HTTP need one: it takes every write whole, and during
// the handshake its reads wait.
type base struct {
	poll.Socket
	ready           chan struct{}
	blocking, heard bool // the reader's own

	mu      sync.Mutex
	backlog []byte // what the socket has not taken
}

func (b *base) NetConn() net.Conn { return b.Socket }

func (b *base) Read(p []byte) (int, error) {
	for {
		n, err := b.Socket.Read(p)
		if b.blocking && !b.heard && proxy.StartsHeader(p[:n]) {
			return 0, proxy.ErrUnlisted // which says more than TLS or HTTP would
		}
		b.heard = b.heard || n > 0
		if !b.blocking || !errors.Is(err, poll.ErrWouldBlock) {
			return n, err
		}
		b.flush()
		<-b.ready
	}
}

// maxBacklog is above what any write leaves. Only a peer that keeps asking TLS or
// WebSocket for answers, and reads none, gets there.
const maxBacklog = 1 << 20

func (b *base) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.backlog) > maxBacklog {
		return 0, io.ErrShortWrite
	}
	n := 0
	if b.backlog == nil {
		n = write(b.Socket, p)
	}
	if n < len(p) {
		b.backlog = append(b.backlog, p[n:]...)
	}
	return len(p), nil
}

// flush returns how much the socket took, and whether that was all.
func (b *base) flush() (n int, done bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.backlog != nil {
		n = write(b.Socket, b.backlog)
		b.backlog = b.backlog[n:]
	}
	if len(b.backlog) == 0 {
		b.backlog = nil
	}
	return n, b.backlog == nil
}

// write returns how much of p is dealt with. After a failure that is all of it: the
// reader finds out too, once it has read the client's last words.
func write(s poll.Socket, p []byte) int {
	n, err := s.Write(p)
	if err != nil {
		return len(p)
	}
	return n
}
