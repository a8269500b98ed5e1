package session

import (
	"maps"
	"slices"
	"time"
)

// A Saved is a session that was kept somewhere else.
type Saved struct {
	Owner         *Owner
	Left          time.Time // when its last connection ended
	Will          *Will     // that is still delayed
	Subscriptions []Options
	Queue         []Delivery // in order, with Dup set on those that have been sent
	Received      []uint16
}

// Restore adds a session whole, whatever the limits, unless its id has one. What
// is overdue is reported to the observer.
func (st *Store) Restore(saved *Saved) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.sessions[saved.Owner.ID] != nil {
		return
	}
	s := st.newSession(saved.Owner)
	st.saveSession(s, saved.Left)
	st.restoreParts(s, saved)
	for i := range saved.Queue {
		st.restoreDelivery(s, &saved.Queue[i])
	}
	st.beginAbsence(s, saved.Left, saved.Will, st.saveWill(s, saved.Will, 0))
	if s.away != nil {
		st.planAbsence(s)
	}
}

func (st *Store) restoreParts(s *Session, saved *Saved) {
	for _, o := range saved.Subscriptions {
		st.subscribe(s, o)
	}
	for _, id := range saved.Received {
		st.noteReceived(s, id)
	}
}

func (st *Store) restoreDelivery(s *Session, d *Delivery) {
	s.lastID.Store(uint32(d.PacketID))
	if !d.Dup {
		st.push(s, d)
		return
	}
	if s.queue == nil {
		s.queue = &queue{shuffled: true}
	}
	d.restored = true
	st.insertDelivery(s, d)
	s.queue.inflight.push(*d)
	st.account(s.queue, d, 1)
}

// Take removes the session of a client id and returns it, or nil if there is none.
// A delayed will is not kept, since the client is back.
func (st *Store) Take(id string) *Saved {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.sessions[id]
	if s == nil {
		return nil
	}
	st.detach(s)
	saved := &Saved{Owner: s.owner, Received: slices.Collect(maps.Keys(s.received))}
	for _, sub := range s.subscriptions {
		saved.Subscriptions = append(saved.Subscriptions, sub.Options)
	}
	if q := s.queue; q != nil {
		for _, list := range q.lists() {
			for i := range list {
				list[i].group = nil // it goes with the session, and to no other member
			}
			saved.Queue = append(saved.Queue, list...)
		}
	}
	st.cancelWill(s)
	st.end(s, new(Outcome))
	return saved
}
