package stock

import (
	"encoding/binary"
	"iter"
	"slices"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// A window honours a client's Receive Maximum [MQTT-3.3.4-9]. mochi's own attempt stops
// delivering after a burst and can deadlock the server, so it is told that there is no
// limit, and the window holds back what it sends too soon. Its outbox's mutex guards it.
type window struct {
	size    int
	unacked map[uint16]struct{} // packet ids
	held    [][]byte            // messages above QoS 0, in order
}

// takeWindow returns the client's window, or nil if it asked for none.
func takeWindow(cl *mqtt.Client) *window {
	props := &cl.Properties.Props
	props.TopicAliasMaximum = 0 // a message may overtake the one that would define its alias
	if props.ReceiveMaximum == 0 {
		return nil
	}
	w := &window{size: int(props.ReceiveMaximum), unacked: map[uint16]struct{}{}}
	props.ReceiveMaximum = 0
	cl.State.Inflight.ResetSendQuota(0)
	return w
}

// admit reports whether a packet may be sent now. If not, it keeps a copy for next.
func (w *window) admit(packet []byte) bool {
	id := messageID(packet)
	switch {
	case id == 0:
		return true
	case len(w.held) > 0 || len(w.unacked) >= w.size:
		w.held = append(w.held, slices.Clone(packet))
		return false
	}
	w.unacked[id] = struct{}{}
	return true
}

// release frees a message's place, and returns the held message that takes it, if any.
func (w *window) release(id uint16) (next []byte) {
	delete(w.unacked, id)
	if len(w.held) == 0 || len(w.unacked) >= w.size {
		return nil
	}
	next = w.held[0]
	w.held[0], w.held = nil, w.held[1:]
	w.unacked[messageID(next)] = struct{}{}
	return next
}

func packetType(packet []byte) byte { return packet[0] >> 4 }

// messageID returns the packet id of a PUBLISH above QoS 0, and 0 for any other packet.
func messageID(packet []byte) uint16 {
	const qosBits = 0b0110
	if packetType(packet) != packets.Publish || packet[0]&qosBits == 0 {
		return 0
	}
	_, width := binary.Uvarint(packet[1:])
	topic := packet[1+width:]
	return binary.BigEndian.Uint16(topic[2+int(binary.BigEndian.Uint16(topic)):])
}

// split yields the MQTT packets in p; mochi gathers small ones into one write.
func split(p []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(p) > 0 {
			remaining, width := binary.Uvarint(p[1:]) // the same encoding as MQTT's
			n := min(1+max(width, 0)+int(remaining), len(p))
			if !yield(p[:n]) {
				return
			}
			p = p[n:]
		}
	}
}
