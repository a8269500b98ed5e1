package listener

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive"
)

// refusalPatience bounds the time spent on telling a peer why it is refused.
const refusalPatience = 500 * time.Millisecond

// A conn is one accepted socket. Its CONNECT is read here and then replayed, as
// mochi would allocate a client, and whatever the header claims, up front.
type conn struct {
	net.Conn                        // the outermost layer so far
	raw      net.Conn               // the socket; closing it never blocks
	unread   []byte                 // what the handshake read, and mochi has not
	waiting  *keepalive.Item[*conn] // in gate.handshakes

	// The rest is written under gate.mu, by the goroutine that mochi reads on.
	client      *mqtt.Client // once admitted
	id          string       // as admitted; a hook may change the client's
	established bool         // CONNACK is out
}

func (c *conn) Read(p []byte) (int, error) {
	if c.unread == nil {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

// NetConn returns the wrapped connection, as tls.Conn's method does.
func (c *conn) NetConn() net.Conn { return c.Conn }

// wrapped reports whether some hook has taken over the client's connection.
func (c *conn) wrapped() bool { return c.client.Net.Conn != c.Conn }

// handshake adds the layers that config calls for, and reads CONNECT.
func (c *conn) handshake(config *Config, maxSize int) error {
	if config.TLS != nil {
		secure := tls.Server(c.Conn, config.TLS)
		if err := secure.Handshake(); err != nil {
			return err
		}
		c.Conn = secure
	}
	if config.WebSocket {
		ws, err := upgrade(c.Conn, config)
		if err != nil {
			return err
		}
		c.Conn = ws
	}
	return c.readConnect(maxSize)
}

var errNotMQTT = errors.New("the first packet is not an MQTT CONNECT")

func (c *conn) readConnect(maxSize int) error {
	var header, size int
	for header == 0 {
		if err := c.fill(len(c.unread) + 1); err != nil {
			return err
		}
		// MQTT's lengths are varints of at most four bytes.
		body, width := binary.Uvarint(c.unread[1:min(len(c.unread), 5)])
		switch {
		case c.unread[0] != packets.Connect<<4, width == 0 && len(c.unread) >= 5: // [MQTT-3.1.0-1]
			return errNotMQTT
		case width > 0:
			header, size = 1+width, 1+width+int(body)
		}
	}
	if size > maxSize {
		c.refuseSize(header, size)
		return fmt.Errorf("CONNECT has %d bytes, and the limit is %d", size, maxSize)
	}
	return c.fill(size)
}

// fill reads until it has n bytes. Memory grows only with what has arrived.
func (c *conn) fill(n int) error {
	for len(c.unread) < n {
		b := slices.Grow(c.unread, 128)
		got, err := c.Conn.Read(b[len(b):cap(b)])
		if c.unread = b[:len(b)+got]; err != nil && len(c.unread) < n {
			return err
		}
	}
	return nil
}

// refuseSize answers a CONNECT that is too large. Only MQTT 5 has a code for it.
func (c *conn) refuseSize(header, size int) {
	const mqtt5 = "\x00\x04MQTT\x05"
	_ = c.raw.SetDeadline(time.Now().Add(refusalPatience))
	if end := header + len(mqtt5); c.fill(end) != nil || string(c.unread[header:end]) != mqtt5 {
		return
	}
	_, _ = c.Write([]byte{packets.Connack << 4, 3, 0, packets.ErrPacketTooLarge.Code, 0})
	// Closing with bytes unread sends a reset, which can overtake the answer.
	_, _ = io.CopyN(io.Discard, c.Conn, int64(size-len(c.unread)))
}

// isHangUp reports whether a handshake failed only because one side left, as a
// health check does.
func isHangUp(err error) bool {
	_, isSocket := errors.AsType[syscall.Errno](err)
	return isSocket || isWebsocketClose(err) || slices.ContainsFunc(hangUps, func(e error) bool { return errors.Is(err, e) })
}

var hangUps = []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, os.ErrDeadlineExceeded}
