package plugin

import (
	"bytes"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// dropLogEvery spaces out the warnings about dropped messages.
const dropLogEvery = 10 * time.Second

// discardIfTooLarge gives up on a message that is larger than its subscriber
// accepts [MQTT-3.1.2-25]. mochi does not send it, but keeps it in flight for
// ever, and tells nobody. It reports whether the message was too large.
func (s *session) discardIfTooLarge(pk packets.Packet) bool {
	var encoded bytes.Buffer
	if _ = pk.PublishEncode(&encoded); encoded.Len() <= int(pk.Mods.MaxSize) {
		return false
	}
	if pk.FixedHeader.Qos > 0 && s.client.State.Inflight.Delete(pk.PacketID) {
		atomic.AddInt64(&s.hook.opts.Server.Info.Inflight, -1)
	}
	s.hook.dropped(s.client)
	return true
}

// dropped counts a message that the hook could not keep for a client.
func (h *Hook) dropped(cl *mqtt.Client) {
	atomic.AddInt64(&h.opts.Server.Info.MessagesDropped, 1)
	h.warnOfDrops(cl)
}

func (h *Hook) droppedMessages() int64 {
	info := h.opts.Server.Info
	return atomic.LoadInt64(&info.MessagesDropped) + atomic.LoadInt64(&info.InflightDropped)
}

func (h *Hook) warnOfDrops(cl *mqtt.Client) {
	const message = "messages are being dropped: their subscriber's queue is full, or they are larger than it accepts"
	if _, ok := h.warnings.Allow(message, dropLogEvery); ok {
		go h.Log.Warn(message, "client", cl.ID, "dropped_in_all", h.droppedMessages())
	}
}
