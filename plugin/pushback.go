package plugin

import (
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// mochi acknowledges a publisher at once, and drops what then overflows a
// subscriber's queues, even at QoS 1. So when those queues are half full, the
// publishers wait for the subscriber to catch up. One that cannot is let go.

const (
	// A subscriber gets catchUpWithin to take catchUp messages.
	catchUp       = 256
	catchUpWithin = time.Second

	// dropLogEvery spaces out the warnings about dropped messages.
	dropLogEvery = 10 * time.Second
)

// pushback is one subscriber's part in that.
type pushback struct {
	queued  atomic.Int32                  // messages above QoS 0 in mochi's queue for the writer
	taken   atomic.Uint32                 // messages that the writer has taken from that queue
	lagging atomic.Bool                   // it failed to catch up, and is not waited for
	gate    atomic.Pointer[chan struct{}] // closed when the present wait is over

	// The reader's own, while it answers a SUBSCRIBE: what taken will be once the
	// writer has the retained messages so far.
	retaining bool
	target    uint32
}

// dequeued notes that a message has left mochi's queue, or was dropped from it.
// A dropped one comes with its publisher's QoS and may not have been counted, so
// the count can run low, until the queue is next empty.
func (p *pushback) dequeued(qos byte) {
	if qos > 0 && p.queued.Add(-1) < 0 {
		p.queued.Add(1)
	}
}

// behind reports whether the subscriber's queues are over half full, or would be
// with more messages in them.
func (s *session) behind(more int) bool {
	limits := s.hook.Opts.Capabilities
	over := func(n, limit int) bool { return n > limit/2-min(more, limit/4) }
	return over(int(s.pushback.queued.Load()), int(limits.MaximumClientWritesPending)) ||
		over(s.client.State.Inflight.Len(), int(limits.MaximumInflight))
}

// pushBack runs on the goroutine of a publisher that has a message for s.
func (s *session) pushBack() {
	p := &s.pushback
	if p.lagging.Load() {
		p.lagging.Store(s.behind(catchUp))
		return
	}
	if !s.behind(0) {
		return
	}
	// mochi has no call for every way in which the queues shrink, so the first
	// publisher to get here looks, and the others wait for it.
	gate := make(chan struct{})
	if !p.gate.CompareAndSwap(nil, &gate) {
		if other := p.gate.Load(); other != nil {
			<-*other
		}
		return
	}
	s.hook.wills.holds.Add(1)
	for start := time.Now(); s.behind(catchUp) && !s.ended() && !p.lagging.Load(); {
		time.Sleep(time.Millisecond)
		p.lagging.Store(time.Since(start) >= catchUpWithin)
	}
	s.hook.wills.holds.Add(-1)
	p.gate.Store(nil)
	close(gate)
}

// paceRetained runs on the reader, after mochi has queued a retained message.
// mochi would queue all that match at once, and drop those that do not fit.
func (s *session) paceRetained() {
	p := &s.pushback
	if !p.retaining {
		p.retaining, p.target = true, p.taken.Load()
	}
	p.target++
	for int32(p.target-p.taken.Load()) > s.hook.Opts.Capabilities.MaximumClientWritesPending/2 && !s.ended() {
		s.activity.And(^uint32(handling)) // it is the device that is being waited for
		time.Sleep(time.Millisecond)
	}
}

// dropped counts a message that the hook could not keep for a client.
func (h *Hook) dropped(cl *mqtt.Client) {
	atomic.AddInt64(&h.opts.Server.Info.MessagesDropped, 1)
	h.warnOfDrops(cl)
}

func (h *Hook) droppedMessages() int64 {
	info := h.opts.Server.Info
	return atomic.LoadInt64(&info.MessagesDropped) + atomic.LoadInt64(&info.InflightDropped)
}

func (h *Hook) warnOfDrops(cl *mqtt.Client) {
	now, last := time.Now(), h.warnedOfDrops.Load()
	if (last == nil || now.Sub(*last) >= dropLogEvery) && h.warnedOfDrops.CompareAndSwap(last, new(now)) {
		go h.Log.Warn("a subscriber's queue is full, and its messages are being dropped",
			"client", cl.ID, "dropped_in_all", h.droppedMessages())
	}
}
