package stock

import (
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// When thousands of devices go at once, their readers can all run before a subscriber's
// writer does, and mochi drops what overflows its queues. So wills go one at a time,
// and wait while they would fill more than half of those.

// A subscriber that is full is waited for while it takes catchUp messages in every
// catchUpTimeout.
const (
	catchUp        = 256
	catchUpTimeout = time.Second
)

// awaitSubscribers returns once a topic's subscribers have room for a will, or when
// hurry is closed.
func (a *Adapter) awaitSubscribers(topic string, hurry <-chan struct{}) {
	subscribers := a.subscribersOf(topic)
	if len(subscribers) == 0 {
		return
	}
	select {
	case a.willTurn <- struct{}{}:
		defer func() { <-a.willTurn }()
	case <-hurry:
		return
	}
	for _, c := range subscribers {
		c.wills.take(hurry)
	}
}

func (a *Adapter) willWaits() bool { return len(a.willTurn) > 0 }

// subscribersOf returns the adapted connections that may get a message.
func (a *Adapter) subscribersOf(topic string) (conns []*Conn) {
	add := func(subscriptions map[string]packets.Subscription) {
		for id := range subscriptions {
			if cl, ok := a.server.Clients.Get(id); ok && Of(cl) != nil {
				conns = append(conns, Of(cl))
			}
		}
	}
	subscribers := a.server.Topics.Subscribers(topic)
	add(subscribers.Subscriptions)
	for _, group := range subscribers.Shared {
		add(group)
	}
	return conns
}

// A willQuota bounds the wills that are on their way to one subscriber.
type willQuota struct {
	conn     *Conn
	progress chan struct{} // holds a token once the waiting will should look again

	// queued is an estimate, since mochi does not tell which messages it queues: it
	// rises with each will, and falls with each message that the writer takes.
	queued  atomic.Int32
	lagging atomic.Bool // it did not catch up, and is not waited for
}

func (q *willQuota) init(c *Conn) { q.conn, q.progress = c, make(chan struct{}, 1) }

// take counts a will, once there is room for it. It needs the adapter's willTurn.
func (q *willQuota) take(hurry <-chan struct{}) {
	if q.lagging.Load() || !q.conn.reader.established.Load() {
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
