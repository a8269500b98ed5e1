package auth

import (
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// OnWill empties a will that the rules now in force forbid. A hook cannot
// cancel a will, but an empty topic matches no subscription.
func (h *Hook) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	if !h.rules.Load().mayWrite(cl, will.TopicName) {
		return mqtt.Will{}, nil
	}
	if l := h.loginOf(cl); l != nil {
		l.will.Store(new(will.TopicName))
	}
	return will, nil
}

// OnWillSent notes that no will is waiting any more.
func (h *Hook) OnWillSent(cl *mqtt.Client, _ packets.Packet) {
	if l := h.loginOf(cl); l != nil {
		l.will.Store(nil)
	}
}

// OnDisconnect notes that a delayed will is now in mochi's keeping.
func (h *Hook) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if l := h.loginOf(cl); l != nil {
		l.ended.Store(true)
		h.withdrawWill(cl, l) // in case of a reload since OnWill
	}
}

// withdrawWill empties a delayed will that has become forbidden. mochi keeps
// those out of reach, but it answers a second CONNECT by filing the client's
// will again, which takes it through OnWill and replaces the one that waits.
func (h *Hook) withdrawWill(cl *mqtt.Client, l *login) {
	topic := l.will.Load()
	if topic == nil || !l.ended.Load() || h.rules.Load().mayWrite(cl, *topic) {
		return
	}
	if current, _ := h.server.Clients.Get(cl.ID); current == cl && l.will.CompareAndSwap(topic, nil) {
		_ = h.server.InjectPacket(cl, packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connect}})
	}
}
