package session

import (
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

	id    int64 // 0 unless it is stored
	batch Batch // see Store.BatchOf

	lastID     atomic.Uint32
	stateBytes int32
	match      uint32 // the last Match that found it,
	target     int32  // and where that put it
	ended      bool
	answers    int16 // that are under way; see Answer
}

// A Handle is one connection's hold on a session. Once another has taken the
// session, its methods do nothing.
type Handle struct {
	Peer   Peer
	Window int // how many messages the client takes unacknowledged

	session *Session
	willID  int64       // of the connection's will, if that is stored
	timed   bool        // see journal.timed
	opened  Batch       // that says that the session is connected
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

	willID int64 // see Store.Published
}

// An Opening says how a connection wants its session.
type Opening struct {
	Owner *Owner
	Will  *Will // in case of a crash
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
		s = st.newSession(o.Owner)
	}
	st.setOwner(s, o.Owner)
	s.handle, h.session = h, s
	st.saveSession(s, time.Time{})
	if s.stored() {
		h.opened = st.journal.open
	}
	st.startTiming(h, o.Will)
	h.willID = st.saveWill(s, o.Will, 0)
	h.pending.Store(s.queue != nil)
	return present, old
}

func (st *Store) newSession(o *Owner) *Session {
	s := new(Session)
	st.sessions[o.ID] = s
	st.setOwner(s, o)
	return s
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
		st.cancelWill(s) // [MQTT-3.1.3-9]
		st.endAbsence(s)
		if o.MayRead != nil {
			out.Dropped = st.discard(s, func(d *Delivery) bool { return !o.MayRead(d.Message.Topic) })
		}
	}
	return out
}

// Leave ends h's connection, and reports whether the session was still its own. That
// lasts for expiry seconds more. The will, if any, is in the outcome or is delayed.
func (st *Store) Leave(h *Handle, expiry uint32, will *Will) (out Outcome, held bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.journal != nil {
		delete(st.journal.waiters, h)
	}
	if !h.held() {
		return out, false
	}
	s, now, willID := h.session, time.Now(), int64(0)
	if s.owner.Expiry != expiry {
		owner := *s.owner
		owner.Expiry = expiry
		st.setOwner(s, &owner)
	}
	if will != nil {
		willID, h.willID = h.willID, 0 // or else it goes with the connection
	}
	if will != nil && will.Delay > 0 {
		willID = st.saveWill(s, will, willID)
	}
	st.detach(s)
	st.saveSession(s, now)
	st.beginAbsence(s, now, will, willID)
	return st.catchUp(s), true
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
	s.answers = 0
	if h := s.handle; h != nil {
		st.stopTiming(h)
		st.deleteWill(h.willID)
		s.handle = nil
	}
	if q := s.queue; q != nil {
		st.moveEarlyBack(s)
		st.saveSent(s)
		q.sent = 0
		st.discard(s, func(d *Delivery) bool { return d.QoS == 0 })
	}
}

// end forgets a session that has no connection. Its will cannot wait any longer
// [MQTT-3.1.2-8].
func (st *Store) end(s *Session, out *Outcome) {
	out.Owner, out.Ended = s.owner, true
	st.takeWill(s, out)
	st.endAbsence(s)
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
	st.deleteSession(s)
	delete(st.sessions, s.owner.ID)
}

// NextID returns the packet id for a message that is about to be queued. Ids are
// given this early because mochi's storage hooks keep messages under them.
func (s *Session) NextID() uint16 {
	for {
		id := uint16(s.lastID.Add(1))
		if id != 0 {
			return id
		}
	}
}
