package plugin

import (
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// These are the methods that mochi calls only if presence is on.
const presenceCalls = 1<<mqtt.OnConnect | 1<<mqtt.OnPublish |
	1<<mqtt.OnSubscribe | 1<<mqtt.OnSubscribed | 1<<mqtt.OnUnsubscribed

// reserved reports whether a subscriber to all presence would get the topic.
func reserved(topic string) bool {
	rest, ok := strings.CutPrefix(topic, PresenceTopic[:len(PresenceTopic)-1])
	return ok && (rest == "" || rest[0] == '/')
}

// dropForgedPresence removes what a storage hook has restored from a time when
// presence was off, and anyone could retain a message on its topics.
func (h *Hook) dropForgedPresence() {
	topics := h.opts.Server.Topics
	for name := range topics.Retained.GetAll() {
		if reserved(name) {
			topics.RetainMessage(packets.Packet{TopicName: name})
		}
	}
}

// OnConnect refuses a will that would forge presence, since mochi checks no wills,
// and a client id that other brokers could not be told of.
func (h *Hook) OnConnect(cl *mqtt.Client, _ packets.Packet) error {
	var refusal, before5 packets.Code
	switch will := &cl.Properties.Will; {
	case will.Flag != 0 && reserved(will.TopicName):
		refusal, before5 = packets.ErrNotAuthorized, packets.Err3NotAuthorized
	case h.shared && len(cl.ID) > storage.MaxSharedText:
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

// OnPublish runs after the ACL, with any topic alias resolved. It drops forged
// presence, even the inline client's, which may be answering to a Response Topic.
func (h *Hook) OnPublish(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if reserved(pk.TopicName) {
		if cl.Properties.ProtocolVersion == 5 && pk.FixedHeader.Qos == 1 {
			return pk, packets.ErrNotAuthorized
		}
		return pk, packets.CodeSuccessIgnore // after any other error, mochi would still publish it
	}
	if s := sessionOf(cl); s != nil {
		s.published(pk.TopicName)
	}
	return pk, nil
}

// OnSubscribe refuses shared subscriptions to presence, since nobody who shares
// it would know a device's state.
func (h *Hook) OnSubscribe(_ *mqtt.Client, pk packets.Packet) packets.Packet {
	for i, sub := range pk.Filters {
		if parts := strings.SplitN(sub.Filter, "/", 3); len(parts) == 3 && mqtt.IsSharedFilter(sub.Filter) {
			if _, ok := watchedBy(parts[2]); ok {
				pk.Filters[i].Filter = "" // which mochi refuses as invalid
			}
		}
	}
	return pk
}

// OnSubscribed keeps the subscriptions to presence until SUBACK is out. A later
// hook may yet change what is granted.
func (h *Hook) OnSubscribed(cl *mqtt.Client, pk packets.Packet, granted []byte) {
	if s := sessionOf(cl); s != nil {
		for i, sub := range pk.Filters {
			s.queueSubscription(sub, &granted[i])
		}
	}
}

// OnUnsubscribed ends subscriptions to presence.
func (h *Hook) OnUnsubscribed(cl *mqtt.Client, pk packets.Packet) {
	if s := sessionOf(cl); s != nil && !s.ended() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, sub := range pk.Filters {
			h.presence.unsubscribe(s, sub.Filter)
		}
	}
}

// resumeSubscriptions takes up those of a persistent session. It has missed the
// changes while it was away, so it gets a snapshot whatever it first asked for.
func (s *session) resumeSubscriptions() {
	if s.hook.presence != nil && s.client.State.Subscriptions.Len() > 0 {
		for _, sub := range s.client.State.Subscriptions.GetAll() {
			sub.RetainHandling = 0
			s.queueSubscription(sub, &sub.Qos)
		}
	}
}

// A wish is a subscription, and where to find the answer to it.
type wish struct {
	packets.Subscription
	granted *byte
}

// Only the reader calls queueSubscription and startSubscriptions.
func (s *session) queueSubscription(sub packets.Subscription, granted *byte) {
	if _, ok := watchedBy(sub.Filter); ok {
		s.subscribing = append(s.subscribing, wish{sub, granted})
	}
}

func (s *session) startSubscriptions() {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	for _, sub := range s.subscribing {
		if sub.Qos = *sub.granted; sub.Qos <= packets.CodeGrantedQos2.Code {
			s.hook.presence.subscribe(s, sub.Subscription)
		}
	}
	s.subscribing = nil
}
