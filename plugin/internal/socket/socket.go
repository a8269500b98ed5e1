// Package socket reaches past TLS and WebSocket to the socket that carries a
// connection, and asks the kernel what mochi cannot tell: whether bytes are
// arriving, whether they are leaving, and whether a write would block.
//
// Only Linux is asked. Elsewhere, and for connections that are not sockets,
// every answer is the one that claims no knowledge.
package socket

import (
	"net"
	"reflect"
	"syscall"
	"time"
)

// Unwrap returns the connection that c is layered on, or nil.
func Unwrap(c net.Conn) net.Conn {
	if w, ok := c.(interface{ NetConn() net.Conn }); ok {
		return w.NetConn()
	}
	// mochi's WebSocket connection has no such method, and its type is private.
	// Like most wrappers it embeds a net.Conn, which makes an exported field.
	if v := reflect.Indirect(reflect.ValueOf(c)); v.Kind() == reflect.Struct {
		for _, f := range v.Fields() {
			if f.Type() == reflect.TypeFor[net.Conn]() && f.CanInterface() {
				inner, _ := reflect.TypeAssert[net.Conn](f)
				return inner
			}
		}
	}
	return nil
}

// A Socket is the innermost layer of a connection. Its methods never block.
// They are safe for concurrent use, except that only one goroutine may call
// InboundSilence.
type Socket struct {
	conn      net.Conn
	sys       syscall.RawConn // nil unless conn is a socket
	websocket bool
	last      *traffic // at the previous InboundSilence, if websocket
}

// Under returns the socket that carries c.
func Under(c net.Conn) Socket {
	var s Socket
	for ; c != nil; c = Unwrap(c) {
		s.conn = c
		s.websocket = s.websocket || reflect.TypeOf(c).String() == "*listeners.wsConn" // mochi's
	}
	if sc, ok := s.conn.(syscall.Conn); ok {
		s.sys, _ = sc.SyscallConn()
	}
	return s
}

// Abort closes the socket and discards what it has not sent. Unlike closing an
// outer layer, it writes nothing and so cannot block.
func (s *Socket) Abort() {
	if tcp, ok := s.conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = s.conn.Close()
}

// CloseRead makes reads fail once they have returned what already arrived. It
// reports whether the socket can do that.
func (s *Socket) CloseRead() bool {
	c, ok := s.conn.(interface{ CloseRead() error })
	if ok {
		_ = c.CloseRead() // fails only if the connection is down, which ends reads too
	}
	return ok
}

// SetProbing turns TCP's own keepalive probes on or off.
func (s *Socket) SetProbing(on bool) {
	switch tcp, ok := s.conn.(*net.TCPConn); {
	case ok && on:
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true}) // Go's 150 s, not the kernel's hours
	case ok:
		_ = tcp.SetKeepAlive(false)
	}
}

// traffic is the kernel's account of a connection at one moment.
type traffic struct {
	at                          time.Time
	sinceIn, sinceOut, sinceAck time.Duration
	bytesIn                     uint64
}

// resolution covers the kernel's coarsest clock tick, 10 ms, at both ends of an
// interval. Ages that differ by less are taken for the same event.
const resolution = 20 * time.Millisecond

// minWebsocketRate, in bytes a second, tells an upload from WebSocket pings and
// pongs. Those come from a browser or a proxy, and say nothing about the MQTT
// client behind it. One a second, framed and encrypted, stays below it.
const minWebsocketRate = 64

// InboundSilence returns how long the peer has sent nothing, given that its
// reader has waited for known. Bytes that wait to be read, or the end of the
// stream, make that zero: it is the reader who is behind.
func (s *Socket) InboundSilence(known time.Duration) time.Duration {
	if s.Readable() {
		return 0
	}
	now, ok := s.traffic()
	if !ok {
		return known
	}
	return s.silenceGiven(now, known)
}

func (s *Socket) silenceGiven(now traffic, known time.Duration) time.Duration {
	if (now.sinceIn - known).Abs() < resolution {
		return known
	}
	if s.websocket && now.sinceIn < known {
		// The first look in a silence has nothing to compare with.
		last := s.last
		s.last = &now
		if last != nil {
			if elapsed := now.at.Sub(last.at); elapsed <= known+resolution &&
				float64(now.bytesIn-last.bytesIn) < minWebsocketRate*elapsed.Seconds() {
				return known
			}
		}
	}
	return now.sinceIn
}

// SinceData returns how long ago the peer's last bytes arrived, read or not, or 0.
func (s *Socket) SinceData() time.Duration {
	now, _ := s.traffic()
	return now.sinceIn
}

// OutboundSilence returns how long the peer has taken nothing, given that no
// write has returned for known. A blocked write returns only when a third of
// the send buffer is free, which on a slow link can take minutes.
func (s *Socket) OutboundSilence(known time.Duration) time.Duration {
	now, ok := s.traffic()
	if !ok {
		return known
	}
	// A peer that does not read still acknowledges probes, and one that is gone
	// is still sent retransmissions. Progress takes both.
	return min(known, max(now.sinceOut, now.sinceAck))
}

// PeerClosed reports whether the peer has closed or reset the connection, even
// if its reader has yet to find out.
func (s *Socket) PeerClosed() bool { return s.poll().closed }

// Readable reports whether a read is known to return at once.
func (s *Socket) Readable() bool { return s.poll().readable }

// Room returns how many bytes can be written without blocking.
func (s *Socket) Room() int {
	if !s.poll().writable {
		return 0
	}
	// A socket is writable when a third of its send buffer, and half of any
	// low-water mark, is free. That is far more, unless someone has shrunk them.
	return 4096
}

type readiness struct{ readable, writable, closed bool }
