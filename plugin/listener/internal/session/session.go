package session

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"
)

// Forever is the expiry of a session that has none.
const Forever = math.MaxUint32

// An Owner is the client that last connected to a session. It does not change.
type Owner struct {
	ID, Username     string
	Remote, Listener string
	Expiry           uint32 // seconds for which the session outlasts a connection
	Version          byte
	Clean            bool
}

// A Peer is a connection, as the store sees it.
type Peer interface {
	// Wake says that there is something to do. It is called under the store's
	// mutex, so it must not block or call the store.
	Wake()
}

// A Session is one client id's state. It is guarded by the store's mutex.
type Session struct {
	owner         *Owner
	handle        *Handle // nil while the client is away
	away          *absence
	subscriptions []*Subscription
	queue         *queue              // nil while it is empty
	received      map[uint16]struct{} // the client's QoS 2 messages that await PUBREL

	lastID     atomic.Uint32
	stateBytes int32
	match      uint32 // the last Match that found it,
	target     int32  // and where that put it
	ended      bool
}

// An absence holds the deadlines of a session whose client is away.
type absence struct {
	will            *Will
	willAt, expires time.Time // zero for never
	alarm           alarm
}

// A Handle is one connection's hold on a session. Once another has taken the
// session, its methods do nothing.
type Handle struct {
	Peer   Peer
	Window int // how many messages the client takes unacknowledged

	session *Session
	pending atomic.Bool // Next may have something
}

func (h *Handle) held() bool { return h.session != nil && h.session.handle == h }

// An Outcome is what hooks have to be told of a change to a session.
type Outcome struct {
	Owner    *Owner
	Will     *Will    // to be published now
	Dropped  []uint16 // the packet ids of messages that will never be delivered
	Filters  []string // the subscriptions that have gone with it
	Overflow int      // messages that were dropped as its shared ones were passed on
	Ended    bool
	Expired  bool // which is why it ended
}

// An Opening says how a connection wants its session.
type Opening struct {
	Owner *Owner
	// MayRead, if set, keeps another user's session from the client, and the queued
	// messages that it refuses. It is called under the store's mutex.
	MayRead func(topic string) bool
	// Deadline ends the wait for an observer that is busy with this client id.
	Deadline time.Time
}

// Admits reports whether there is room for a persistent session with this id.
func (st *Store) Admits(id string) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.sessions[id] != nil || len(st.sessions) < st.limits.Sessions && st.stateBytes < 2*maxTotalState
}

// Open gives h the session of its client id, or else a new one. It reports whether
// one was present, and what became of it.
func (st *Store) Open(h *Handle, o Opening) (present bool, old Outcome) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.awaitObserver(o.Owner.ID, o.Deadline)

	s := st.sessions[o.Owner.ID]
	if s != nil {
		old = st.resume(s, o)
	}
	present = s != nil && !s.ended // [MQTT-3.2.2-2] [MQTT-3.2.2-3]
	if !present {
		s = new(Session)
		st.sessions[o.Owner.ID] = s
	}
	st.setOwner(s, o.Owner)
	s.handle, h.session = h, s
	h.pending.Store(s.queue != nil)
	return present, old
}

// awaitObserver keeps a new connection behind the will or the expiry of the last.
func (st *Store) awaitObserver(id string, deadline time.Time) {
	told := st.reporting[id]
	if told == nil {
		return
	}
	st.mu.Unlock()
	defer st.mu.Lock()
	select {
	case <-told:
	case <-time.After(time.Until(deadline)):
	}
}

func (st *Store) resume(s *Session, o Opening) Outcome {
	st.detach(s) // in case the last connection is held up in some hook
	out := st.catchUp(s)
	foreign := o.MayRead != nil && s.owner.Username != o.Owner.Username
	switch {
	case s.ended:
	case o.Owner.Clean, s.owner.Expiry == 0, foreign: // [MQTT-3.1.2-4]
		st.end(s, &out)
	default:
		st.endAbsence(s) // and the will with it [MQTT-3.1.3-9]
		if o.MayRead != nil {
			out.Dropped = st.discard(s, func(d *Delivery) bool { return !o.MayRead(d.Message.Topic) })
		}
	}
	return out
}

// Leave ends h's connection. The session lasts for expiry seconds more, and keeps
// a will that is delayed.
func (st *Store) Leave(h *Handle, expiry uint32, delayed *Will) (out Outcome) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !h.held() {
		return out
	}
	s := h.session
	if s.owner.Expiry != expiry {
		owner := *s.owner
		owner.Expiry = expiry
		st.setOwner(s, &owner)
	}
	st.detach(s)
	st.beginAbsence(s, time.Now(), delayed)
	return st.catchUp(s)
}

// Holds reports whether the session is still h's.
func (st *Store) Holds(h *Handle) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return h.held()
}

func (st *Store) setOwner(s *Session, o *Owner) {
	if s.owner != nil {
		st.charge(s, -len(s.owner.Username))
	}
	s.owner = o
	st.charge(s, len(o.Username))
}

func (st *Store) charge(s *Session, bytes int) {
	s.stateBytes += int32(bytes)
	st.stateBytes += bytes
}

// detach takes the session from its connection. What that has not had acknowledged
// is sent again [MQTT-4.4.0-1], and what waits at QoS 0 is not kept.
func (st *Store) detach(s *Session) {
	s.handle = nil
	if q := s.queue; q != nil {
		q.sent = 0
		st.discard(s, func(d *Delivery) bool { return d.QoS == 0 })
	}
}

func (st *Store) beginAbsence(s *Session, since time.Time, will *Will) {
	if will == nil && s.owner.Expiry == Forever {
		return
	}
	s.away = &absence{will: will}
	if s.owner.Expiry != Forever {
		s.away.expires = since.Add(time.Duration(s.owner.Expiry) * time.Second)
	}
	if will != nil {
		s.away.willAt = since.Add(time.Duration(min(will.Delay, s.owner.Expiry)) * time.Second)
		st.charge(s, will.size())
	}
}

// endAbsence returns the will that was still waiting.
func (st *Store) endAbsence(s *Session) (will *Will) {
	if s.away != nil {
		s.away.alarm.stop()
		will = st.takeWill(s)
		s.away = nil
	}
	return will
}

func (st *Store) takeWill(s *Session) (will *Will) {
	will, s.away.will, s.away.willAt = s.away.will, nil, time.Time{}
	if will != nil {
		st.charge(s, -will.size())
	}
	return will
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
		out.Will = st.takeWill(s)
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

// end forgets a session that has no connection. Its will cannot wait any longer
// [MQTT-3.1.2-8].
func (st *Store) end(s *Session, out *Outcome) {
	out.Owner, out.Ended = s.owner, true
	if will := st.endAbsence(s); will != nil {
		out.Will = will
	}
	for len(s.subscriptions) > 0 {
		sub := s.subscriptions[len(s.subscriptions)-1]
		out.Filters = append(out.Filters, sub.Filter)
		st.remove(sub)
	}
	s.ended = true
	if q := s.queue; q != nil {
		for _, list := range q.lists() {
			for _, d := range list {
				out.Overflow += st.passOn(d)
				st.release(q, &d)
				out.Dropped = append(out.Dropped, d.PacketID)
			}
		}
		q.purge.stop()
		s.queue = nil
	}
	st.charge(s, -int(s.stateBytes))
	delete(st.sessions, s.owner.ID)
}

// NextID returns the packet id for a message that is about to be queued. Ids are
// given this early because mochi's storage hooks keep messages under them.
func (s *Session) NextID() uint16 {
	for {
		if id := uint16(s.lastID.Add(1)); id != 0 {
			return id
		}
	}
}
