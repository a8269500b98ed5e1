package broker

import (
	"bytes"
	"errors"
	"iter"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// others yields the hooks that provide a call, but for the broker's own. That one
// thus hears only of what mochi does.
func (b *Broker) others(call byte) iter.Seq[mqtt.Hook] {
	return func(yield func(mqtt.Hook) bool) {
		for _, h := range b.hooks.GetAll() {
			if h.Provides(call) && h != mqtt.Hook(b.mochi) && !yield(h) {
				return
			}
		}
	}
}

// An inbound is a client's packet while it is being handled.
type inbound struct {
	packets.Packet
	borrowed bool // its payload is still a part of the read buffer
}

// own returns the packet for a hook or a queue, which may keep it.
func (in *inbound) own() *packets.Packet {
	if in.borrowed {
		in.Payload, in.borrowed = bytes.Clone(in.Payload), false
	}
	return &in.Packet
}

// The two calls below come with every message. They do what mochi's do, with fewer
// copies of the packet. See [link.Shortcuts].

func (b *Broker) onPacketRead(cl *mqtt.Client, in *inbound) error {
	for h := range b.others(mqtt.OnPacketRead) {
		if shortcut := link.ShortcutsOf(h).OnPacketRead; shortcut != nil && shortcut(cl, in.FixedHeader.Type) {
			continue
		}
		changed, err := h.OnPacketRead(cl, *in.own())
		switch {
		case err == nil:
			in.Packet = changed
		case errors.Is(err, packets.ErrRejectPacket):
			return err
		}
	}
	return nil
}

func (b *Broker) onPublish(cl *mqtt.Client, in *inbound) error {
	for h := range b.others(mqtt.OnPublish) {
		erases := link.Erases(in.FixedHeader.Retain, in.Payload)
		if shortcut := link.ShortcutsOf(h).OnPublish; shortcut != nil && shortcut(cl, in.TopicName, erases) {
			continue
		}
		b.stamp(&in.Packet)
		changed, err := h.OnPublish(cl, *in.own())
		if err != nil {
			return err
		}
		in.Packet = changed
	}
	return nil
}
