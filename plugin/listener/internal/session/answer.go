package session

import (
	"slices"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// An Answer is the work on one SUBSCRIBE.
//
// The client gets what was retained when a subscription began, and then what has been
// published since. But hooks are asked about each retained message, without the mutex,
// so live ones can be queued first. Those are marked as early, and hold up the queue
// until Answered moves them to its back.
type Answer struct {
	begun   bool
	listed  int
	Omitted int // retained messages that no queue would have had room for
}

// maxSnapshots is how many retained messages a queue takes.
func (st *Store) maxSnapshots() int { return st.limits.QueuedMessages + 2*st.retainedCount }

func (st *Store) snapshot(o *Options, existed bool, a *Answer) Snapshot {
	group, _, _ := topic.SplitShared(o.Filter)
	if group != "" || o.RetainHandling == 2 || o.RetainHandling == 1 && existed { // [MQTT-3.3.1-10] [MQTT-3.3.1-11]
		return nil
	}
	found := st.retained.AppendTopics(nil, o.Filter)
	if room := max(st.maxSnapshots()-a.listed, 0); len(found) > room {
		a.Omitted += len(found) - room
		found = append(Snapshot(nil), found[:room]...) // so that the rest can be freed
	}
	a.listed += len(found)
	return found
}

// RetainedTarget returns the target for a retained message that answers h's subscription
// [MQTT-3.3.1-9].
func (st *Store) RetainedTarget(h *Handle, o *Options, m *Message) (t Target, ok bool) {
	t, ok = st.Direct(h, m)
	if ok {
		t.QoS, t.snapshot = 0, true
		t.addOnly(o)
	}
	return t, ok
}

// Answered ends an [Answer]. SUBACK then has to wait for [Store.BatchOf].
func (st *Store) Answered(h *Handle, a *Answer) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !a.begun || !h.held() {
		return
	}
	s := h.session
	s.answers--
	if s.answers == 0 && s.queue != nil && s.queue.early > 0 {
		st.moveEarlyBack(s)
		h.pending.Store(true)
		h.Peer.Wake()
	}
}

func (st *Store) moveEarlyBack(s *Session) {
	q := s.queue
	waiting := q.waiting.all()
	var early []Delivery // the latest first
	start := len(waiting)
	for start > 0 && len(early) < int(q.early) {
		start--
		if waiting[start].early {
			early = append(early, waiting[start])
		}
	}
	rest := slices.DeleteFunc(waiting[start:], func(d Delivery) bool { return d.early })
	q.waiting.truncate(start + len(rest))
	for _, d := range slices.Backward(early) {
		d.early = false
		st.storeLast(s, &d)
		q.waiting.push(d)
	}
	q.early = 0
}

// storeLast gives a stored delivery a new id, since a restart queues them by that.
func (st *Store) storeLast(s *Session, d *Delivery) {
	if d.id != 0 {
		st.edit().Deliveries.Delete(d.id)
		d.id, d.batch = st.newID(), st.journal.open
		st.editSession(s).Deliveries.Insert(d.id, d.record(s))
	}
}
