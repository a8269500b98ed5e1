package listener

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"time"
)

// The limits that apply where [Limits] has a zero.
const (
	DefaultMaxPacketSize     = 16 << 20
	DefaultMaxConnections    = 250_000
	DefaultMaxClientIDLength = 1024
	DefaultMaxHandshakes     = 20_000
	DefaultHandshakeTimeout  = 10 * time.Second
)

const (
	smallestPacketLimit = 14                // a CONNECT with nothing in it
	largestPacketLimit  = 1 + 4 + 1<<28 - 1 // all that MQTT can encode

	// maxConnectSize bounds what a stranger can make the broker hold. It fits
	// the largest will, and as much again for credentials.
	maxConnectSize = 128 << 10
)

// Limits hold for all of a server's listeners together.
type Limits struct {
	// MaxPacketSize is the largest packet that a client may send, in bytes and
	// with its header. MQTT 5 clients are told. The default is 16 MiB. A
	// CONNECT is also held to 128 KiB.
	MaxPacketSize int

	// MaxConnections is how many clients may be connected. One that replaces a
	// connection with its own id always has room. The default is 250,000.
	MaxConnections int

	// MaxClientIDLength is in bytes. The default is 1,024.
	MaxClientIDLength int

	// MaxHandshakes is how many sockets may have yet to send CONNECT. One more
	// closes the oldest. The default is 20,000.
	MaxHandshakes int

	// HandshakeTimeout is the time a socket has for TLS, the WebSocket upgrade
	// and CONNECT together. Authentication is not counted. The default is 10 s.
	HandshakeTimeout time.Duration
}

// Validate reports the first limit that makes no sense.
func (l Limits) Validate() error {
	switch l = l.withDefaults(); {
	case l.MaxPacketSize < smallestPacketLimit || l.MaxPacketSize > largestPacketLimit:
		return fmt.Errorf("the packet size limit is %d: want %d to %d bytes", l.MaxPacketSize, smallestPacketLimit, largestPacketLimit)
	case l.MaxConnections < 0:
		return fmt.Errorf("the connection limit is %d: want a positive number", l.MaxConnections)
	case l.MaxClientIDLength < 0:
		return fmt.Errorf("the client id limit is %d: want a positive number of bytes", l.MaxClientIDLength)
	case l.MaxHandshakes < 0:
		return fmt.Errorf("the handshake limit is %d: want a positive number", l.MaxHandshakes)
	case l.HandshakeTimeout < 0:
		return fmt.Errorf("the handshake timeout is %v: want a positive duration", l.HandshakeTimeout)
	}
	return nil
}

func (l Limits) withDefaults() Limits {
	return Limits{
		MaxPacketSize:     cmp.Or(l.MaxPacketSize, DefaultMaxPacketSize),
		MaxConnections:    cmp.Or(l.MaxConnections, DefaultMaxConnections),
		MaxClientIDLength: cmp.Or(l.MaxClientIDLength, DefaultMaxClientIDLength),
		MaxHandshakes:     cmp.Or(l.MaxHandshakes, DefaultMaxHandshakes),
		HandshakeTimeout:  cmp.Or(l.HandshakeTimeout, DefaultHandshakeTimeout),
	}
}

// mochiPacketSize returns the setting with which mochi admits exactly the
// packets of up to size bytes. It leaves the length field out of its count.
func mochiPacketSize(size int) uint32 {
	body := size - 2
	for 1+len(binary.AppendUvarint(nil, uint64(body)))+body > size {
		body--
	}
	return uint32(1 + body)
}
