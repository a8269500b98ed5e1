package session

import (
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// This file puts changes into the journal. Each method does nothing for what is not
// stored, and needs the store's mutex unless it is exported.

func (s *Session) stored() bool { return s.id != 0 }

func (o *Owner) record() durable.Client {
	return durable.Client{ID: o.ID, Username: o.Username, Remote: o.Remote, Listener: o.Listener, Version: o.Version}
}

// saveSession starts to store a session that outlasts its connection, or updates it.
// left is zero while the client is connected.
func (st *Store) saveSession(s *Session, left time.Time) {
	if st.journal == nil || !s.stored() && s.owner.Expiry == 0 {
		return
	}
	record := &durable.Session{ID: s.id, Client: s.owner.record(), Clean: s.owner.Clean, Expiry: s.owner.Expiry}
	if !left.IsZero() {
		record.LeftAt = left.UnixMilli() + 1 // so that nothing falls due early
	}
	if s.stored() {
		st.edit().Sessions.Update(s.id, record)
		return
	}
	s.id = st.newID()
	record.ID = s.id
	st.edit().Sessions.Insert(s.id, record)
}

func (st *Store) deleteSession(s *Session) {
	if s.stored() {
		for id := range s.received {
			st.saveReceipt(s, id, false)
		}
		st.edit().Sessions.Delete(s.id)
	}
}

// startTiming notes a connection whose session or will has a deadline.
func (st *Store) startTiming(h *Handle, will *Will) {
	s, j := h.session, st.journal
	seconds := s.owner.Expiry
	if will != nil && will.Delay > 0 {
		seconds = min(seconds, will.Delay)
	}
	if !s.stored() || seconds == Forever {
		return
	}
	deadline := time.Duration(seconds) * time.Second
	if j.timed == 0 || deadline < j.shortest {
		j.shortest = deadline
	}
	h.timed = true
	j.timed++
}

func (st *Store) stopTiming(h *Handle) {
	if h.timed {
		h.timed = false
		st.journal.timed--
	}
}

func (st *Store) saveSubscription(s *Session, o Options, isNew bool) {
	if !s.stored() {
		return
	}
	key := durable.SubscriptionKey{Session: s.id, Filter: o.Filter}
	record := &durable.Subscription{
		SubscriptionKey: key, Identifier: o.Identifier, QoS: o.QoS,
		RetainHandling: o.RetainHandling, NoLocal: o.NoLocal, RetainAsPublished: o.RetainAsPublished,
	}
	table := &st.editSession(s).Subscriptions
	if isNew {
		table.Insert(key, record)
	} else {
		table.Update(key, record)
	}
}

func (st *Store) deleteSubscription(s *Session, filter string) {
	if s.stored() {
		st.editSession(s).Subscriptions.Delete(durable.SubscriptionKey{Session: s.id, Filter: filter})
	}
}

func (st *Store) saveReceipt(s *Session, id uint16, kept bool) {
	if !s.stored() {
		return
	}
	key := durable.Receipt{Session: s.id, PacketID: id}
	table := &st.editSession(s).Receipts
	if kept {
		table.Insert(key, &key)
	} else {
		table.Delete(key)
	}
}

func (m *Message) record(id int64) *durable.Message {
	return &durable.Message{
		ID: id, Topic: m.Topic, Payload: m.Payload, Properties: string(m.Properties), Origin: m.Origin,
		CreatedAt: 1000 * m.Created, ExpiresAt: m.Expires, QoS: m.QoS, Retain: m.Retain,
	}
}

func (d *Delivery) record(s *Session) *durable.Delivery {
	record := &durable.Delivery{
		ID: d.id, Session: s.id, Identifiers: string(d.Identifiers), PacketID: d.PacketID, QoS: d.QoS, Retain: d.Retain, Sent: d.Dup,
	}
	if d.Message != nil {
		record.Message = d.Message.id
	}
	return record
}

// insertDelivery stores d, and its message unless another delivery has. One that is
// being loaded has an id already.
func (st *Store) insertDelivery(s *Session, d *Delivery) {
	if !s.stored() || d.QoS == 0 {
		return
	}
	if m := d.Message; m != nil {
		m.deliveries++
		if m.id == 0 {
			m.id = st.newID()
			st.edit().Messages.Insert(m.id, m.record(m.id))
		}
	}
	if d.id == 0 {
		d.id, d.batch = st.newID(), st.journal.open
		st.edit().Deliveries.Insert(d.id, d.record(s))
	}
}

// updateDelivery stores a change that d may not be sent without.
func (st *Store) updateDelivery(s *Session, d *Delivery) {
	if d.id != 0 {
		d.batch = st.journal.open
		st.editSession(s).Deliveries.Update(d.id, d.record(s))
	}
}

// saveSent stores which deliveries a connection that is ending has been sent.
func (st *Store) saveSent(s *Session) {
	for _, d := range s.queue.inflight.all()[:s.queue.sent] {
		if d.id != 0 {
			st.edit().Deliveries.Update(d.id, d.record(s))
		}
	}
}

func (st *Store) deleteDelivery(d *Delivery) {
	if d.id != 0 {
		st.edit().Deliveries.Delete(d.id)
		st.deleteMessage(d)
	}
}

// deleteMessage gives up d's share in its stored message.
func (st *Store) deleteMessage(d *Delivery) {
	m := d.Message
	if d.id == 0 || m == nil {
		return
	}
	m.deliveries--
	if m.deliveries == 0 {
		st.edit().Messages.Delete(m.id)
		m.id = 0
	}
}

// ownTopic reports whether a topic is the server's. Those are neither limited nor stored.
func ownTopic(name string) bool { return strings.HasPrefix(name, "$SYS/") }

// saveRetained stores what a topic has now, which may be nothing. It returns the batch
// to wait for, which also covers an earlier clearing that is not yet on disk.
func (st *Store) saveRetained(name string, old, now *retained) Batch {
	j := st.journal
	if j == nil || ownTopic(name) {
		return 0
	}
	if old == nil && now == nil {
		return j.cleared
	}
	table := &st.edit().Retained
	if old != nil && old.id != 0 {
		table.Delete(old.id)
	}
	if now == nil {
		j.cleared = j.open
	} else {
		now.id = st.newID()
		table.Insert(now.id, now.record(now.id))
	}
	return j.open
}

// saveWill stores a connection's will if a crash must not lose it.
func (st *Store) saveWill(s *Session, w *Will, id int64) int64 {
	delayed := w != nil && w.Delay > 0 && s.stored()
	if st.journal == nil || w == nil || !w.Retain && !delayed {
		return id
	}
	record := &durable.Will{
		ID: id, Client: s.owner.record(), Topic: w.Topic, Payload: w.Payload, Properties: string(w.Properties),
		Lifetime: w.Lifetime, Delay: w.Delay, QoS: w.QoS, Retain: w.Retain,
	}
	if delayed {
		record.Session = s.id
	}
	if id != 0 {
		st.edit().Wills.Update(id, record)
		return id
	}
	record.ID = st.newID()
	st.edit().Wills.Insert(record.ID, record)
	return record.ID
}

func (st *Store) deleteWill(id int64) {
	if id != 0 {
		st.edit().Wills.Delete(id)
	}
}

// Published forgets the will of an outcome, which is stored until then.
func (st *Store) Published(out Outcome) {
	if out.willID != 0 {
		st.mu.Lock()
		defer st.mu.Unlock()
		st.deleteWill(out.willID)
	}
}
