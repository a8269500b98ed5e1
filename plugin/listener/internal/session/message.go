package session

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// A Message is one publish. Every queue that it is in shares it, so it must not be
// changed once the store has it.
type Message struct {
	Topic      string
	Payload    []byte
	Properties wire.Properties
	Origin     string // the publisher's client id
	Created    int64  // in Unix seconds, as mochi has it
	Expires    int64  // in Unix milliseconds, or 0 for never
	QoS        byte
	Retain     bool

	// These are guarded by the store's mutex.
	replaced   bool  // it was retained, and is no longer
	queues     int32 // that it is in
	deliveries int32 // of it that are stored
	id         int64 // while there are any
}

// The memory that a message and its place in a queue take, besides the content.
const (
	messageOverhead  = 128
	deliveryOverhead = 64
)

func (m *Message) size() int {
	return messageOverhead + len(m.Topic) + len(m.Payload) + len(m.Properties)
}

func (m *Message) expired() bool { return m.Expires != 0 && m.Expires <= time.Now().UnixMilli() }

// A Delivery is a message on its way to one session.
type Delivery struct {
	Message     *Message        // nil once the client has sent PUBREC, so that PUBREL is due
	Identifiers wire.Properties // of the subscriptions that match
	PacketID    uint16          // 0 at QoS 0
	QoS         byte
	Retain      bool
	Dup         bool // it may have been sent before
	Unchecked   bool // it was passed on by a member of its group, so the ACL has not been asked

	id       int64  // 0 unless it is stored
	batch    Batch  // that last changed it
	restored bool   // it is in flight only because it may have been sent, before a restart
	snapshot bool   // it is retained, and answers a SUBSCRIBE
	early    bool   // it came while a SUBSCRIBE was being answered
	group    *Group // that chose this session, if the subscription is shared
}

func (d *Delivery) size() int { return deliveryOverhead + len(d.Identifiers) }

func (d *Delivery) messageSize() int {
	if d.Message == nil {
		return 0
	}
	return d.Message.size()
}

// Publish returns the packet that carries the message now.
func (d *Delivery) Publish() wire.Publish {
	m := d.Message
	p := wire.Publish{
		Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, Identifiers: d.Identifiers,
		PacketID: d.PacketID, QoS: d.QoS, Retain: d.Retain, Dup: d.Dup,
	}
	if m.Expires != 0 { // [MQTT-3.3.2-6]
		p.Expiry = uint32(max((m.Expires-time.Now().UnixMilli()+999)/1000, 1))
	}
	return p
}

// A Will is a message that is published when its client has gone.
type Will struct {
	Topic      string
	Payload    []byte
	Properties wire.Properties
	Lifetime   uint32 // the Message Expiry Interval, which starts when it is published
	Delay      uint32 // in seconds
	QoS        byte
	Retain     bool
}

func (w *Will) size() int { return messageOverhead + len(w.Topic) + len(w.Payload) + len(w.Properties) }
