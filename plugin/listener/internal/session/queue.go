package session

import (
	"sync"
	"time"
)

// A queue is what one session has yet to be sent or to acknowledge, in order.
type queue struct {
	inflight deque // sent at QoS 1 or 2, by this connection or an earlier one
	waiting  deque
	sent     int   // how many of inflight this connection has been sent
	shuffled bool  // the ids in flight may not be rising
	early    int32 // how many have been marked so; see Answer

	// Retained messages that answer a SUBSCRIBE come all at once, and are in memory
	// anyway. They are counted apart, so as to crowd nothing out.
	messages, bytes          int
	snapshots, snapshotBytes int
	plain                    int // how many of messages are at QoS 0

	progress time.Time         // while it is congested: when it last moved
	waiters  map[Peer]struct{} // publishers that wait for it to clear
	senders  []Peer            // that wait for it to be short

	purge   alarm
	purgeAt int64 // in Unix milliseconds; 0 if nothing in it expires
}

func (q *queue) lists() [2][]Delivery { return [2][]Delivery{q.inflight.all(), q.waiting.all()} }

// Most queues hold one message for a moment, so they are reused.
var queues = sync.Pool{New: func() any { return new(queue) }}

// room returns how many bytes a queue may hold, given its limit. That shrinks as all
// the queues together near theirs, so that the longest stop growing first.
func (st *Store) room(limit int) int {
	return min(limit, 4*(st.limits.TotalQueuedBytes-st.queuedBytes))
}

func (st *Store) fits(s *Session, d *Delivery) bool {
	q, added := s.queue, d.size()
	if d.Message.queues == 0 {
		added += d.Message.size()
	}
	switch size := len(d.Identifiers) + d.Message.size(); {
	case q == nil && s.handle != nil: // which is about to take it
		return true
	case st.queuedBytes+added > st.limits.TotalQueuedBytes:
		return false
	case q == nil:
		return true
	case d.snapshot:
		return q.snapshots < st.maxSnapshots() && q.snapshotBytes+size <= st.room(2*st.limits.RetainedBytes)
	default:
		return q.messages < st.limits.QueuedMessages && q.bytes+size <= st.room(st.limits.QueuedBytes)
	}
}

// Queued is what Enqueue has done.
type Queued struct {
	Evicted int      // older messages at QoS 0 that had to make room
	Slow    *Session // that the publisher should wait for, if any
	Batch   Batch    // that the acknowledgement has to wait for
}

// Enqueue queues a message for its targets, and marks those that do not get it.
//
// If the message came at QoS 2, from is its publisher and id its packet id. That
// is noted in the same step, for [Store.Received].
func (st *Store) Enqueue(targets []Target, from *Handle, id uint16) (done Queued) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if from != nil && !st.receive(from, id) {
		for i := range targets {
			targets[i].Lost = true
		}
		return done
	}
	if from != nil {
		done.Batch = from.session.batch
	}
	for i := range targets {
		t := &targets[i]
		if from != nil && t.QoS == 2 { // or after a crash its publisher would send it again
			t.batch = from.session.batch
		}
		done.Evicted += st.enqueue(t)
		done.Batch = max(done.Batch, t.batch)
		if !t.Lost && st.worthWaitingFor(t.Session) {
			done.Slow = t.Session
		}
	}
	return done
}

func (st *Store) enqueue(t *Target) (evicted int) {
	if t.group != nil && t.only.session == nil && len(t.group.members) > 0 { // that member has just left
		*t = st.substitute(&t.Delivery)
	}
	s := t.Session
	switch {
	case s.ended, s.handle == nil && t.QoS == 0:
		t.Lost = true
	case t.only != nil && t.only.session == nil: // [MQTT-3.10.4-2]
		t.Lost = true
	}
	if t.Lost {
		return 0
	}
	if !st.fits(s, &t.Delivery) && t.QoS > 0 && s.queue != nil && s.queue.plain > 0 {
		evicted = s.queue.plain
		st.discard(s, func(d *Delivery) bool { return d.QoS == 0 && !d.snapshot })
	}
	if !st.fits(s, &t.Delivery) {
		t.Lost, t.Full = true, true
		return evicted
	}
	st.push(s, &t.Delivery)
	return evicted
}

func (st *Store) push(s *Session, d *Delivery) {
	if s.queue == nil {
		s.queue = queues.Get().(*queue)
	}
	if d.QoS > 0 && d.PacketID == 0 {
		d.PacketID = s.NextID()
	}
	q := s.queue
	d.early = s.answers > 0 && !d.snapshot
	if d.early {
		q.early++
	}
	st.insertDelivery(s, d)
	q.waiting.push(*d)
	st.account(q, d, 1)
	st.planPurge(s, d.Message.Expires)
	if h := s.handle; h != nil && q.waiting.len() == 1 { // or else it has been woken, or cannot send
		h.pending.Store(true)
		h.Peer.Wake()
	}
}

// passOn gives a shared message to another member, since this one's session has
// ended. At QoS 2, one that has been sent may not be [MQTT-4.8.2-5].
//
// It returns how many messages that cost, for lack of room.
func (st *Store) passOn(d Delivery) (lost int) {
	if d.group == nil || len(d.group.members) == 0 || d.Message == nil || d.QoS == 2 && d.Dup {
		return 0
	}
	t := st.substitute(&d)
	lost = st.enqueue(&t)
	if t.Full {
		lost++
	}
	return lost
}

func (st *Store) substitute(d *Delivery) Target {
	t := d.group.targetFor(st.choose(d.group), d.Message)
	t.Unchecked = true
	return t
}

// release takes d out of the accounts. The caller takes it out of its list.
func (st *Store) release(q *queue, d *Delivery) {
	st.account(q, d, -1)
	st.deleteDelivery(d)
}

func (st *Store) account(q *queue, d *Delivery, sign int) {
	st.queuedBytes += sign * d.size()
	if d.QoS > 0 {
		count(&st.info.Inflight, sign)
	}
	switch {
	case d.snapshot:
		q.snapshots += sign
	case d.QoS == 0:
		q.plain += sign
		fallthrough
	default:
		q.messages += sign
	}
	st.accountMessage(q, d, sign)
}

func (st *Store) accountMessage(q *queue, d *Delivery, sign int) {
	m := d.Message
	if m == nil {
		return
	}
	held := &q.bytes
	if d.snapshot {
		held = &q.snapshotBytes
	}
	*held += sign * (len(d.Identifiers) + m.size())
	was := m.queues
	m.queues += int32(sign)
	if was == 0 || m.queues == 0 {
		st.queuedBytes += sign * m.size()
	}
}

// discard removes the messages that are unwanted, but none that this connection
// has been sent. It returns the packet ids of those above QoS 0.
func (st *Store) discard(s *Session, unwanted func(*Delivery) bool) (ids []uint16) {
	q := s.queue
	if q == nil {
		return nil
	}
	sift := func(list *deque, kept int) {
		all := list.all()
		for i := kept; i < len(all); i++ {
			d := &all[i]
			if d.Message == nil || !unwanted(d) {
				all[kept] = *d
				kept++
				continue
			}
			st.release(q, d)
			if d.QoS > 0 {
				ids = append(ids, d.PacketID)
			}
		}
		list.truncate(kept)
	}
	sift(&q.inflight, q.sent)
	sift(&q.waiting, 0)
	st.shrunk(s)
	return ids
}

// shrunk follows each removal from a queue.
func (st *Store) shrunk(s *Session) {
	q := s.queue
	if !st.congested(s) {
		q.releaseWaiters()
		if q.plain < maxOwnBacklog || s.handle == nil {
			q.releaseSenders()
		}
	}
	if q.inflight.len()+q.waiting.len() == 0 {
		q.purge.stop()
		*q = queue{inflight: q.inflight.reset(), waiting: q.waiting.reset()}
		s.queue = nil
		queues.Put(q)
	}
}
