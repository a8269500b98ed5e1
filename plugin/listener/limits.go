package listener

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/broker"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// The limits that apply where [Limits] has a zero.
const (
	DefaultMaxPacketSize     = 16 << 20
	DefaultMaxConnections    = 250_000
	DefaultMaxClientIDLength = 1024
	DefaultMaxHandshakes     = 20_000
	DefaultHandshakeTimeout  = 10 * time.Second
	DefaultWriteTimeout      = 20 * time.Second

	DefaultMaxQueuedMessages   = 100_000
	DefaultMaxQueuedBytes      = 256 << 20
	DefaultMaxTotalQueuedBytes = 1 << 30
	DefaultMaxRetainedMessages = 1_000_000
	DefaultMaxRetainedBytes    = 512 << 20
	DefaultMaxSubscriptions    = 100_000
	DefaultMaxTopicLevels      = 200
	DefaultMaxSessions         = 1_000_000
)

const (
	smallestPacketLimit = 14                // a CONNECT with nothing in it
	largestPacketLimit  = 1 + 4 + 1<<28 - 1 // all that MQTT can encode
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

	// WriteTimeout is how long a client whose buffers are full may take nothing.
	// The default is 20 s. The keepwatch hook replaces it with its own.
	WriteTimeout time.Duration

	// MaxQueuedMessages and MaxQueuedBytes bound what one MQTT session has yet to
	// be sent or to acknowledge. The defaults are 100,000 and 256 MiB.
	MaxQueuedMessages, MaxQueuedBytes int

	// MaxTotalQueuedBytes bounds all the queues together. A message counts once,
	// however many it is in. The default is 1 GiB.
	MaxTotalQueuedBytes int

	// MaxPendingWrites is how many messages may wait for a connected client before
	// their publishers are slowed. The default, and the most, is half of
	// MaxQueuedMessages.
	MaxPendingWrites int

	// MaxRetainedMessages and MaxRetainedBytes bound the retained messages. The
	// defaults are 1,000,000 and 512 MiB.
	MaxRetainedMessages, MaxRetainedBytes int

	// MaxSubscriptions is how many one client may have. The default is 100,000.
	MaxSubscriptions int

	// MaxTopicLevels bounds the depth of topics and filters. The default is 200.
	MaxTopicLevels int

	// MaxSessions is how many MQTT sessions there may be before no new persistent
	// one is begun. The default is 1,000,000.
	MaxSessions int

	// MaxSessionExpiry is how long a persistent session may be left unused, in
	// whole seconds. MQTT 5 clients are told. The default is for ever.
	MaxSessionExpiry time.Duration
}

// Validate reports the first limit that makes no sense.
func (l Limits) Validate() error {
	for _, c := range l.counts() {
		if *c.value < 0 {
			return fmt.Errorf("the %s limit is %d: want a positive number", c.name, *c.value)
		}
	}
	l = l.withDefaults()
	switch {
	case l.MaxPacketSize < smallestPacketLimit || l.MaxPacketSize > largestPacketLimit:
		return fmt.Errorf("the packet size limit is %d: want %d to %d bytes", l.MaxPacketSize, smallestPacketLimit, largestPacketLimit)
	case l.HandshakeTimeout < 0:
		return fmt.Errorf("the handshake timeout is %v: want a positive duration", l.HandshakeTimeout)
	case l.WriteTimeout < 0:
		return fmt.Errorf("the write timeout is %v: want a positive duration", l.WriteTimeout)
	case l.MaxSessionExpiry < 0 || l.MaxSessionExpiry%time.Second != 0:
		return fmt.Errorf("the session expiry limit is %v: want a positive number of whole seconds", l.MaxSessionExpiry)
	}
	return nil
}

// A count is a limit that is a number.
type count struct {
	name      string
	value     *int
	byDefault int
}

func (l *Limits) counts() []count {
	return []count{
		{"packet size", &l.MaxPacketSize, DefaultMaxPacketSize},
		{"connection", &l.MaxConnections, DefaultMaxConnections},
		{"client id", &l.MaxClientIDLength, DefaultMaxClientIDLength},
		{"handshake", &l.MaxHandshakes, DefaultMaxHandshakes},
		{"queued message", &l.MaxQueuedMessages, DefaultMaxQueuedMessages},
		{"queued byte", &l.MaxQueuedBytes, DefaultMaxQueuedBytes},
		{"total queued byte", &l.MaxTotalQueuedBytes, DefaultMaxTotalQueuedBytes},
		{"pending write", &l.MaxPendingWrites, math.MaxInt},
		{"retained message", &l.MaxRetainedMessages, DefaultMaxRetainedMessages},
		{"retained byte", &l.MaxRetainedBytes, DefaultMaxRetainedBytes},
		{"subscription", &l.MaxSubscriptions, DefaultMaxSubscriptions},
		{"topic level", &l.MaxTopicLevels, DefaultMaxTopicLevels},
		{"session", &l.MaxSessions, DefaultMaxSessions},
	}
}

func (l Limits) withDefaults() Limits {
	for _, c := range l.counts() {
		*c.value = cmp.Or(*c.value, c.byDefault)
	}
	l.MaxPendingWrites = min(l.MaxPendingWrites, (l.MaxQueuedMessages+1)/2)
	l.HandshakeTimeout = cmp.Or(l.HandshakeTimeout, DefaultHandshakeTimeout)
	l.WriteTimeout = cmp.Or(l.WriteTimeout, DefaultWriteTimeout)
	return l
}

func (l Limits) forBroker() broker.Limits {
	l = l.withDefaults()
	return broker.Limits{
		PacketSize: l.MaxPacketSize, ClientIDLength: l.MaxClientIDLength, TopicLevels: l.MaxTopicLevels,
		Connections: l.MaxConnections, Handshakes: l.MaxHandshakes,
		HandshakeTimeout: l.HandshakeTimeout, WriteTimeout: l.WriteTimeout, SessionExpiry: l.MaxSessionExpiry,
		Sessions: session.Limits{
			QueuedMessages: l.MaxQueuedMessages, QueuedBytes: l.MaxQueuedBytes, TotalQueuedBytes: l.MaxTotalQueuedBytes,
			PendingMessages: l.MaxPendingWrites, RetainedMessages: l.MaxRetainedMessages, RetainedBytes: l.MaxRetainedBytes,
			Subscriptions: l.MaxSubscriptions, Sessions: l.MaxSessions,
		},
	}
}
