// Package durable is where the listener's MQTT state meets the file that keeps it:
// the records, and the changes to them that have yet to be written. It knows neither
// sockets nor SQL.
//
// The ids of sessions, messages, deliveries and wills come from one counter, and are
// never reused while anything refers to them. Times are in Unix milliseconds.
package durable

// A Session is a persistent MQTT session.
type Session struct {
	ID     int64
	Client Client
	Clean  bool
	Expiry uint32 // seconds for which it outlasts a connection; the largest value is for ever
	LeftAt int64  // 0 while the client is connected
}

// A Client is whom a session or a will belongs to.
type Client struct {
	ID, Username     string
	Remote, Listener string
	Version          byte // of MQTT: 3, 4 or 5
}

// A SubscriptionKey names a subscription.
type SubscriptionKey struct {
	Session int64
	Filter  string
}

// A Subscription is one filter of a session.
type Subscription struct {
	SubscriptionKey
	Identifier                 int32 // 0 for none
	QoS, RetainHandling        byte
	NoLocal, RetainAsPublished bool
}

// A Message is stored once for all the queues that it is in, and once more, under
// another ID, if it is retained.
type Message struct {
	ID      int64
	Topic   string
	Payload []byte
	// Properties are those that subscribers get unaltered: payload format, content
	// type, response topic, correlation data and user properties. They are encoded as
	// in MQTT 5, without the length in front.
	Properties string
	Origin     string // the publisher's client id
	CreatedAt  int64
	ExpiresAt  int64 // 0 for never
	QoS        byte
	Retain     bool
}

// A Delivery is a place in a session's queue, which is in order of ID.
type Delivery struct {
	ID, Session int64
	Message     int64  // 0 once the client has sent PUBREC, so that PUBREL is due
	Identifiers string // of subscriptions, encoded like a message's properties
	PacketID    uint16
	QoS         byte
	Retain      bool
	// Sent is kept up to date only while the client is away. Whatever is queued for
	// one that was connected at a crash may have been sent.
	Sent bool
}

// A Receipt is a client's own QoS 2 message that has been taken and not released.
type Receipt struct {
	Session  int64
	PacketID uint16
}

// A Will is one that has to outlive a crash, because it is retained or delayed.
type Will struct {
	ID         int64
	Session    int64 // that it waits in if it is delayed, or else 0
	Client     Client
	Topic      string
	Payload    []byte
	Properties string // as in a message
	Lifetime   uint32 // its Message Expiry Interval, in seconds
	Delay      uint32 // in seconds
	QoS        byte
	Retain     bool
}

// State is all that a file holds. Records with an ID are in order of it.
type State struct {
	Sessions      []Session
	Subscriptions []Subscription
	Messages      []Message
	Deliveries    []Delivery
	Receipts      []Receipt
	Retained      []Message
	Wills         []Will
	AliveUntil    int64 // as in the last [Changes]
}

// A Keeper is the hook that listener.Attach adds.
type Keeper interface {
	// Keep gives it what an earlier run left, before the server serves. It returns
	// the journal of what happens from then on, or an error if it is too late or the
	// state contradicts itself.
	Keep(*State) (Journal, error)
}

// A Journal gathers changes for one writer, which takes them a batch at a time.
type Journal interface {
	// Changed has a token once there is something to take.
	Changed() <-chan struct{}
	// Awaited has a token once a client waits for what there is to take.
	Awaited() <-chan struct{}
	// Take returns the changes since the last call, which may be none. They must be
	// written in one transaction, and then be Committed, before the next are taken.
	Take() *Changes
	// Committed lets out the acknowledgements that waited for the last changes taken.
	Committed()
}
