package auth

import (
	"bytes"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// stock is the state of the workarounds for mochi's own listeners, all of which
// are in this file. They ask for no calls until such a client has been seen.
type stock struct {
	seen    atomic.Bool
	addTail func() error
	wills   clientTable[delayedWill]
}

// isStock reports whether mochi's loop runs the client's connection.
func isStock(cl *mqtt.Client) bool { return cl.Net.Conn != nil && link.Of(cl) == nil }

// OnPacketRead prepares a PUBLISH for mochi's ACL check.
func (h *Hook) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if pk.FixedHeader.Type != packets.Publish || !isStock(cl) {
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
		h.rules.Load().mayWrite(cl, topic) || hasWildcard(topic) {
		return pk, nil
	}
	ack := packets.Packet{PacketID: pk.PacketID, ReasonCode: packets.ErrNotAuthorized.Code}
	ack.FixedHeader.Type = packets.Puback
	if pk.FixedHeader.Qos == 2 {
		ack.FixedHeader.Type = packets.Pubrec
	}
	_ = cl.WritePacket(ack) // the next read fails too
	pk.FixedHeader.Qos, pk.PacketID = 0, 0
	return pk, nil
}

// subscribe makes a subscription that mochi has already refused.
func (h *Hook) subscribe(cl *mqtt.Client, sub packets.Subscription) {
	isNew := h.server.Topics.Subscribe(cl.ID, sub)
	if isNew {
		atomic.AddInt64(&h.server.Info.Subscriptions, 1)
	}
	cl.State.Subscriptions.Add(sub.Filter, sub)
}

// A tail is a second hook, added when the first client connects. It therefore
// runs after keepwatch's hook has waited for an id's old connection to end,
// whichever of the two was added first.
type tail struct {
	mqtt.HookBase
	hook *Hook
}

func (*tail) ID() string { return "keepwatch-auth-tail" }

func (t *tail) Provides(call byte) bool {
	return (call == mqtt.OnSessionEstablish || call == mqtt.OnWillSent || call == mqtt.OnDisconnect) && t.hook.stock.seen.Load()
}

// OnSessionEstablish strips the session that a client is about to inherit.
// mochi hands it to whoever has the id, and resends its messages unchecked.
func (t *tail) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	server, rules := t.hook.server, t.hook.rules.Load()
	old, ok := server.Clients.Get(cl.ID)
	if !ok || rules.acl == nil || !isStock(cl) {
		return
	}
	if !bytes.Equal(old.Properties.Username, cl.Properties.Username) {
		server.UnsubscribeClient(old)
		old.ClearInflights()
		if old.Closed() { // or mochi has yet to find it and end it
			server.Clients.Delete(cl.ID)
		}
		return
	}
	for _, pk := range old.State.Inflight.GetAll(false) {
		// Acknowledgements wait here too, and have no topic.
		if pk.TopicName != "" && !rules.mayRead(cl, pk.TopicName) && old.State.Inflight.Delete(pk.PacketID) {
			atomic.AddInt64(&server.Info.Inflight, -1)
		}
	}
}

// A delayedWill has passed OnWill, which mochi calls at the disconnect and not
// when the will falls due.
type delayedWill struct {
	topic string
	filed atomic.Bool // mochi has it, and is done with its client
}

// OnDisconnect notes that a delayed will is now in mochi's keeping.
func (t *tail) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if will := t.hook.stock.wills.get(cl); will != nil {
		will.filed.Store(true)
		t.hook.withdrawWill(cl, will) // in case of a reload since OnWill
	}
}

func (t *tail) OnWillSent(cl *mqtt.Client, _ packets.Packet) { t.hook.stock.wills.delete(cl) }

func (h *Hook) withdrawWills() {
	for cl, will := range h.stock.wills.all() {
		h.withdrawWill(cl, will)
	}
}

// withdrawWill empties a delayed will that has become forbidden. mochi keeps
// those out of reach, but it answers a second CONNECT by filing the client's
// will again, which takes it through OnWill and replaces the one that waits.
func (h *Hook) withdrawWill(cl *mqtt.Client, will *delayedWill) {
	current, _ := h.server.Clients.Get(cl.ID)
	if current != cl || h.rules.Load().mayWrite(cl, will.topic) {
		return
	}
	wasFiled := will.filed.Swap(false)
	if wasFiled {
		_ = h.server.InjectPacket(cl, packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connect}})
	}
}
