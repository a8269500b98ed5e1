package storage

import "time"

// A Session is one session lease: one connection's right to stay, granted at
// CONNECT, renewed by anything the device sends, and ended for one reason.
//
// Its instants are read from the wall clock and its durations from the
// monotonic clock, so after a step of the wall clock only the durations and
// the order of IDs can be relied on.
type Session struct {
	ID       int64  // rises in the order in which sessions began
	Node     string // the broker that it was on
	ClientID string // of its device
	// MQTTClientID is the id in CONNECT if the device is known by its user name, and
	// otherwise empty.
	MQTTClientID string
	Name         string // in the inventory now; set when read from the audit
	Username     string
	RemoteAddr   string
	Listener     string
	Protocol     Protocol
	Group        string // that a rule gave it
	// NonDevice is true of a client that is not a device: a rule ignores it, its id
	// is made up, or another connection stands for its device.
	NonDevice bool
	// ExpectsData is true if a rule says how often the device must publish.
	ExpectsData bool

	Keepalive time.Duration // the keepalive in force; 0 if there is none
	Timeout   time.Duration // the silence that ends the session; 0 is unlimited

	ConnectedAt time.Time
	LastSeenAt  time.Time
	LastPacket  string        // such as "PINGREQ"
	LongestGap  time.Duration // between two packets, leaving out those that span a stall

	// These are zero while the session is open.
	EndedAt   time.Time
	Duration  time.Duration
	EndReason EndReason
	Sleep     time.Duration // how long a rule lets the device sleep after LastSeenAt; set while open too
}

// ExpiresAt returns when the lease runs out unless it is renewed, or the zero
// time if it is unlimited.
func (s Session) ExpiresAt() time.Time {
	if s.Timeout == 0 {
		return time.Time{}
	}
	return s.LastSeenAt.Add(s.Timeout)
}

// Gateway returns the gateway whose child the session is of, or "" if it is a connection's.
func (s Session) Gateway() string {
	if s.Protocol != Child {
		return ""
	}
	return s.Listener
}

// A Timeout is a silence that outlasted its limit.
type Timeout struct {
	ID         int64  // set when read from the audit
	Node       string // the broker that found it
	SessionID  int64
	ClientID   string
	Name       string // in the inventory now; set when read from the audit
	RemoteAddr string
	Kind       TimeoutKind
	Topic      string // the filter on which data was missed; "" if any topic would have done

	Limit      time.Duration // the silence that was allowed
	Silence    time.Duration // the silence that was measured
	LastPacket string        // such as "PINGREQ"
	LastSeenAt time.Time
	TimedOutAt time.Time

	// Enforced is false if the silence was only recorded, and the device kept
	// its connection.
	Enforced bool
}

// A Stall is a stretch of time in which the broker did not run, and so could
// not hear anyone.
type Stall struct {
	EndedAt  time.Time
	Duration time.Duration
}

// Protocol is the protocol level of a CONNECT packet.
type Protocol uint8

// The MQTT versions.
const (
	MQTT31  Protocol = 3
	MQTT311 Protocol = 4
	MQTT5   Protocol = 5
)

// Child is the protocol of a session that is no connection, but a stretch in which the
// child of a gateway was alive. Its Listener is the gateway's id.
const Child Protocol = 1

// String returns the version's name: "3.1", "3.1.1" or "5", or else "child".
func (p Protocol) String() string {
	switch p {
	case Child:
		return "child"
	case MQTT31:
		return "3.1"
	case MQTT311:
		return "3.1.1"
	case MQTT5:
		return "5"
	}
	return "unknown"
}

// EndReason says why a session ended.
type EndReason string

// The reasons for which a session ends.
const (
	EndTimeout        EndReason = "timeout"         // silent past its limit
	EndDisconnect     EndReason = "disconnect"      // the device sent DISCONNECT
	EndConnectionLost EndReason = "connection_lost" // closed or reset without DISCONNECT
	EndTakenOver      EndReason = "taken_over"      // another connection brought the same client id
	EndKicked         EndReason = "kicked"          // the operator or the embedding program ended it
	EndProtocolError  EndReason = "protocol_error"  // the device broke a rule of MQTT or of the broker
	EndSlowConsumer   EndReason = "slow_consumer"   // the device stopped taking what was sent to it
	EndShutdown       EndReason = "shutdown"        // the broker stopped in good order
	EndBrokerCrash    EndReason = "broker_crash"    // its broker died
	EndRestore        EndReason = "restore"         // it was open when the backup was taken that this audit comes from
	EndGateway        EndReason = "gateway"         // it is a child, and its gateway went
)

// EndReasons lists every EndReason.
func EndReasons() []EndReason {
	return []EndReason{
		EndTimeout, EndDisconnect, EndConnectionLost, EndTakenOver, EndKicked,
		EndProtocolError, EndSlowConsumer, EndShutdown, EndBrokerCrash, EndRestore, EndGateway,
	}
}

// TimeoutKind says what a device failed to send.
type TimeoutKind string

// The kinds of timeout.
const (
	KindKeepalive TimeoutKind = "keepalive" // any packet at all
	KindData      TimeoutKind = "data"      // a PUBLISH
	KindWake      TimeoutKind = "wake"      // a CONNECT, after sleep
)

// TimeoutKinds lists every TimeoutKind.
func TimeoutKinds() []TimeoutKind {
	return []TimeoutKind{KindKeepalive, KindData, KindWake}
}
