package plugin

import (
	"math"
	"time"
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
	// mochi forgets this when CONNECT names no expiry, and on a clean start.
	will.WillDelayInterval = min(will.WillDelayInterval, *expiry)
	if s.replaced.Load() {
		will.WillDelayInterval = 0
	}
	// mochi retains a delayed will only if it still holds the client, so the
	// two must not fall due in the same second.
	if will.Retain && will.WillDelayInterval == *expiry && *expiry != 0 && *expiry != math.MaxUint32 && !s.client.Closed() {
		*expiry++
	}
}

// willsPerPause wills are published between two pauses of a millisecond.
const willsPerPause = 32

// A pacer spaces wills out. When thousands of devices go at once, their readers
// would otherwise all run before any subscriber's writer does, and mochi drops
// what overflows a subscriber's queue.
type pacer chan int // holds the count of wills, for one reader at a time

func newPacer() pacer {
	p := make(pacer, 1)
	p <- 0
	return p
}

func (p pacer) wait() {
	count := <-p + 1
	if count%willsPerPause == 0 {
		time.Sleep(time.Millisecond)
	}
	p <- count
}
