package broker

import (
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// willExtras are the properties of a will that mqtt.Will has no room for. The rest
// is kept in the client, where hooks can change it.
type willExtras struct {
	properties wire.Properties
	lifetime   uint32
}

func (c *conn) keepWillExtras(p *packets.Properties) {
	rest := *p
	rest.User = nil
	if extras := (willExtras{wire.Forwarded(&rest), p.MessageExpiryInterval}); extras != (willExtras{}) {
		c.extras().will = extras
	}
}

// will returns the client's will, or nil if it has none.
func (c *conn) will() *session.Will {
	w := &c.client.Properties.Will
	if atomic.LoadUint32(&w.Flag) == 0 {
		return nil
	}
	will := &session.Will{
		Topic: w.TopicName, Payload: w.Payload, QoS: w.Qos, Retain: w.Retain, Delay: w.WillDelayInterval,
		Properties: wire.Forwarded(&packets.Properties{User: w.User}),
	}
	if c.rare != nil {
		will.Properties, will.Lifetime = c.rare.will.properties+will.Properties, c.rare.will.lifetime
	}
	return will
}

// publishWill publishes a will that is due, as the hooks leave it [MQTT-3.1.2-8].
func (b *Broker) publishWill(cl *mqtt.Client, will *session.Will) {
	pk := packets.Packet{Origin: cl.ID, ProtocolVersion: cl.Properties.ProtocolVersion}
	will.Properties.AddTo(&pk.Properties)
	w := b.hooks.OnWill(cl, mqtt.Will{
		Flag: 1, TopicName: will.Topic, Payload: will.Payload, Qos: will.QoS, Retain: will.Retain,
		WillDelayInterval: will.Delay, User: pk.Properties.User,
	})
	pk.FixedHeader = packets.FixedHeader{Type: packets.Publish, Qos: w.Qos, Retain: w.Retain}
	pk.TopicName, pk.Payload = w.TopicName, w.Payload
	pk.Properties.User, pk.Properties.MessageExpiryInterval = w.User, will.Lifetime

	if clientsMayPublish(pk.TopicName) {
		m := b.message(&pk)
		b.retain(cl, m, &pk)
		b.route(m, &pk, nil)
		b.mochi.forward(&pk)
	}
	atomic.StoreUint32(&cl.Properties.Will.Flag, 0) // [MQTT-3.1.2-10]
	b.hooks.OnWillSent(cl, pk)
}
