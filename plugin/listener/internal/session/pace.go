package session

import "time"

// A publisher that outruns a subscriber is made to wait, for as long as that keeps
// taking messages. One that has stopped is not waited for, and its queue fills.

const (
	// StallAfter is how long a subscriber may take nothing and still be waited for.
	StallAfter = time.Second
	// maxPendingBytes is as much as it helps to have ready for any subscriber.
	maxPendingBytes = 32 << 20
)

func (st *Store) congested(s *Session) bool {
	q := s.queue
	return q != nil && s.handle != nil &&
		(q.messages >= st.limits.PendingMessages || q.bytes >= min(st.room(st.limits.QueuedBytes)/2, maxPendingBytes))
}

func (st *Store) worthWaitingFor(s *Session) bool {
	if !st.congested(s) {
		return false
	}
	if s.queue.progress.IsZero() {
		s.queue.progress = time.Now()
	}
	return time.Since(s.queue.progress) < StallAfter
}

// moved notes that the client has taken or acknowledged something.
func (st *Store) moved(s *Session) {
	if !s.queue.progress.IsZero() {
		s.queue.progress = time.Now()
	}
	st.shrunk(s)
}

func (q *queue) releaseWaiters() {
	for p := range q.waiters {
		p.Wake()
	}
	q.waiters, q.progress = nil, time.Time{}
}

// Wait reports whether a publisher should wait for slow, and if so has it woken
// once that has caught up. The publisher bounds the wait itself.
//
// from is the publisher's own session, if any. It never waits while that is
// behind as well, since its acknowledgements would go unread.
func (st *Store) Wait(slow *Session, publisher Peer, from *Handle) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !st.worthWaitingFor(slow) || from != nil && from.held() && st.congested(from.session) {
		return false
	}
	q := slow.queue
	if q.waiters == nil {
		q.waiters = map[Peer]struct{}{}
	}
	q.waiters[publisher] = struct{}{}
	return true
}

// StopWaiting ends what Wait began.
func (st *Store) StopWaiting(slow *Session, publisher Peer) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if slow.queue != nil {
		delete(slow.queue.waiters, publisher)
	}
}

// maxOwnBacklog is the length of a queue at which WaitForOwn waits.
const maxOwnBacklog = 256

// WaitForOwn is Wait for a sender that serves only h, and so can wait for as long
// as it takes. It keeps the queue short.
func (st *Store) WaitForOwn(h *Handle, sender Peer) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() || h.session.queue == nil {
		return false
	}
	q := h.session.queue
	if q.plain < maxOwnBacklog && !st.congested(h.session) {
		return false
	}
	q.senders = append(q.senders, sender)
	return true
}

func (q *queue) releaseSenders() {
	for _, p := range q.senders {
		p.Wake()
	}
	q.senders = nil
}
