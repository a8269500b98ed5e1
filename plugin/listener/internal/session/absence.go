package session

import (
	"cmp"
	"time"
)

// An absence holds the deadlines of a session whose client is away.
type absence struct {
	will            *Will
	willID          int64     // if it is stored
	willAt, expires time.Time // zero for never
	alarm           alarm
}

func (st *Store) beginAbsence(s *Session, since time.Time, will *Will, willID int64) {
	if will == nil && s.owner.Expiry == Forever {
		return
	}
	s.away = &absence{will: will, willID: willID}
	if s.owner.Expiry != Forever {
		s.away.expires = since.Add(time.Duration(s.owner.Expiry) * time.Second)
	}
	if will != nil {
		s.away.willAt = since.Add(time.Duration(min(will.Delay, s.owner.Expiry)) * time.Second)
		st.charge(s, will.size())
	}
}

func (st *Store) endAbsence(s *Session) {
	if s.away != nil {
		s.away.alarm.stop()
		s.away = nil
	}
}

// takeWill moves a will that is waiting into out.
func (st *Store) takeWill(s *Session, out *Outcome) {
	if a := s.away; a != nil && a.will != nil {
		st.charge(s, -a.will.size())
		out.Will, out.willID = a.will, a.willID
		a.will, a.willID, a.willAt = nil, 0, time.Time{}
	}
}

func (st *Store) cancelWill(s *Session) {
	var cancelled Outcome
	st.takeWill(s, &cancelled)
	st.deleteWill(cancelled.willID)
}

// catchUp does what is due to a session by now, and sets its alarm for the rest.
func (st *Store) catchUp(s *Session) Outcome {
	out := Outcome{Owner: s.owner}
	a := s.away
	if a == nil {
		return out
	}
	now := time.Now()
	if !a.expires.IsZero() && !now.Before(a.expires) {
		st.end(s, &out)
		out.Expired = s.owner.Expiry > 0
		return out
	}
	if a.will != nil && !now.Before(a.willAt) {
		st.takeWill(s, &out)
	}
	st.planAbsence(s)
	return out
}

func (st *Store) planAbsence(s *Session) {
	next := cmp.Or(s.away.willAt, s.away.expires)
	if next.IsZero() {
		st.endAbsence(s)
		return
	}
	s.away.alarm.set(st, next, func() { st.report(s, st.catchUp) })
}

// report changes a session for an alarm, and tells the observer.
func (st *Store) report(s *Session, change func(*Session) Outcome) {
	st.mu.Lock()
	if s.ended {
		st.mu.Unlock()
		return
	}
	id, out, told := s.owner.ID, change(s), make(chan struct{})
	before := st.reporting[id]
	st.reporting[id] = told
	st.mu.Unlock()

	if before != nil {
		<-before
	}
	st.observer.SessionChanged(out)

	st.mu.Lock()
	defer st.mu.Unlock()
	close(told)
	if st.reporting[id] == told {
		delete(st.reporting, id)
	}
}
