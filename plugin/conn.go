package plugin

import (
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/storage"
)

// A conn stands in for a client's connection. mochi keeps reading from the
// original, but its deadlines, writes and Close come here. A conn also carries
// the session, so a packet needs no lookup.
type conn struct {
	net.Conn
	session *session
}

// install must run before mochi shares the client with other goroutines.
func (c *conn) install(s *session, cl *mqtt.Client) {
	c.Conn, c.session = cl.Net.Conn, s
	_ = c.Conn.SetDeadline(time.Time{}) // mochi has already set its first
	cl.Net.Conn = c
}

// sessionOf returns the client's session, or nil if it has none: it has not
// been accepted yet, is the inline client, or was restored by a storage hook.
func sessionOf(cl *mqtt.Client) *session {
	// A later hook may have wrapped the connection again.
	for c := cl.Net.Conn; c != nil; c = socket.Unwrap(c) {
		if c, ok := c.(*conn); ok {
			return c.session
		}
	}
	return nil
}

// Transport returns the connection that a client arrived on, such as a
// *tls.Conn. From OnSessionEstablish on, cl.Net.Conn is a wrapper around it.
func Transport(cl *mqtt.Client) net.Conn {
	if s := sessionOf(cl); s != nil {
		return s.conn.Conn
	}
	return cl.Net.Conn
}

// NetConn returns the wrapped connection, as tls.Conn's method does.
func (c *conn) NetConn() net.Conn { return c.Conn }

// SetDeadline is how mochi enforces keepalive: it calls it before it reads each
// packet. Here it sets nothing, which leaves the wheel as the only authority.
func (c *conn) SetDeadline(time.Time) error {
	c.session.listening()
	return nil
}

// Write neither blocks nor fails. mochi writes under the client's lock, where
// waiting would hold up everyone who publishes to it. And a connection that is
// down will fail its read, which is the one path that mochi cleans up after.
func (c *conn) Write(p []byte) (int, error) {
	if !c.session.ended() {
		c.session.out.write(p)
	}
	return len(p), nil
}

// Close is called once, by Client.Stop.
func (c *conn) Close() error {
	s := c.session
	s.activity.Or(handling)
	switch {
	case !s.accepted.Load():
		s.abandon()
	case s.ended():
		s.hangUp()
	default:
		s.interrupt() // OnDisconnect follows, and learns what to tell the client
	}
	return nil
}

// abandon cleans up after a client that was stopped before its session was
// established, as when CONNACK is larger than it accepts. mochi calls no hook
// for it, and would keep it in Server.Clients for ever.
func (s *session) abandon() {
	s.end(storage.EndProtocolError, nil)
	if endsWithConnection(s.client) && s.hook.discardState(s.client) {
		s.hook.opts.Server.Clients.Delete(s.client.ID)
	}
	s.hangUp()
	s.leave()
}
