package broker

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/mochi-mqtt/server/v2/system"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// mochi still routes for its inline client, and for any listeners of its own. This
// file passes messages between its tables and the broker's, so that to its user
// they are one server.
//
// From mochi: an inline subscription to everything hears all that it publishes.
// To mochi: a relay publishes into its tables. The relay is a second server that
// shares them, and has none of the hooks that have already seen the message.
// Retained messages are the broker's. mochi's table is a cache, filled just before
// it answers a subscription.

// A mochi is the broker's hook.
type mochi struct {
	mqtt.HookBase
	broker *Broker

	inUse   atomic.Bool // mochi may have subscribers
	relay   *mqtt.Server
	relayer *mqtt.Client // whom the relay's inline subscribers are called with
	senders sync.Pool    // of inline clients

	caching sync.Mutex // puts changes to the cache in order
}

func newMochi(b *Broker) *mochi {
	m := &mochi{broker: b}
	m.inUse.Store(b.server.Options.InlineClient)

	caps := *b.factory.Options.Capabilities
	caps.RetainAvailable, caps.MaximumMessageExpiryInterval = 0, b.caps.MaximumMessageExpiryInterval
	m.relay = mqtt.New(&mqtt.Options{Capabilities: &caps, InlineClient: true, Logger: slog.New(slog.DiscardHandler)})
	m.relayer, _ = m.relay.Clients.Get(mqtt.InlineClientId)
	_ = m.relay.AddHook(&relayHook{hooks: b.hooks}, nil) // has no Init to fail
	uncounted := *m.relay
	uncounted.Info = new(system.Info)
	m.senders.New = func() any { return uncounted.NewClient(nil, mqtt.LocalListener, "", true) }
	m.relay.Topics, m.relay.Clients, m.relay.Info = b.server.Topics, b.server.Clients, b.server.Info

	b.server.Topics.InlineSubscribe(mqtt.InlineSubscription{
		Subscription: packets.Subscription{Filter: "#", Identifier: math.MinInt}, // to mochi, # includes $SYS
		Handler:      m.heard,
	})
	return m
}

// heard routes a message that mochi has published.
func (m *mochi) heard(cl *mqtt.Client, _ packets.Subscription, pk packets.Packet) {
	if cl == m.relayer || len(pk.TopicName) > math.MaxUint16 {
		return
	}
	b := m.broker
	pk.Payload = bytes.Clone(pk.Payload) // the caller of Publish may reuse it
	message := b.message(&pk)
	if message.Retain && b.caps.RetainAvailable != 0 {
		b.keep(message)
	}
	queued := b.route(message, &pk, nil)
	if pk.Origin != "" { // or this is $SYS, on the goroutine of mochi's sweeps
		b.await(queued.Slow)
	}
}

// forward gives a message to mochi's subscribers.
func (m *mochi) forward(pk *packets.Packet) {
	if m.inUse.Load() {
		m.inject(*pk)
	}
}

func (m *mochi) inject(pk packets.Packet) {
	sender := m.senders.Get().(*mqtt.Client)
	sender.ID, sender.Properties.ProtocolVersion = pk.Origin, pk.ProtocolVersion
	pk.PacketID = uint16(pk.FixedHeader.Qos) // unused, but must be set at QoS 1 and 2
	pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 0, false
	_ = m.relay.InjectPacket(sender, pk) // fails only if a hook has made it invalid
	m.senders.Put(sender)
}

func (m *mochi) cacheRetained(filter string) {
	m.caching.Lock()
	defer m.caching.Unlock()
	for message := range m.broker.store.Retained(filter).Messages {
		m.broker.server.Topics.RetainMessage(retainedPacket(message))
	}
}

func (m *mochi) forgetRetained(topic string) {
	m.caching.Lock()
	defer m.caching.Unlock()
	topics := m.broker.server.Topics
	if _, cached := topics.Retained.Get(topic); cached {
		topics.RetainMessage(packets.Packet{TopicName: topic})
	}
}

func (*mochi) ID() string { return "keepwatch-listener" }

func (*mochi) Provides(call byte) bool {
	const calls uint64 = 1<<mqtt.OnStarted | 1<<mqtt.OnSessionEstablish | 1<<mqtt.OnSubscribed | 1<<mqtt.OnUnsubscribed
	return calls>>call&1 != 0
}

// Keep makes the hook a durable.Keeper.
func (m *mochi) Keep(state *durable.State) (durable.Journal, error) {
	if m.broker.started.Load() {
		return nil, errors.New("the server is already serving")
	}
	journal, err := m.broker.store.Load(state)
	if err == nil {
		m.broker.durable.Store(true)
	}
	return journal, err
}

// OnStarted comes before Serve returns, which the listeners' own start may not.
func (m *mochi) OnStarted() { m.broker.start() }

func (m *mochi) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	m.inUse.Store(true)
	m.broker.giveToMochi(cl.ID)
}

// OnSubscribed hears of mochi's subscribers, and of a SUBSCRIBE that has been
// injected for one of the broker's clients.
func (m *mochi) OnSubscribed(cl *mqtt.Client, pk packets.Packet, codes []byte) {
	c, ours := link.Of(cl).(*conn)
	if !ours {
		m.inUse.Store(true)
	}
	for i, sub := range pk.Filters {
		switch {
		case isStandIn(cl) && granted(codes[i]): // which mochi cannot deliver to
			m.broker.unsubscribeInMochi(cl.ID, sub.Filter)
			cl.State.Subscriptions.Delete(sub.Filter)
			codes[i] = packets.ErrUnspecifiedError.Code
		case !ours:
			m.cacheRetained(sub.Filter)
		case granted(codes[i]):
			m.broker.unsubscribeInMochi(cl.ID, sub.Filter)
			codes[i] = c.subscribeInjected(sub, codes[i])
		}
	}
}

// OnUnsubscribed hears of an UNSUBSCRIBE that has been injected.
func (m *mochi) OnUnsubscribed(cl *mqtt.Client, pk packets.Packet) {
	if c, ours := link.Of(cl).(*conn); ours {
		for _, sub := range pk.Filters {
			c.deactivate(sub.Filter)
		}
	}
}

func (b *Broker) unsubscribeInMochi(clientID, filter string) {
	b.server.Topics.Unsubscribe(filter, clientID)
	atomic.AddInt64(&b.server.Info.Subscriptions, -1)
}

// A relayHook passes on the calls that are about the relay's deliveries.
type relayHook struct {
	mqtt.HookBase
	hooks *mqtt.Hooks
}

func (*relayHook) Provides(call byte) bool {
	const calls uint64 = 1<<mqtt.OnACLCheck | 1<<mqtt.OnSelectSubscribers | 1<<mqtt.OnQosPublish |
		1<<mqtt.OnPublishDropped | 1<<mqtt.OnPacketIDExhausted
	return calls>>call&1 != 0
}

func (h *relayHook) OnACLCheck(cl *mqtt.Client, topic string, write bool) bool {
	return h.hooks.OnACLCheck(cl, topic, write)
}

func (h *relayHook) OnSelectSubscribers(subs *mqtt.Subscribers, pk packets.Packet) *mqtt.Subscribers {
	return h.hooks.OnSelectSubscribers(subs, pk)
}

func (h *relayHook) OnQosPublish(cl *mqtt.Client, pk packets.Packet, sent int64, resends int) {
	h.hooks.OnQosPublish(cl, pk, sent, resends)
}

func (h *relayHook) OnPublishDropped(cl *mqtt.Client, pk packets.Packet) {
	h.hooks.OnPublishDropped(cl, pk)
}

func (h *relayHook) OnPacketIDExhausted(cl *mqtt.Client, pk packets.Packet) {
	h.hooks.OnPacketIDExhausted(cl, pk)
}
