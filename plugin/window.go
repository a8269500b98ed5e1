package plugin

import (
	"encoding/binary"
	"slices"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// A window honours a client's Receive Maximum [MQTT-3.3.4-9]. mochi's own
// attempt stops delivering after a burst and can deadlock the server, so it is
// told that there is no limit, and the outbox holds back what it sends too soon.
//
// A window is guarded by its outbox's mutex.
type window struct {
	size    int
	unacked map[uint16]struct{} // packet ids
	held    [][]byte            // in order; QoS 0 waits too, so as not to overtake
}

// takeWindow returns the client's window, or nil if it asked for none.
func takeWindow(cl *mqtt.Client) *window {
	props := &cl.Properties.Props
	props.TopicAliasMaximum = 0 // a message may overtake the one that would define its alias
	if props.ReceiveMaximum == 0 {
		return nil
	}
	w := &window{size: int(props.ReceiveMaximum)}
	props.ReceiveMaximum = 0
	cl.State.Inflight.ResetSendQuota(0)
	return w
}

// admit reports whether there is room for a PUBLISH, and takes it.
func (w *window) admit(publish []byte) bool {
	id := packetID(publish)
	if id == 0 {
		return true
	}
	if len(w.unacked) >= w.size {
		return false
	}
	if w.unacked == nil {
		w.unacked = make(map[uint16]struct{})
	}
	w.unacked[id] = struct{}{}
	return true
}

// sendOrHold sends the packets in p, apart from those that must wait.
func (o *outbox) sendOrHold(p []byte) {
	from, to := 0, 0 // the run of packets that may go
	for packet := range split(p) {
		if o.hold(packet) {
			o.send(p[from:to])
			from = to + len(packet)
		}
		to += len(packet)
	}
	o.send(p[from:to])
}

// hold keeps a packet that must wait, and reports whether it did.
func (o *outbox) hold(packet []byte) bool {
	switch w := o.window; packetType(packet) {
	case packets.Pingreq: // stands in for a message that was too large
		return true
	case packets.Puback, packets.Pubrec:
		if o.withholders > 0 {
			o.acks = append(o.acks, packet...)
		}
		return o.withholders > 0
	case packets.Publish:
		if w == nil || len(w.held) == 0 && w.admit(packet) {
			return false
		}
		// mochi bounds the messages in flight, unless they expire or the client
		// acknowledges what it has not been sent. Nothing bounds those at QoS 0.
		switch limit := int(o.session.hook.Opts.Capabilities.MaximumInflight); {
		case packetID(packet) == 0 && len(w.held) >= limit/2:
			return false // better out of order than lost
		case len(w.held) >= 2*limit:
			o.session.evict(storage.EndSlowConsumer)
		default:
			w.held = append(w.held, slices.Clone(packet))
		}
		return true
	}
	return false
}

// withholdAcks changes the number of subscribers for whose sake the client gets
// no acknowledgements of its messages.
func (o *outbox) withholdAcks(change int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.withholders += change; o.withholders == 0 && !o.closed.Load() {
		o.send(o.acks)
		o.acks = nil
	}
}

// waitForWindow is for a sender that mochi does not hold back. It gives a
// client without a window one of the given size.
func (o *outbox) waitForWindow(size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.window == nil {
		o.window = &window{size: size}
	}
	for (len(o.backlog) >= highWater || len(o.window.held) > 0) && !o.closed.Load() {
		o.waitForRoom()
	}
}

// acknowledged frees a message's place in the window, for those that are held.
func (o *outbox) acknowledged(id uint16) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.window
	if w == nil || o.closed.Load() {
		return
	}
	delete(w.unacked, id)
	for len(w.held) > 0 && w.admit(w.held[0]) {
		o.send(w.held[0])
		w.held[0], w.held = nil, w.held[1:]
	}
	o.madeRoom()
}

// packetID returns the id of a PUBLISH, which is 0 at QoS 0.
func packetID(publish []byte) uint16 {
	const qosBits = 0b0110
	if publish[0]&qosBits == 0 {
		return 0
	}
	_, width := binary.Uvarint(publish[1:])
	topic := publish[1+width:]
	return binary.BigEndian.Uint16(topic[2+int(binary.BigEndian.Uint16(topic)):])
}
