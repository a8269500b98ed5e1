package stock

import (
	"math"
	"sync/atomic"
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

// When thousands of devices go at once, their readers can all run before a subscriber's
// writer does, and mochi drops what overflows its queues. So wills wait while they
// would fill more than half of those.

// awaitSubscribers returns once a topic's subscribers have room for a will, or when
// hurry is closed.
func (a *Adapter) awaitSubscribers(topic string, hurry <-chan struct{}) {
	await := func(subscriptions map[string]packets.Subscription) {
		for id := range subscriptions {
			if cl, ok := a.server.Clients.Get(id); ok && Of(cl) != nil {
				Of(cl).wills.await(hurry)
			}
		}
	}
	subscribers := a.server.Topics.Subscribers(topic)
	await(subscribers.Subscriptions)
	for _, group := range subscribers.Shared {
		await(group)
	}
}

// A subscriber that is full is waited for while it takes catchUp messages in every
// catchUpTimeout.
const (
	catchUp        = 256
	catchUpTimeout = time.Second
)

// A willQuota bounds the wills that are on their way to one subscriber.
type willQuota struct {
	conn     *Conn
	turn     chan struct{} // full while a will is being let through
	progress chan struct{} // holds a token once that will should look again

	// queued is an estimate, since mochi does not tell which messages it queues: it
	// rises with each will, and falls with each message that the writer takes.
	queued  atomic.Int32
	lagging atomic.Bool // it did not catch up, and is not waited for
}

func (q *willQuota) init(c *Conn) {
	q.conn, q.turn, q.progress = c, make(chan struct{}, 1), make(chan struct{}, 1)
}

func (q *willQuota) await(hurry <-chan struct{}) {
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-hurry:
		return
	}
	if q.lagging.Load() || q.conn.out.closed.Load() || !q.conn.reader.established.Load() {
		return
	}
	if !q.hasRoom(0) {
		q.awaitCatchUp(hurry)
	}
	q.queued.Add(1)
}

func (q *willQuota) awaitCatchUp(hurry <-chan struct{}) {
	timeout := time.After(catchUpTimeout)
	for !q.hasRoom(catchUp) && !q.conn.out.closed.Load() {
		select {
		case <-q.progress:
		case <-hurry:
			return
		case <-timeout:
			q.lagging.Store(true)
			q.queued.Store(0)
			return
		}
	}
}

// hasRoom reports whether mochi's two queues would be under half full with more in them.
func (q *willQuota) hasRoom(more int) bool {
	fits := func(n, size int) bool { return n+min(more, size/4) <= size/2 }
	limits, queued := q.conn.adapter.server.Options.Capabilities, int(q.queued.Load())
	return fits(queued, int(limits.MaximumClientWritesPending)) &&
		fits(queued+q.conn.client.State.Inflight.Len(), int(limits.MaximumInflight))
}

// messageTaken is called for each message that the writer takes from mochi's queue.
func (q *willQuota) messageTaken() {
	if q.queued.Load() > 0 {
		q.queued.Add(-1)
		q.wake()
	}
	if q.lagging.Load() && q.hasRoom(catchUp) {
		q.lagging.Store(false)
	}
}

func (q *willQuota) wake() {
	select {
	case q.progress <- struct{}{}:
	default:
	}
}
