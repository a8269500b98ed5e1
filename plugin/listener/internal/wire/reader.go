// Package wire turns a client's bytes into mochi's packets, and back.
//
// It decodes for itself, and refuses whatever the client's version of MQTT
// forbids: mochi's decoder panics on some packets, accepts others that are
// malformed, and refuses some that are legal. Every error is a packets.Code.
// Tags such as [MQTT-1.5.4-1] are those of MQTT 5, unless marked.
package wire

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"
)

// The versions of MQTT, as CONNECT numbers them.
const (
	V31  = 3
	V311 = 4
	V5   = 5
)

// maxVarint is the most bytes in a length. Otherwise MQTT encodes one as Go does.
const maxVarint = 4

func malformed(what string) packets.Code {
	return packets.Code{Code: packets.ErrMalformedPacket.Code, Reason: "malformed packet: " + what}
}

// Violation returns a protocol error that says what was wrong.
func Violation(what string) packets.Code {
	return packets.Code{Code: packets.ErrProtocolViolation.Code, Reason: "protocol violation: " + what}
}

// Size returns the size of the packet that b begins with, or 0 if b is too short
// to tell.
func Size(b []byte) (int, error) {
	if len(b) < 2 {
		return 0, nil
	}
	body, width := binary.Uvarint(b[1:min(len(b), 1+maxVarint)])
	switch {
	case width > 0:
		return 1 + width + int(body), nil
	case len(b) > maxVarint:
		return 0, packets.ErrMalformedVariableByteInteger
	}
	return 0, nil
}

// A reader takes the fields of a packet in turn, and copies what it returns.
// It keeps its first error, and is empty from then on.
type reader struct {
	rest    []byte
	version byte
	err     error
}

func (r *reader) fail(why packets.Code) {
	if r.err == nil {
		r.rest, r.err = nil, why
	}
}

func (r *reader) more() bool { return len(r.rest) > 0 }

// end returns the first error, given that nothing more may follow.
func (r *reader) end() error {
	if r.more() {
		r.fail(malformed("it is longer than its fields"))
	}
	return r.err
}

// take returns n bytes of the packet itself, or nil.
func (r *reader) take(n int) (b []byte) {
	if n > len(r.rest) {
		r.fail(malformed("it ends within a field"))
		return nil
	}
	b, r.rest = r.rest[:n], r.rest[n:]
	return b
}

func (r *reader) number(width int) (n uint32) {
	for _, b := range r.take(width) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (r *reader) byte() byte     { return byte(r.number(1)) }
func (r *reader) uint16() uint16 { return uint16(r.number(2)) }
func (r *reader) uint32() uint32 { return r.number(4) }

func (r *reader) varint() int {
	n, width := binary.Uvarint(r.rest[:min(len(r.rest), maxVarint)])
	if width <= 0 || r.version == V5 && width > 1 && r.rest[width-1] == 0 { // [MQTT-1.5.5-1]
		r.fail(packets.ErrMalformedVariableByteInteger)
		return 0
	}
	r.take(width)
	return int(n)
}

func (r *reader) binary() []byte { return bytes.Clone(r.take(int(r.uint16()))) }

func (r *reader) string() string {
	b := r.take(int(r.uint16()))
	if !utf8.Valid(b) || bytes.IndexByte(b, 0) >= 0 { // [MQTT-1.5.4-1] [MQTT-1.5.4-2]
		r.fail(packets.ErrMalformedInvalidUTF8)
		return ""
	}
	return string(b)
}

func (r *reader) packetID() uint16 {
	id := r.uint16()
	if id == 0 { // [MQTT-2.2.1-3]
		r.fail(packets.ErrProtocolViolationNoPacketID)
	}
	return id
}
