package feed

import (
	"cmp"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/presence"
)

const (
	// thinAfter changes wait for a subscriber before it starts to miss those that a
	// later one has replaced.
	thinAfter = 16_384
	// batchSize changes are taken in one hold of the mutex.
	batchSize = 256
	// warnEvery spaces out the reports of panics.
	warnEvery = time.Minute
)

// A delivery is a status to send. One without a status stands for a snapshot of all
// devices, which is taken when its turn comes.
type delivery struct {
	status   *presence.Status
	to       *subscription
	retained bool
}

func (s *Set) enqueue(d delivery) {
	f := d.to.feed
	f.queue = append(f.queue, d)
	if len(f.queue) > max(f.thinAt, thinAfter) {
		s.thin(f)
		f.thinAt = 2 * len(f.queue)
	}
	if !f.sending {
		f.sending = true
		go s.send(f)
	}
}

// thin drops the deliveries that later ones make needless.
func (s *Set) thin(f *feed) {
	f.queue = slices.DeleteFunc(f.queue, func(d delivery) bool {
		if d.to.cancelled.Load() || d.status == nil {
			return d.to.cancelled.Load()
		}
		if current := s.devices.StatusLocked(d.status.ID); current != nil {
			return current != d.status
		}
		return !d.status.Forgotten()
	})
}

// send runs without the mutex, until the feed has caught up.
func (s *Set) send(f *feed) {
	for {
		changes, snapshot, to := s.take(f)
		if len(changes) == 0 && to == nil {
			return
		}
		slices.SortFunc(snapshot, func(a, b *presence.Status) int { return cmp.Compare(a.Seq, b.Seq) })
		for _, st := range snapshot {
			s.deliver(delivery{st, to, true})
		}
		for _, d := range changes {
			s.deliver(d)
		}
	}
}

// take returns some changes, or else a snapshot and whose it is, or nothing when the
// feed has caught up. It takes the mutex itself.
func (s *Set) take(f *feed) (changes []delivery, snapshot []*presence.Status, to *subscription) {
	s.line.Lock()
	defer s.line.Unlock()
	for len(f.queue) > 0 && f.queue[0].status == nil {
		to, f.queue = f.queue[0].to, f.queue[1:]
		if to.cancelled.Load() {
			continue
		}
		// Nothing that is older than the snapshot may follow it.
		f.queue = slices.DeleteFunc(f.queue, func(d delivery) bool { return d.to == to })
		s.thin(f)
		return nil, s.devices.SnapshotLocked(), to
	}
	n := 0
	for n < min(len(f.queue), batchSize) && f.queue[n].status != nil {
		n++
	}
	changes, f.queue = f.queue[:n:n], f.queue[n:]
	if n == 0 {
		f.queue, f.thinAt, f.sending = nil, 0, false
	}
	return changes, nil, nil
}

// deliver sends one message, if its subscriber may have it. It runs without the mutex.
func (s *Set) deliver(d delivery) {
	if d.to.cancelled.Load() {
		return
	}
	defer s.logPanic() // both calls reach the embedder's code
	subscriber, name := d.to.feed.subscriber, topicOf(d.status.ID)
	if len(name) > math.MaxUint16 || !subscriber.MayRead(name) {
		d.to.denied.Store(true)
		return
	}
	subscriber.Deliver(d.message(name, s.withNode))
}

func (s *Set) logPanic() {
	const message = "a hook or a handler panicked while presence was sent; the message is lost"
	v := recover()
	if v == nil {
		return
	}
	skipped, due := s.warnings.Allow(message, warnEvery)
	if due {
		s.line.Log.Error(message, "panic", v, "not_logged", skipped, "stack", string(debug.Stack()))
	}
}
