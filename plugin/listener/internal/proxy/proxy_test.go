package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
)

const (
	peer = "10.0.0.5:4000"
	v2   = "\r\n\r\n\x00\r\nQUIT\n"
	// From 192.0.2.1:258 to 192.0.2.2:1883.
	v2Addresses = "\xc0\x00\x02\x01\xc0\x00\x02\x02\x01\x02\x07\x5b"
)

// A trickle is a socket on which bytes come a few at a time, with a wait in between.
type trickle struct {
	poll.Socket
	rest    []byte
	step    int
	waiting bool
}

func (*trickle) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(peer)) }

func (t *trickle) Read(p []byte) (int, error) {
	t.waiting = !t.waiting
	switch {
	case t.waiting:
		return 0, poll.ErrWouldBlock
	case len(t.rest) == 0:
		return 0, io.EOF
	}
	n := copy(p, t.rest[:min(t.step, len(t.rest))])
	t.rest = t.rest[n:]
	return n, nil
}

// An outcome is what the reader of a socket finds.
type outcome struct {
	remote, data string
	check        bool
	err          error
}

func readAll(t *testing.T, stream []byte, step int) (o outcome) {
	s := &Socket{Socket: &trickle{rest: stream, step: step}}
	for buf := make([]byte, 512); o.err == nil || errors.Is(o.err, poll.ErrWouldBlock); {
		var n int
		n, o.err = s.Read(buf)
		o.data += string(buf[:n])
		require.Less(t, len(s.partial), maxV2Size)
	}
	o.remote, o.check = s.RemoteAddr().String(), IsCheck(s)
	return o
}

// The address is empty where the header names no client.
var goodHeaders = map[string]string{
	"PROXY TCP4 192.0.2.1 192.0.2.2 258 1883\r\n":               "192.0.2.1:258",
	"PROXY TCP6 2001:db8::1 2001:db8::2 258 1883\r\n":           "[2001:db8::1]:258",
	"PROXY TCP6 ::ffff:192.0.2.1 ::ffff:192.0.2.2 258 1883\r\n": "192.0.2.1:258",
	"PROXY TCP4 127.0.0.1 127.0.0.1 258 1883\r\n":               "10.0.0.5:258",
	"PROXY TCP6 ::1 ::1 258 1883\r\n":                           "10.0.0.5:258",
	"PROXY TCP4 10.0.0.5 10.0.0.6 4000 1883\r\n":                "",
	"PROXY TCP4 0.0.0.0 0.0.0.0 0 0\r\n":                        "",
	"PROXY UNKNOWN\r\n":                                         "",
	"PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n":         "",

	v2 + "\x21\x11\x00\x0c" + v2Addresses:                                                 "192.0.2.1:258",
	v2 + "\x21\x11\x10\x00" + v2Addresses + "\x04\x0f\xf1" + strings.Repeat("\x00", 4081): "192.0.2.1:258", // padded to the limit
	v2 + "\x21\x21\x00\x24" + strings.Repeat("\x20\x01", 16) + "\x01\x02\x07\x5b":         "[2001:2001:2001:2001:2001:2001:2001:2001]:258",
	v2 + "\x20\x00\x00\x00":                               "", // LOCAL
	v2 + "\x20\x11\x00\x0c" + v2Addresses:                 "", // LOCAL, whose addresses do not count
	v2 + "\x21\x31\x00\xd8" + strings.Repeat("\x00", 216): "", // a unix socket
}

func TestHeaderIsTakenOffHoweverItComes(t *testing.T) {
	for header, remote := range goodHeaders {
		for _, step := range []int{1, 7, len(header), len(header) + 1, 1 << 20} {
			want := outcome{cmp.Or(remote, peer), "what\r\nfollows", remote == "", io.EOF}
			assert.Equal(t, want, readAll(t, []byte(header+want.data), step), "%.60q by %d", header, step)
		}
	}
}

var badHeaders = map[string]string{
	"\x10":                                "sent no PROXY header",
	"\x16\x03\x01":                        "sent no PROXY header",
	"POST / HTTP/1.1\r\n":                 "sent no PROXY header",
	"PROXY " + strings.Repeat("x", 101):   "over 107 bytes",
	v2 + "\x21\x11\x10\x01":               "over 4112 bytes",
	"PROXY TCP4 192.0.2.1\r\n":            "malformed",
	"PROXY TCP4 ::1 ::1 1 2\r\n":          "malformed",
	"PROXY TCP6 ::1 ::1 65536 2\r\n":      "malformed",
	"PROXY UNKNOWN\n":                     "malformed",
	v2 + "\x31\x11\x00\x0c" + v2Addresses: "malformed",
	v2 + "\x21\x21\x00\x0c" + v2Addresses: "malformed",
}

func TestBadHeaderIsRefusedWithoutWaitingForMore(t *testing.T) {
	for header, want := range badHeaders {
		for _, step := range []int{1, 1 << 20} {
			got := readAll(t, []byte(header), step)
			assert.ErrorAs(t, got.err, new(Error), "%q", header)
			assert.ErrorContains(t, got.err, want, "%q", header)
			assert.Equal(t, outcome{remote: peer, err: got.err}, got)
		}
	}
}

func FuzzHeader(f *testing.F) {
	for _, headers := range []map[string]string{goodHeaders, badHeaders} {
		for header := range headers {
			f.Add([]byte(header+"data"), uint8(3))
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		whole := readAll(t, stream, len(stream))
		require.Equal(t, whole, readAll(t, stream, int(step)+1))
		require.True(t, bytes.HasSuffix(stream, []byte(whole.data)))
		require.True(t, whole.data == "" || StartsHeader(stream))
	})
}
