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
	acked   atomic.Uint32
	lagging atomic.Bool // it failed to catch up, and is not waited for

	mu       sync.Mutex
	step     chan struct{}         // closed at its next progress; nil unless it is catching up
	withheld map[*session]struct{} // the publishers that get no acknowledgements meanwhile
}

// behind reports whether the subscriber's queues are over half full, or would be
// with more messages in them.
func (s *session) behind(more int) bool {
	over := func(n, limit int) bool { return n > limit/2-min(more, limit/4) }
	return over(int(s.out.queue.assured.Load()), s.hook.maxPending()) ||
		over(s.client.State.Inflight.Len(), int(s.hook.Opts.Capabilities.MaximumInflight))
}

// nearlyFull reports whether a publisher that is told to stop could still
// overflow the subscriber's queues.
func (s *session) nearlyFull() (queue, inflight bool) {
	return int(s.out.queue.assured.Load()) > s.hook.maxPending()/2,
		s.client.State.Inflight.Len() > int(s.hook.Opts.Capabilities.MaximumInflight)*3/4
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

	// The queue needs only the socket. The rest needs the subscriber's reader,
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
