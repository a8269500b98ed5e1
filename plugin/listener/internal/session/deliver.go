package session

// Pending reports whether Next may have something. It takes no lock.
func (h *Handle) Pending() bool { return h.pending.Load() }

// Next appends what the client is to be sent now, up to about a number of bytes
// and no more than fits in due. It also returns the packet ids of messages that
// expired while they waited [MQTT-3.3.2-5].
func (st *Store) Next(h *Handle, due []Delivery, bytes int) (_ []Delivery, expired []uint16) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() || h.session.queue == nil {
		h.pending.Store(false)
		return due, nil
	}
	s, q := h.session, h.session.queue
	before := q.messages + q.snapshots
	stored := true
	for stored && bytes > 0 && len(due) < cap(due) && q.ready(h.Window) {
		switch d := q.head(); {
		case d.Message != nil && (!d.Dup || d.restored) && d.Message.expired():
			expired = st.expireHead(s, expired)
		case d.QoS == 0:
			due, bytes = append(due, *d), bytes-d.Message.size()
			st.release(q, d)
			q.waiting.remove(0)
		case q.sent == q.inflight.len():
			st.launch(s)
		default:
			// After a crash, the client must not know of more at QoS 2 than the file does.
			stored = d.QoS < 2 || st.await(h, max(d.batch, h.opened))
			if stored {
				due, bytes = append(due, *d), bytes-d.messageSize()
				d.Dup, d.Unchecked, d.restored = true, false, false
				q.sent++
			}
		}
	}
	h.pending.Store(stored && q.ready(h.Window))
	if q.messages+q.snapshots < before { // above QoS 0, only an acknowledgement is progress
		st.moved(s)
	}
	return due, expired
}

// head returns what is to be sent next.
func (q *queue) head() *Delivery {
	if q.sent < q.inflight.len() {
		return &q.inflight.all()[q.sent]
	}
	return &q.waiting.all()[0]
}

// expireHead gives up on the next message, and appends its packet id if it has one.
func (st *Store) expireHead(s *Session, ids []uint16) []uint16 {
	q := s.queue
	d := q.head()
	if d.QoS == 2 && d.Dup { // the client may hold its id, which only PUBREL frees
		st.forgetMessage(s, d)
		return ids
	}
	if d.QoS > 0 {
		ids = append(ids, d.PacketID)
	}
	st.release(q, d)
	if q.sent < q.inflight.len() {
		q.inflight.remove(q.sent)
	} else {
		q.waiting.remove(0)
	}
	return ids
}

// forgetMessage takes a delivery at QoS 2 to where only PUBREL is left to send.
func (st *Store) forgetMessage(s *Session, d *Delivery) {
	st.accountMessage(s.queue, d, -1)
	st.deleteMessage(d)
	d.Message = nil
	st.updateDelivery(s, d)
}

// ready reports whether something can be sent. While the window is full, a message
// at QoS 0 does not overtake those that wait [MQTT-3.3.4-9].
func (q *queue) ready(window int) bool {
	if q.sent < q.inflight.len() {
		return q.sent < window || q.inflight.all()[q.sent].Message == nil // [MQTT-3.3.4-10]
	}
	return q.waiting.len() > 0 && q.early == 0 && (q.sent < window || q.waiting.all()[0].QoS == 0)
}

// launch puts the next message in flight. Its id can still be taken by one that the
// client has left unacknowledged for 65,535 others [MQTT-2.2.1-4].
func (st *Store) launch(s *Session) {
	q := s.queue
	d := q.waiting.all()[0]
	q.waiting.remove(0)
	given := d.PacketID
	if all := q.inflight.all(); len(all) == 0 {
		q.shuffled = false
	} else if first, last := all[0].PacketID, all[len(all)-1].PacketID; d.PacketID-first <= last-first {
		q.shuffled = true
	}
	for q.shuffled && (d.PacketID == 0 || q.inflight.index(d.PacketID) >= 0) {
		d.PacketID-- // the ids behind it have just been freed
	}
	if d.PacketID != given {
		st.updateDelivery(s, &d)
	}
	q.inflight.push(d)
}

// A Stage is how far a delivery has got.
type Stage byte

// The stages, named by what the client has to send next.
const (
	AwaitsPuback Stage = 1 << iota
	AwaitsPubrec
	AwaitsPubcomp
)

func (d *Delivery) stage() Stage {
	switch {
	case d.QoS == 1:
		return AwaitsPuback
	case d.Message != nil:
		return AwaitsPubrec
	}
	return AwaitsPubcomp
}

func (h *Handle) find(id uint16, stages Stage) (q *queue, i int) {
	if !h.held() || h.session.queue == nil {
		return nil, -1
	}
	q = h.session.queue
	i = q.inflight.index(id)
	if i < 0 || q.inflight.all()[i].stage()&stages == 0 {
		return nil, -1
	}
	return q, i
}

// Finish ends the delivery with a packet id, and reports whether there was one in
// any of the stages.
func (st *Store) Finish(h *Handle, id uint16, stages Stage) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	q, i := h.find(id, stages)
	if q == nil {
		return false
	}
	st.release(q, &q.inflight.all()[i])
	q.inflight.remove(i)
	if i < q.sent {
		q.sent--
	}
	h.pending.Store(q.ready(h.Window))
	st.moved(h.session)
	return true
}

// Release notes a PUBREC, after which the message is never sent again
// [MQTT-4.3.3-6]. It reports whether there is such a delivery.
func (st *Store) Release(h *Handle, id uint16) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	q, i := h.find(id, AwaitsPubrec|AwaitsPubcomp)
	if q == nil {
		return false
	}
	if d := &q.inflight.all()[i]; d.Message != nil {
		st.forgetMessage(h.session, d)
	}
	st.moved(h.session)
	return true
}

// Received reports whether the client's QoS 2 message with this id has been taken
// and not yet released, and how many of them there are.
func (st *Store) Received(h *Handle, id uint16) (already bool, unreleased int) {
	st.mu.Lock()
	defer st.mu.Unlock()
	_, already = h.session.received[id]
	return already, len(h.session.received)
}

func (st *Store) receive(h *Handle, id uint16) bool {
	if !h.held() { // the connection that has the session will be sent it again
		return false
	}
	st.noteReceived(h.session, id)
	return true
}

func (st *Store) noteReceived(s *Session, id uint16) {
	st.saveReceipt(s, id, true)
	if s.received == nil {
		s.received = map[uint16]struct{}{}
	}
	s.received[id] = struct{}{}
}

// Forget frees the id of one of the client's QoS 2 messages, and reports whether
// it was in use.
func (st *Store) Forget(h *Handle, id uint16) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := h.session
	if _, ok := s.received[id]; !ok || !h.held() {
		return false
	}
	st.saveReceipt(s, id, false)
	delete(s.received, id)
	if len(s.received) == 0 {
		s.received = nil
	}
	return true
}
