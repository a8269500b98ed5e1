package conformance

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// hangUp is what a client gets once its connection is closed.
const hangUp = "EOF"

// A client is one connection. It always reads, and holds every packet that it is
// sent to the rules that apply at any time.
type client struct {
	t       *testing.T
	conn    net.Conn
	version int
	inbox   chan []byte // whole packets, then nil
	connect packet

	answered bool            // CONNACK has come
	inFlight map[string]bool // the server's packet ids that are not free yet
}

func newClient(t *testing.T, conn net.Conn, version int) *client {
	c := &client{t: t, conn: conn, version: version, inbox: make(chan []byte, 1024), inFlight: map[string]bool{}}
	t.Cleanup(func() { _ = conn.Close() })
	go c.read()
	return c
}

func (c *client) read() {
	defer func() { c.inbox <- nil }()
	for in := bufio.NewReader(c.conn); ; {
		var header []byte
		for len(header) < 2 || header[len(header)-1] >= 0x80 {
			b, err := in.ReadByte()
			if err != nil {
				return
			}
			header = append(header, b)
		}
		size, _ := binary.Uvarint(header[1:])
		body, _ := io.ReadAll(io.LimitReader(in, int64(size)))
		c.inbox <- append(header, body...)
	}
}

// write ignores errors: the server may close in the middle of a bad packet.
func (c *client) write(raw []byte) { _, _ = c.conn.Write(raw) }

func (c *client) send(p packet) {
	switch {
	case p.kind == "CONNECT":
		if p.opts.Has("keep") {
			p.opts.Set("resume", "")
			p.opts.Set("session-expiry", cmp.Or(p.opts.Get("session-expiry"), "100"))
		}
		c.connect = p
	case p.kind == "PUBACK", p.kind == "PUBCOMP", p.kind == "PUBREC" && len(p.args) > 0:
		delete(c.inFlight, p.opts.Get("id"))
	}
	c.write(encode(p, c.version))
}

// next returns the next packet, without what a server may add to explain itself.
func (c *client) next() packet {
	c.t.Helper()
	var raw []byte
	select {
	case raw = <-c.inbox:
	case <-time.After(mqtttest.Patience):
		require.FailNow(c.t, "nothing came")
	}
	if raw == nil {
		return parsePacket(hangUp)
	}
	version := c.version
	if raw[0] == 0x20 && len(raw) == 4 && raw[3] == 1 { // "unknown level" is in the form that every level can read
		version = v311
	}
	p, err := decode(raw, version)
	require.NoError(c.t, err)
	c.check(p, len(raw))
	if p.kind != "PUBLISH" {
		p.opts.Del("reason")
		p.opts.Del("user")
	}
	return p
}

func (c *client) check(p packet, size int) {
	c.t.Helper()
	require.Equal(c.t, !c.answered, p.kind == "CONNACK", "CONNACK comes first, and once: %v", p)
	c.answered = true
	if limit := c.connect.number("max-size"); limit > 0 && c.version == v5 {
		require.LessOrEqual(c.t, size, limit, "too large: %v", p)
	}
	switch p.kind {
	case "PUBLISH":
		require.LessOrEqual(c.t, p.number("alias"), c.connect.number("alias-max"), "%v", p)
		if id := p.opts.Get("id"); id != "" {
			require.False(c.t, c.inFlight[id], "the packet id is in use: %v", p)
			c.inFlight[id] = true
		}
	case "CONNACK", "DISCONNECT":
	default:
		explains := p.opts.Has("reason") || p.opts.Has("user")
		require.False(c.t, explains && c.connect.opts.Get("problem-info") == "0", "unwanted problem information: %v", p)
	}
}
