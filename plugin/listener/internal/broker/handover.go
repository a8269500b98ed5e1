package broker

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/storage"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// A session is in mochi's tables or in the broker's, and moves when its client comes
// through the other kind of listener. What a storage hook restores moves at the start.

// adoptRestored takes over what mochi has loaded from its storage hooks.
func (b *Broker) adoptRestored() {
	for _, pk := range b.server.Topics.Retained.GetAll() {
		if !topic.Reserved(pk.TopicName) {
			b.keep(b.restoredMessage(&pk))
		}
	}
	if !b.hooks.Provides(mqtt.StoredClients) {
		return
	}
	queues := b.storedQueues()
	atomic.StoreInt64(&b.server.Info.Inflight, 0) // which were those of the last run
	atomic.StoreInt64(&b.server.Info.Subscriptions, 0)
	for _, cl := range b.server.Clients.GetAll() {
		if cl.Net.Conn == nil && cl.StopTime() != 0 {
			atomic.AddInt64(&b.server.Info.Subscriptions, int64(cl.State.Subscriptions.Len()))
			b.adopt(cl, queues[cl.ID])
		}
	}
}

// storedQueues reads the queues again, by client id. mochi's storage hooks keep a
// packet id only in the key, so mochi itself restores one message for each client.
func (b *Broker) storedQueues() map[string][]packets.Packet {
	stored, _ := b.hooks.StoredInflightMessages() // mochi has just read them, and logs a failure
	queues := map[string][]packets.Packet{}
	for _, m := range stored {
		m.PacketID = cmp.Or(m.PacketID, idInKey(&m))
		queues[m.Client] = append(queues[m.Client], m.ToPacket())
	}
	return queues
}

func idInKey(m *storage.Message) uint16 {
	id, _ := strconv.ParseUint(m.ID[strings.LastIndex(m.ID, ":")+1:], 10, 16)
	return uint16(id)
}

// restoredMessage is message for one that was published some time ago.
func (b *Broker) restoredMessage(pk *packets.Packet) *session.Message {
	m := b.message(pk)
	if m.Expires != 0 {
		m.Expires = 1000 * cmp.Or(max(pk.Expiry, 0), pk.Created+b.lifetime(pk))
	}
	return m
}

// takeFromMochi takes over the session that mochi has under an id, if any.
func (b *Broker) takeFromMochi(id string) {
	cl, ok := b.server.Clients.Get(id)
	if !ok || isStandIn(cl) || link.Of(cl) != nil {
		return
	}
	if !cl.Closed() {
		_ = b.server.DisconnectClient(cl, packets.ErrSessionTakenOver) // returns the code
	}
	if b.sessionExpiry(cl) > 0 { // or mochi discards it
		queue := cl.State.Inflight.GetAll(false)
		atomic.AddInt64(&b.server.Info.Inflight, -int64(len(queue)))
		b.adopt(cl, queue)
	}
}

func (b *Broker) adopt(cl *mqtt.Client, queue []packets.Packet) {
	saved := &session.Saved{Owner: b.ownerOf(cl), Left: time.Unix(cl.StopTime()+1, 0)}
	for _, sub := range cl.State.Subscriptions.GetAll() {
		b.unsubscribeInMochi(cl.ID, sub.Filter)
		// Storage hooks also keep the subscriptions that were refused.
		if _, _, valid := topic.SplitShared(sub.Filter); valid && granted(sub.Qos) {
			saved.Subscriptions = append(saved.Subscriptions, optionsOf(sub))
		}
	}
	slices.SortFunc(queue, inOrderOfArrival)
	for _, pk := range queue {
		switch pk.FixedHeader.Type {
		case packets.Pubrec:
			saved.Received = append(saved.Received, pk.PacketID)
		case packets.Pubrel:
			saved.Queue = append(saved.Queue, session.Delivery{PacketID: pk.PacketID, QoS: 2, Dup: true})
		case packets.Publish: // mochi does not know whether it has been sent
			saved.Queue = append(saved.Queue, session.Delivery{
				Message: b.restoredMessage(&pk), Identifiers: wire.Identifiers(&pk.Properties),
				PacketID: pk.PacketID, QoS: pk.FixedHeader.Qos, Retain: pk.FixedHeader.Retain, Dup: true,
			})
		}
	}
	b.store.Restore(saved)
	b.listAsAway(cl)
}

// inOrderOfArrival goes by the second, which is all that mochi keeps, and then by
// packet ids, which may wrap.
func inOrderOfArrival(a, b packets.Packet) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), int(int16(a.PacketID-b.PacketID)))
}

// giveToMochi ends the broker's connection with an id, and leaves its session where
// mochi is about to look for one.
func (b *Broker) giveToMochi(id string) {
	deadline := time.Now().Add(handoverTimeout)
	for _, c := range b.gate.holders(id) {
		c.MakeWay(deadline)
	}
	saved := b.store.Take(id)
	if saved == nil {
		return
	}
	cl := b.factory.NewClient(nil, saved.Owner.Listener, id, false)
	cl.Properties = b.standIn(saved.Owner).Properties
	for _, o := range saved.Subscriptions {
		cl.State.Subscriptions.Add(o.Filter, mochiSubscription(o))
		b.server.Topics.Subscribe(id, mochiSubscription(o))
	}
	for _, d := range saved.Queue {
		if d.Message == nil {
			cl.State.Inflight.Set(ackPacket(packets.Pubrel, d.PacketID, packets.CodeSuccess))
		} else {
			cl.State.Inflight.Set(packetOf(&d))
		}
	}
	for _, id := range saved.Received {
		cl.State.Inflight.Set(ackPacket(packets.Pubrec, id, packets.CodeSuccess))
	}
	atomic.AddInt64(&b.server.Info.Subscriptions, int64(len(saved.Subscriptions)))
	atomic.AddInt64(&b.server.Info.Inflight, int64(cl.State.Inflight.Len()))
	b.server.Clients.Add(cl)
}
