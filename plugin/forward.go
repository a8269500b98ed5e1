package plugin

import (
	"bytes"
	"cmp"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// When a persistent session resumes, mochi copies its messages to the new client. A
// publisher that has already looked up the old one then stores its message there,
// and it is lost, although it has been acknowledged.

// awaitResume holds a publisher while the subscriber's session begins or resumes.
// Nothing may overtake CONNACK, or the messages that are resent after it.
func (s *session) awaitResume() {
	s = cmp.Or(s.heir.Load(), s)
	for waited := time.Duration(0); !s.accepted.Load() && !s.ended() && waited < writerPatience; waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
}

// forward runs on such a publisher's goroutine, and passes the message on.
func (h *Hook) forward(old *mqtt.Client, pk packets.Packet) {
	server := h.opts.Server
	for start := time.Now(); time.Since(start) < writerPatience; time.Sleep(100 * time.Microsecond) {
		next, ok := server.Clients.Get(old.ID)
		if next == old {
			continue
		}
		if !ok || next.Properties.Clean {
			return
		}
		if kept, ok := next.State.Inflight.Get(pk.PacketID); ok && pk.FixedHeader.Qos == 2 &&
			kept.TopicName == pk.TopicName && bytes.Equal(kept.Payload, pk.Payload) {
			return // it was just in time for the copy
		}
		s := sessionOf(next)
		if s == nil || next.IsTakenOver() || !s.accepted.Load() {
			continue
		}
		id, err := next.NextPacketID()
		if err != nil {
			break
		}
		pk.PacketID = uint16(id)
		s.ids.latest.Store(id)
		next.State.Inflight.Set(pk)
		atomic.AddInt64(&server.Info.Inflight, 1)
		pk.FixedHeader.Dup = true // like the others that are resent, it has no place in the channel
		_ = next.WritePacket(pk)
		return
	}
	h.dropped(old)
}
