package session

import "time"

// purgeEvery is how often, at most, a queue is searched for expired messages. None
// is sent late meanwhile.
const purgeEvery = time.Second

// planPurge has expired messages removed once one expires at the given time.
func (st *Store) planPurge(s *Session, expires int64) {
	q := s.queue
	if expires == 0 || q.purgeAt != 0 && q.purgeAt-purgeEvery.Milliseconds() <= expires {
		return
	}
	q.purgeAt = max(expires, time.Now().Add(purgeEvery).UnixMilli())
	q.purge.set(st, time.UnixMilli(q.purgeAt), func() { st.report(s, st.purge) })
}

func (st *Store) purge(s *Session) Outcome {
	// A message that has been sent is seen through [MQTT-4.3.3-7].
	ids := st.discard(s, func(d *Delivery) bool { return !d.Dup && d.Message.expired() })
	if q := s.queue; q != nil {
		q.purgeAt = 0
		for _, d := range q.waiting.all() {
			st.planPurge(s, d.Message.Expires)
		}
	}
	return Outcome{Owner: s.owner, Dropped: ids}
}
