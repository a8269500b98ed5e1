package auth

import (
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// OnACLCheck reports whether a client may publish to a topic, or be sent a
// message on it. A filter with a wildcard may always be subscribed to, so ask
// about each message's own topic. Any goroutine may call it: it takes no lock
// and allocates nothing.
func (h *Hook) OnACLCheck(cl *mqtt.Client, topic string, write bool) bool {
	r := h.rules.Load()
	switch {
	case r.acl == nil:
		return true
	case write:
		return r.mayWrite(cl, topic)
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
		if h.server.Topics.Subscribe(cl.ID, sub) {
			atomic.AddInt64(&h.server.Info.Subscriptions, 1)
		}
		cl.State.Subscriptions.Add(sub.Filter, sub)
		codes[i] = min(sub.Qos, h.Opts.Capabilities.MaximumQos) // SUBACK shares the slice
	}
}

// OnPacketRead prepares a PUBLISH for mochi's ACL check.
func (h *Hook) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if pk.FixedHeader.Type != packets.Publish {
		return pk, nil
	}
	// mochi looks up an alias only after the check.
	if pk.Properties.TopicAliasFlag && pk.Properties.TopicAlias > 0 {
		pk.TopicName = cl.State.TopicAliases.Inbound.Set(pk.Properties.TopicAlias, pk.TopicName)
	}
	// On a denial, mochi disconnects an MQTT 3 client, which then resends the
	// message for ever; to a $SYS topic it does not answer at all. Mosquitto
	// acknowledges and drops. mochi drops quietly at QoS 0.
	topic := pk.TopicName
	if pk.FixedHeader.Qos == 0 || topic == "" || cl.Properties.ProtocolVersion == 5 && topic[0] != '$' ||
		h.OnACLCheck(cl, topic, true) || hasWildcard(topic) {
		return pk, nil
	}
	ack := packets.Packet{PacketID: pk.PacketID, ReasonCode: packets.ErrNotAuthorized.Code}
	if ack.FixedHeader.Type = packets.Puback; pk.FixedHeader.Qos == 2 {
		ack.FixedHeader.Type = packets.Pubrec
	}
	_ = cl.WritePacket(ack) // the next read fails too
	pk.FixedHeader.Qos, pk.PacketID = 0, 0
	return pk, nil
}
