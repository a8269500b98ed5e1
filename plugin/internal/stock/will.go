package stock

import (
	"math"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// OnWill runs on the reader, after its read has failed. It sees the will as the other
// hooks have left it.
func (a *Adapter) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	c := Of(cl)
	if c == nil {
		return will, nil
	}
	c.reader.busy.Store(true)
	if c.ended() {
		c.hangUp() // on time, however long the will waits
	}
	delay := c.fitWillDelay()
	if delay > 0 {
		c.will.Store(&delayedWill{will, time.Now().Add(delay)})
	} else {
		a.awaitSubscribers(will.TopicName, c.end.replaced)
	}
	return will, nil
}

// OnWillSent forgets a will that was delayed.
func (*Adapter) OnWillSent(cl *mqtt.Client, _ packets.Packet) {
	if c := Of(cl); c != nil {
		c.will.Store(nil)
	}
}

// fitWillDelay makes the will's delay agree with the life of its session, and returns it.
func (c *Conn) fitWillDelay() time.Duration {
	props := &c.client.Properties
	will, expiry := &props.Will, &props.Props.SessionExpiryInterval
	if will.WillDelayInterval == 0 {
		return 0
	}
	// The will is due when the session ends, if that is sooner [MQTT-3.1.2-8].
	// mochi forgets this when CONNECT names no expiry.
	will.WillDelayInterval = min(will.WillDelayInterval, *expiry)
	// mochi retains a delayed will only if it still holds the client, so the two
	// must not fall due in the same second.
	if will.Retain && will.WillDelayInterval == *expiry && *expiry != 0 && *expiry != math.MaxUint32 && !c.client.Closed() {
		*expiry++
	}
	return time.Duration(will.WillDelayInterval) * time.Second
}

// A delayedWill is a copy of one that waits in mochi.
type delayedWill struct {
	mqtt.Will
	due time.Time
}

// publishDelayedWill publishes a will that still waits when the next connection
// begins, if its delay is over or a clean start ends its session [MQTT-3.1.2-8]. mochi
// is about to drop it either way.
func (c *Conn) publishDelayedWill(cleanStart bool) {
	server, old, will := c.adapter.server, c.client, c.will.Swap(nil)
	if will == nil || !cleanStart && time.Now().Before(will.due) {
		return
	}
	_ = server.InjectPacket(server.NewClient(nil, old.Net.Listener, old.ID, true), packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: will.Qos, Retain: will.Retain},
		PacketID:    uint16(will.Qos), // unused, but must be set at QoS 1 and 2
		TopicName:   will.TopicName,
		Payload:     will.Payload,
		Properties:  packets.Properties{User: will.User},
	})
}
