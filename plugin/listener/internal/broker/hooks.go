package broker

import (
	"errors"
	"iter"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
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

// The two calls below come with every message. They do what mochi's do, in place:
// a packet is nearly 1 KB, and mochi's copies of it cost more than all else.

func (b *Broker) onPacketRead(cl *mqtt.Client, pk *packets.Packet) error {
	for h := range b.others(mqtt.OnPacketRead) {
		changed, err := h.OnPacketRead(cl, *pk)
		switch {
		case err == nil:
			*pk = changed
		case errors.Is(err, packets.ErrRejectPacket):
			return err
		}
	}
	return nil
}

func (b *Broker) onPublish(cl *mqtt.Client, pk *packets.Packet) error {
	for h := range b.others(mqtt.OnPublish) {
		changed, err := h.OnPublish(cl, *pk)
		if err != nil {
			return err
		}
		*pk = changed
	}
	return nil
}
