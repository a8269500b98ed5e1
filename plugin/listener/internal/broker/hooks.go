package broker

import (
	"errors"
	"iter"
	"reflect"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// hooksOf returns a server's hooks, those that are added later too. It reads the
// only private part of mochi that keepwatch touches.
func hooksOf(server *mqtt.Server) (*mqtt.Hooks, error) {
	field := reflect.ValueOf(server).Elem().FieldByName("hooks")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*mqtt.Hooks]() {
		return nil, errors.New("this version of mochi keeps its hooks elsewhere: use the one in keepwatch's go.mod")
	}
	if field.IsNil() {
		return nil, errors.New("the server has not been set up: make it with mqtt.New")
	}
	return (*mqtt.Hooks)(field.UnsafePointer()), nil
}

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
