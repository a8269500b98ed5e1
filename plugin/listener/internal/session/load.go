package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/wire"
)

// Load fills a store that is not in use yet with what an earlier run left, and
// returns the journal of what changes from then on. Nothing falls due until Resume.
func (st *Store) Load(state *durable.State) (durable.Journal, error) {
	l := loader{sessions: make(map[int64]*loaded, len(state.Sessions))}
	if err := l.assemble(state); err != nil {
		return nil, err
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	if st.journal != nil || len(st.sessions) > 0 {
		return nil, errors.New("the server already keeps MQTT state")
	}
	st.journal = &journal{
		open: 1, lastID: l.lastID, waiters: map[*Handle]struct{}{},
		changed: make(chan struct{}, 1), awaited: make(chan struct{}, 1),
	}
	early := st.retained.AppendTopics(nil, "#")
	for i := range state.Retained {
		if r := &state.Retained[i]; st.retained.Get(r.Topic) == nil && !topic.Reserved(r.Topic) {
			st.retain(messageOf(r)).id = r.ID
		} else {
			st.edit().Retained.Delete(r.ID)
		}
	}
	for _, r := range early {
		st.saveRetained(r.Topic, nil, r)
	}
	for i := range state.Sessions {
		st.load(l.sessions[state.Sessions[i].ID])
	}
	st.overdue = l.wills
	return writer{st}, nil
}

func (st *Store) load(l *loaded) {
	// Without its id, the session's parts are not written back as they are added.
	s := st.newSession(l.Owner)
	st.restoreParts(s, &l.Saved)
	s.id = l.id
	for i := range l.Queue {
		st.restoreDelivery(s, &l.Queue[i])
	}
	if l.crashed {
		st.saveSession(s, l.Left) // or the next start would count from the next crash
		if s.queue != nil {
			s.queue.sent = s.queue.inflight.len()
			st.detach(s)
		}
	}
	st.beginAbsence(s, l.Left, l.Will, l.willID)
}

// Resume returns what has fallen due since the state was stored, and starts the
// clock for the rest. Call it once, before there are any connections.
func (st *Store) Resume() []Outcome {
	st.mu.Lock()
	defer st.mu.Unlock()
	due := st.overdue
	st.overdue = nil
	for _, s := range st.sessions {
		out := st.catchUp(s)
		if out.Will != nil || out.Ended {
			due = append(due, out)
		}
	}
	return due
}

// A loader puts records together, and checks that they agree.
type loader struct {
	sessions map[int64]*loaded
	wills    []Outcome // that wait in no session
	lastID   int64
}

type loaded struct {
	Saved
	id, willID int64
	crashed    bool                // its client was connected
	sent       map[uint16]struct{} // the packet ids that it may have been sent
}

func (l *loader) session(id int64, what string) (*loaded, error) {
	if l.sessions[id] == nil {
		return nil, fmt.Errorf("a %s belongs to session %d, which is not there", what, id)
	}
	return l.sessions[id], nil
}

func ownerOf(c durable.Client) *Owner {
	return &Owner{ID: c.ID, Username: c.Username, Remote: c.Remote, Listener: c.Listener, Version: c.Version}
}

func messageOf(m *durable.Message) *Message {
	return &Message{
		Topic: m.Topic, Payload: m.Payload, Properties: wire.Properties(m.Properties), Origin: m.Origin,
		Created: m.CreatedAt / 1000, Expires: m.ExpiresAt, QoS: m.QoS, Retain: m.Retain,
	}
}

func (l *loader) assemble(state *durable.State) error {
	for i := range state.Retained {
		l.lastID = max(l.lastID, state.Retained[i].ID)
	}
	if err := l.addSessions(state); err != nil {
		return err
	}
	for _, r := range state.Subscriptions {
		s, err := l.session(r.Session, "subscription")
		if err != nil {
			return err
		}
		if _, _, valid := topic.SplitShared(r.Filter); !valid {
			return fmt.Errorf("session %d has the filter %.100q, which is not valid", r.Session, r.Filter)
		}
		s.Subscriptions = append(s.Subscriptions, Options{
			Filter: r.Filter, Identifier: r.Identifier, QoS: r.QoS,
			RetainHandling: r.RetainHandling, NoLocal: r.NoLocal, RetainAsPublished: r.RetainAsPublished,
		})
	}
	for _, r := range state.Receipts {
		s, err := l.session(r.Session, "receipt")
		if err != nil {
			return err
		}
		s.Received = append(s.Received, r.PacketID)
	}
	l.addWills(state.Wills)
	return l.addDeliveries(state)
}

func (l *loader) addSessions(state *durable.State) error {
	crash := time.Now()
	if until := time.UnixMilli(state.AliveUntil); state.AliveUntil != 0 && until.Before(crash) {
		crash = until
	}
	ids := make(map[string]struct{}, len(state.Sessions))
	for _, r := range state.Sessions {
		if _, twice := ids[r.Client.ID]; twice {
			return fmt.Errorf("client %.100q has two sessions", r.Client.ID)
		}
		s := &loaded{Saved: Saved{Owner: ownerOf(r.Client), Left: time.UnixMilli(r.LeftAt)}, id: r.ID, crashed: r.LeftAt == 0}
		s.Owner.Clean, s.Owner.Expiry = r.Clean, r.Expiry
		if s.crashed {
			s.Left = crash
		}
		l.sessions[r.ID], ids[r.Client.ID], l.lastID = s, struct{}{}, max(l.lastID, r.ID)
	}
	return nil
}

func (l *loader) addWills(records []durable.Will) {
	for _, r := range records {
		will := &Will{
			Topic: r.Topic, Payload: r.Payload, Properties: wire.Properties(r.Properties),
			Lifetime: r.Lifetime, Delay: r.Delay, QoS: r.QoS, Retain: r.Retain,
		}
		if topic.Reserved(will.Topic) {
			will.Topic = "" // which is published nowhere
		}
		if s := l.sessions[r.Session]; s != nil && s.Will == nil {
			s.Will, s.willID = will, r.ID
		} else { // such as one whose session had ended just before a crash
			l.wills = append(l.wills, Outcome{Owner: ownerOf(r.Client), Will: will, willID: r.ID})
		}
		l.lastID = max(l.lastID, r.ID)
	}
}

func (l *loader) addDeliveries(state *durable.State) error {
	messages := make(map[int64]*Message, len(state.Messages))
	for i := range state.Messages {
		m := messageOf(&state.Messages[i])
		m.id = state.Messages[i].ID
		messages[m.id], l.lastID = m, max(l.lastID, m.id)
	}
	for _, r := range state.Deliveries {
		s, err := l.session(r.Session, "queued message")
		if err != nil {
			return err
		}
		d := Delivery{
			Message: messages[r.Message], Identifiers: wire.Properties(r.Identifiers),
			PacketID: r.PacketID, QoS: r.QoS, Retain: r.Retain, id: r.ID,
		}
		switch {
		case r.PacketID == 0 || r.QoS < 1 || r.QoS > 2:
			return fmt.Errorf("delivery %d has packet id %d at QoS %d", r.ID, r.PacketID, r.QoS)
		case d.Message == nil && (r.Message != 0 || r.QoS != 2):
			return fmt.Errorf("delivery %d is of message %d, which is not there", r.ID, r.Message)
		}
		d.Dup = d.Message == nil || s.mayHaveSent(&d, r.Sent)
		s.Queue, l.lastID = append(s.Queue, d), max(l.lastID, r.ID)
	}
	return nil
}

// mayHaveSent is asked about each delivery in turn. Those that may have been sent keep
// their packet ids, so they end where one would come a second time.
func (s *loaded) mayHaveSent(d *Delivery, known bool) bool {
	behindUnsent := len(s.Queue) > 0 && !s.Queue[len(s.Queue)-1].Dup
	if _, taken := s.sent[d.PacketID]; taken || behindUnsent || !known && !s.crashed || len(s.sent) >= maxWindow {
		return false
	}
	if s.sent == nil {
		s.sent = map[uint16]struct{}{}
	}
	s.sent[d.PacketID] = struct{}{}
	return true
}

// maxWindow is the most messages that can be in flight, since there are no more ids.
const maxWindow = 1<<16 - 1
