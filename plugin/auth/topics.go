package auth

import (
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// OnACLCheck reports whether a client may publish to a topic, or be sent a
// message on it. A filter with a wildcard may always be subscribed to, so ask
// about each message's own topic. Any goroutine may call it: it takes no lock
// and allocates nothing, unless it denies a publish.
func (h *Hook) OnACLCheck(cl *mqtt.Client, topic string, write bool) bool {
	r := h.rules.Load()
	switch {
	case r.acl == nil:
		return true
	case write:
		allowed := r.mayWrite(cl, topic)
		if !allowed && isStock(cl) { // keepwatch's listeners note it themselves
			h.noteDenial(cl, topic)
		}
		return allowed
	}
	return r.mayRead(cl, topic) || hasWildcard(topic)
}

// OnSubscribed grants the subscriptions that OnACLCheck refused, because it
// cannot tell a filter without wildcards from a delivery. Mosquitto grants them
// all, and they come alive if a reload allows their topic.
func (h *Hook) OnSubscribed(cl *mqtt.Client, pk packets.Packet, codes []byte) {
	for i, code := range codes {
		sub := pk.Filters[i]
		refused := code == packets.ErrNotAuthorized.Code || code == packets.ErrUnspecifiedError.Code
		if !refused || !mqtt.IsValidFilter(sub.Filter, false) {
			continue
		}
		codes[i] = min(sub.Qos, h.Opts.Capabilities.MaximumQos) // SUBACK shares the slice
		if isStock(cl) {
			h.subscribe(cl, sub)
		}
	}
}

// OnWill empties a will that the rules now in force forbid. A hook cannot
// cancel a will, but an empty topic matches no subscription.
func (h *Hook) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	if !h.rules.Load().mayWrite(cl, will.TopicName) {
		h.noteDenial(cl, will.TopicName)
		return mqtt.Will{}, nil
	}
	if will.WillDelayInterval > 0 && isStock(cl) {
		h.stock.wills.put(cl, &delayedWill{topic: will.TopicName})
	}
	return will, nil
}

// noteDenial has keepwatch's hook record a denied publish or will.
func (h *Hook) noteDenial(cl *mqtt.Client, topic string) {
	if recorder, ok := link.FindHook[link.Recorder](h.server); ok {
		recorder.RecordDenial(cl, topic)
	}
}
