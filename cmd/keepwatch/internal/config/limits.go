package config

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/listener"
)

// Limits bound what clients can cost. See [listener.Limits].
type Limits struct {
	MaxPacketSize       Size          `key:"max_packet_size"`
	MaxConnections      int           `key:"max_connections" range:"1"`
	MaxClientIDLength   int           `key:"max_client_id_length" range:"1 65535"`
	MaxHandshakes       int           `key:"max_handshakes" range:"1"`
	HandshakeTimeout    time.Duration `key:"handshake_timeout"`
	WriteTimeout        time.Duration `key:"write_timeout"`
	MaxQueuedMessages   int           `key:"max_queued_messages" range:"1"`
	MaxQueuedBytes      Size          `key:"max_queued_bytes"`
	MaxTotalQueuedBytes Size          `key:"max_total_queued_bytes"`
	MaxPendingWrites    int           `key:"max_pending_writes" range:"1"`
	MaxRetainedMessages int           `key:"max_retained_messages" range:"1"`
	MaxRetainedBytes    Size          `key:"max_retained_bytes"`
	MaxSubscriptions    int           `key:"max_subscriptions" range:"1"`
	MaxTopicLevels      int           `key:"max_topic_levels" range:"1"`
	MaxSessions         int           `key:"max_sessions" range:"1"`
	MaxSessionExpiry    time.Duration `key:"max_session_expiry"`
}

// defaultLimits leaves MaxPendingWrites to the listener, which derives it.
func defaultLimits() Limits {
	return Limits{
		MaxPacketSize:       listener.DefaultMaxPacketSize,
		MaxConnections:      listener.DefaultMaxConnections,
		MaxClientIDLength:   listener.DefaultMaxClientIDLength,
		MaxHandshakes:       listener.DefaultMaxHandshakes,
		HandshakeTimeout:    listener.DefaultHandshakeTimeout,
		WriteTimeout:        listener.DefaultWriteTimeout,
		MaxQueuedMessages:   listener.DefaultMaxQueuedMessages,
		MaxQueuedBytes:      listener.DefaultMaxQueuedBytes,
		MaxTotalQueuedBytes: listener.DefaultMaxTotalQueuedBytes,
		MaxRetainedMessages: listener.DefaultMaxRetainedMessages,
		MaxRetainedBytes:    listener.DefaultMaxRetainedBytes,
		MaxSubscriptions:    listener.DefaultMaxSubscriptions,
		MaxTopicLevels:      listener.DefaultMaxTopicLevels,
		MaxSessions:         listener.DefaultMaxSessions,
	}
}

// Listener returns the limits in the form that the listeners take.
func (l Limits) Listener() listener.Limits {
	return listener.Limits{
		MaxPacketSize:       int(l.MaxPacketSize),
		MaxConnections:      l.MaxConnections,
		MaxClientIDLength:   l.MaxClientIDLength,
		MaxHandshakes:       l.MaxHandshakes,
		HandshakeTimeout:    l.HandshakeTimeout,
		WriteTimeout:        l.WriteTimeout,
		MaxQueuedMessages:   l.MaxQueuedMessages,
		MaxQueuedBytes:      int(l.MaxQueuedBytes),
		MaxTotalQueuedBytes: int(l.MaxTotalQueuedBytes),
		MaxPendingWrites:    l.MaxPendingWrites,
		MaxRetainedMessages: l.MaxRetainedMessages,
		MaxRetainedBytes:    int(l.MaxRetainedBytes),
		MaxSubscriptions:    l.MaxSubscriptions,
		MaxTopicLevels:      l.MaxTopicLevels,
		MaxSessions:         l.MaxSessions,
		MaxSessionExpiry:    l.MaxSessionExpiry,
	}
}

func (l Limits) validate() (string, error) {
	switch {
	case l.HandshakeTimeout == 0:
		return "handshake_timeout", errZero
	case l.WriteTimeout == 0:
		return "write_timeout", errZero
	}
	if err := (listener.Limits{MaxPacketSize: int(l.MaxPacketSize)}).Validate(); err != nil {
		return "max_packet_size", err
	}
	if err := (listener.Limits{MaxSessionExpiry: l.MaxSessionExpiry}).Validate(); err != nil {
		return "max_session_expiry", err
	}
	return "", l.Listener().Validate()
}
