package transport

import (
	"encoding/binary"
	"io"

	"github.com/mochi-mqtt/server/v2/packets"
)

// WebSocket's frames (RFC 6455, section 5) are read here, because the libraries
// cannot stop in the middle of one and go on when more has come.

const (
	continuationFrame = 0x0
	binaryFrame       = 0x2
	closeFrame        = 0x8
	pingFrame         = 0x9
	pongFrame         = 0xa

	finalBit, reservedBits, maskedBit = 0x80, 0x70, 0x80

	// The length in a header is itself up to maxShort, or says that more bytes hold it.
	maxShort, in2Bytes, in8Bytes = 125, 126, 127
)

var (
	normalClosure = []byte{0x03, 0xe8}

	errNotBinary = packets.Code{Code: packets.ErrMalformedPacket.Code, Reason: "a WebSocket message is not binary"} // [MQTT-6.0.0-1]
	errBadFrame  = packets.Code{Code: packets.ErrMalformedPacket.Code, Reason: "a WebSocket frame is malformed"}
)

// frames takes a byte stream out of binary messages, whose boundaries mean nothing
// [MQTT-6.0.0-2].
type frames struct {
	header     [14]byte
	have       byte // of the header
	inPayload  bool // the header is whole
	fragmented bool // a message has begun and not ended
	mask       [4]byte
	left, read uint64 // of the payload
	control    []byte // the payload so far, if this is a control frame
	err        error
}

// unwrap replaces the frames in p with their data, and returns its length.
func (f *frames) unwrap(p []byte, pong func([]byte)) (n int) {
	for rest := p; len(rest) > 0 && f.err == nil; {
		if f.inPayload {
			payload := rest[:min(uint64(len(rest)), f.left)]
			rest = rest[len(payload):]
			n += copy(p[n:], f.takePayload(payload))
		} else {
			f.takeHeader(rest[0])
			rest = rest[1:]
		}
		if f.inPayload && f.left == 0 {
			f.endFrame(pong)
		}
	}
	return n
}

func (f *frames) opcode() byte { return f.header[0] & 0xf }

func (f *frames) takeHeader(b byte) {
	f.header[f.have] = b
	f.have++
	if f.have < 2 {
		return
	}
	length, extra := uint64(f.header[1]&^maskedBit), byte(0)
	switch length {
	case in2Bytes:
		length, extra = uint64(binary.BigEndian.Uint16(f.header[2:])), 2
	case in8Bytes:
		length, extra = binary.BigEndian.Uint64(f.header[2:]), 8
	}
	if f.have == 2 {
		f.err = f.check()
	}
	if f.have == 2+extra+4 {
		f.inPayload, f.left, f.read, f.mask = true, length, 0, [4]byte(f.header[2+extra:])
	}
}

// check judges a frame by its first two bytes.
func (f *frames) check() error {
	final := f.header[0]&finalBit != 0
	switch op := f.opcode(); {
	case f.header[0]&reservedBits != 0, f.header[1]&maskedBit == 0:
		return errBadFrame
	case op == closeFrame, op == pingFrame, op == pongFrame:
		if !final || f.header[1]&^maskedBit > maxShort {
			return errBadFrame
		}
	case op != binaryFrame && op != continuationFrame:
		return errNotBinary
	case f.fragmented != (op == continuationFrame):
		return errBadFrame
	default:
		f.fragmented = !final
	}
	return nil
}

// takePayload unmasks p, and returns it unless it belongs to a control frame.
func (f *frames) takePayload(p []byte) []byte {
	for i := range p {
		p[i] ^= f.mask[(f.read+uint64(i))%4]
	}
	f.read += uint64(len(p))
	f.left -= uint64(len(p))
	if f.opcode() >= closeFrame {
		f.control = append(f.control, p...)
		return nil
	}
	return p
}

func (f *frames) endFrame(pong func([]byte)) {
	switch f.opcode() {
	case pingFrame:
		pong(f.control)
	case closeFrame:
		f.err = io.EOF
	}
	f.have, f.inPayload, f.control = 0, false, nil
}

// writeFrame sends a whole message of up to chunkSize bytes.
func writeFrame(w io.Writer, opcode byte, payload []byte) {
	buf := Buffers.Get().(*Buffer)
	defer Buffers.Put(buf)
	frame := append(buf[:0], finalBit|opcode, byte(len(payload)))
	if len(payload) > maxShort {
		frame = binary.BigEndian.AppendUint16(append(frame[:1], in2Bytes), uint16(len(payload)))
	}
	_, _ = w.Write(append(frame, payload...)) // the reader finds out too
}
