package plugin

import (
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/plugin/internal/feed"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// These are the methods that mochi calls only if presence is on.
const presenceCalls = 1<<mqtt.OnStarted | 1<<mqtt.OnConnect | 1<<mqtt.OnPublish |
	1<<mqtt.OnSubscribe | 1<<mqtt.OnSubscribed | 1<<mqtt.OnUnsubscribed

// OnStarted removes what a storage hook has restored from a time when presence was
// off, and anyone could retain a message on its topics.
func (h *Hook) OnStarted() {
	topics := h.opts.Server.Topics
	for name := range topics.Retained.GetAll() {
		if feed.Reserved(name) {
			topics.RetainMessage(packets.Packet{TopicName: name})
		}
	}
}

// OnConnect refuses a will that would forge presence, and a client id that other
// brokers could not be told of.
func (h *Hook) OnConnect(cl *mqtt.Client, _ packets.Packet) error {
	var refusal, before5 packets.Code
	switch will := &cl.Properties.Will; {
	case will.Flag != 0 && feed.Reserved(will.TopicName):
		refusal, before5 = packets.ErrNotAuthorized, packets.Err3NotAuthorized
	case len(cl.ID) > cluster.MaxText && h.opts.shared():
		refusal, before5 = packets.ErrClientIdentifierNotValid, packets.Err3ClientIdentifierNotValid
	default:
		return nil
	}
	if cl.Properties.ProtocolVersion < 5 {
		refusal = before5
	}
	_ = cl.WritePacket(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connack}, ReasonCode: refusal.Code})
	return refusal
}

// OnPublish counts a device's data. It runs after the ACL, with any topic alias
// resolved. It drops forged presence, even the inline client's, which may be answering
// to a Response Topic.
func (h *Hook) OnPublish(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	done := counted(cl, pk.TopicName, link.Erases(pk.FixedHeader.Retain, pk.Payload))
	switch {
	case done:
		return pk, nil
	case cl.Properties.ProtocolVersion == 5 && pk.FixedHeader.Qos == 1:
		return pk, packets.ErrNotAuthorized
	}
	return pk, packets.CodeSuccessIgnore // after any other error, mochi would still publish it
}

// counted is OnPublish for any message but forged presence.
func counted(cl *mqtt.Client, topic string, erases bool) (done bool) {
	if feed.Reserved(topic) {
		return false
	}
	if _, l := connOf(cl); l != nil {
		l.Published(topic)
		if !erases { // as a gateway does for a child that has left
			l.Relayed(topic)
		}
	}
	return true
}

// OnSubscribe refuses shared subscriptions to presence, since nobody who shares
// it would know a device's state.
func (h *Hook) OnSubscribe(_ *mqtt.Client, pk packets.Packet) packets.Packet {
	for i, sub := range pk.Filters {
		if feed.MatchesShared(sub.Filter) {
			pk.Filters[i].Filter = "" // which is refused as invalid
		}
	}
	return pk
}

// OnSubscribed starts subscriptions to presence.
func (h *Hook) OnSubscribed(cl *mqtt.Client, pk packets.Packet, codes []byte) {
	c, _ := connOf(cl)
	h.feeds.Subscribed(cl, c, pk.Filters, codes)
}

// OnUnsubscribed ends subscriptions to presence.
func (h *Hook) OnUnsubscribed(cl *mqtt.Client, pk packets.Packet) {
	c, _ := connOf(cl)
	h.feeds.Unsubscribed(cl, c, pk.Filters)
}
