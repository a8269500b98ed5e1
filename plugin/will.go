package plugin

import (
	"math"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// timeWill makes the delay of a will that is about to be published agree with
// the life of its session.
func (s *session) timeWill() {
	props := &s.client.Properties
	will, expiry := &props.Will, &props.Props.SessionExpiryInterval
	if will.WillDelayInterval == 0 {
		return
	}
	// The will is due when the session ends, if that is sooner [MQTT-3.1.2-8].
	// mochi forgets this when CONNECT names no expiry.
	will.WillDelayInterval = min(will.WillDelayInterval, *expiry)
	// mochi retains a delayed will only if it still holds the client, so the
	// two must not fall due in the same second.
	if will.Retain && will.WillDelayInterval == *expiry && *expiry != 0 && *expiry != math.MaxUint32 && !s.client.Closed() {
		*expiry++
	}
}

// A delayedWill is a copy of one that waits in mochi.
type delayedWill struct {
	mqtt.Will
	due time.Time
}

func (s *session) noteWill(will mqtt.Will) {
	if delay := s.client.Properties.Will.WillDelayInterval; delay > 0 {
		s.hook.nap.expectExpiry(delay)
		s.will.Store(&delayedWill{will, time.Now().Add(time.Duration(delay) * time.Second)})
	}
}

// settleWill publishes a will that still waits when the next connection begins,
// if its delay is over or a clean start ends its session [MQTT-3.1.2-8]. mochi is
// about to drop it either way.
func (s *session) settleWill(cleanStart bool) {
	server, old, will := s.hook.opts.Server, s.client, s.will.Swap(nil)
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

// willsPerPause wills are published between two pauses. A pause lasts a
// millisecond, or up to maxWillPause while some subscriber is catching up.
const (
	willsPerPause = 32
	maxWillPause  = 20 * time.Millisecond
)

// A pacer spaces wills out. When thousands of devices go at once, their readers
// would otherwise all run before any subscriber's writer does, and mochi drops
// what overflows a subscriber's queue.
type pacer struct {
	turn  chan struct{} // full while a reader has its turn
	count int           // of wills; needs the turn
	holds atomic.Int32  // subscribers that publishers are waiting for
}

func (p *pacer) wait() {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if p.count++; p.count%willsPerPause != 0 {
		return
	}
	time.Sleep(time.Millisecond)
	for start := time.Now(); p.holds.Load() > 0 && time.Since(start) < maxWillPause; {
		time.Sleep(time.Millisecond)
	}
}
