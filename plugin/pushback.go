package plugin

import (
	"sync"
	"sync/atomic"
	"time"
)

// mochi acknowledges a publisher at once, and drops what then overflows a
// subscriber's queues, even at QoS 1. So when those queues are half full, the
// publishers are slowed until the subscriber has caught up. One that cannot is
// let go.
//
// The gentle way is to withhold a publisher's acknowledgements. It then stops by
// itself, and its reader goes on reading, which matters if it is a subscriber
// too. Only a publisher that does not stop is made to wait.

const (
	// A subscriber must acknowledge catchUp messages in every catchUpWithin.
	catchUp       = 256
	catchUpWithin = time.Second
)

// pushback is one subscriber's part in that.
type pushback struct {
	queued  atomic.Int32  // messages above QoS 0 in mochi's queue for the writer
	taken   atomic.Uint32 // messages that the writer has taken from that queue
	acked   atomic.Uint32
	lagging atomic.Bool // it failed to catch up, and is not waited for

	mu       sync.Mutex
	step     chan struct{}         // closed at its next progress; nil unless it is catching up
	withheld map[*session]struct{} // the publishers that get no acknowledgements meanwhile

	// The reader's own, while it answers a SUBSCRIBE.
	noLocal   bool
	retaining bool
	target    uint32 // what taken will be once the writer has the retained messages so far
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

// nearlyFull reports whether a publisher that is told to stop could still
// overflow the subscriber's queues.
func (s *session) nearlyFull() (queue, inflight bool) {
	limits := s.hook.Opts.Capabilities
	return s.pushback.queued.Load() > limits.MaximumClientWritesPending/2,
		s.client.State.Inflight.Len() > int(limits.MaximumInflight)*3/4
}

// pushBack runs on the goroutine of a publisher that has a message for s.
func (s *session) pushBack(origin string) {
	p := &s.pushback
	if p.lagging.Load() {
		p.lagging.Store(s.behind(catchUp))
		return
	}
	if !s.behind(0) {
		return
	}
	s.hook.mu.Lock()
	publisher := s.hook.sessions[origin].holder() // nil for a will or the inline client
	s.hook.mu.Unlock()

	p.mu.Lock()
	if p.step == nil {
		p.step, p.withheld = make(chan struct{}), map[*session]struct{}{}
		go s.watchCatchUp()
	}
	if _, already := p.withheld[publisher]; publisher != nil && !already {
		p.withheld[publisher] = struct{}{}
		publisher.out.withholdAcks(1)
	}
	step := p.step
	p.mu.Unlock()

	// The queue needs only the writer. The rest needs the subscriber's reader,
	// which must not wait for itself.
	if queue, inflight := s.nearlyFull(); queue || publisher == nil || inflight && publisher != s {
		<-step
	}
}

// watchCatchUp polls, since mochi has no call for every way in which its queues
// shrink.
func (s *session) watchCatchUp() {
	p := &s.pushback
	s.hook.wills.holds.Add(1)
	defer s.hook.wills.holds.Add(-1)
	for over := false; !over; {
		start, acked := time.Now(), p.acked.Load()
		crowded, _ := s.nearlyFull()
		for progress := false; !over && !progress; {
			time.Sleep(time.Millisecond)
			stillCrowded, _ := s.nearlyFull()
			progress = p.acked.Load()-acked >= catchUp || crowded && !stillCrowded
			p.lagging.Store(!progress && time.Since(start) >= catchUpWithin)
			over = !s.behind(catchUp) || s.ended() || p.lagging.Load()
			crowded = stillCrowded
		}

		p.mu.Lock()
		close(p.step)
		if p.step = make(chan struct{}); over {
			for publisher := range p.withheld {
				publisher.out.withholdAcks(-1)
			}
			p.step, p.withheld = nil, nil
		}
		p.mu.Unlock()
	}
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
