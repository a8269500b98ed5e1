package lease

import (
	"cmp"
	"container/list"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/storage"
)

// A device that is known by its user name can have several connections at once. One
// of them leads: presence and the analysis see only that. The others are spares, and
// are audited as no device. When the lead ends, the oldest spare follows it, and the
// device has not been away.
//
// A device's latest session is the one with the highest id, so the ids of its leads
// must rise. Between brokers, therefore, the newer connection leads. Data counts only
// where the lead is, so a spare that has some takes the lead back.

// reclaimEvery is how often a spare may do so, in case the lead has data too.
const reclaimEvery = time.Minute

// A user is the open sessions of one such device on this broker.
type user struct {
	lead   atomic.Pointer[Lease] // nil while another broker has it; a publish reads it without the mutex
	spares list.List             // of *Lease, oldest first
	leadID int64                 // of the latest session to have led, here or elsewhere
}

// A member is a lease's place in its user.
type member struct {
	*user
	spare   *list.Element // nil if it leads
	firstID int64         // the lease's, before any restart

	reclaimed atomic.Pointer[time.Time] // when it last took the lead back
}

// knowsByUsername reports whether the client's device is its user name.
func (t *Table) knowsByUsername(c Client) bool {
	fits := !t.config.Shared || len(c.Username) <= cluster.MaxText
	return fits && t.rules.Load().KnowsByUsername(c.as(c.ID))
}

// lead returns the lease to which the session's publishes count. It needs no mutex.
func (l *Lease) lead() *Lease {
	if m := l.member.Load(); m != nil {
		return cmp.Or(m.lead.Load(), l)
	}
	return l
}

// reclaimLead precedes a publish. If the lead is at another broker, and the rules wait for
// the topic, the session takes the lead. Only then does it take the mutex.
func (l *Lease) reclaimLead(topic string) {
	m := l.member.Load()
	if m == nil || m.lead.Load() != nil {
		return
	}
	if last := m.reclaimed.Load(); last != nil && time.Since(*last) < reclaimEvery {
		return
	}
	t := l.table
	if !t.rules.Load().Lookup(l.client.as(l.client.deviceID())).Awaits(topic) {
		return
	}
	t.line.Lock()
	defer t.line.Unlock()
	if l.step == begun && l.member.Load() == m && m.lead.Load() == nil {
		m.reclaimed.Store(new(time.Now()))
		m.promote(l)
	}
}

// isSpare reports whether another connection stands for the device with the session's id.
func (l *Lease) isSpare() bool {
	if m := l.member.Load(); m != nil {
		return m.spare != nil
	}
	return l.replaced || l.table.users[l.client.deviceID()] != nil
}

// join adds a session that begins to its user, if it has one. A client whose id is
// that user's name is the same device, whichever came first.
func (l *Lease) join() {
	t, id := l.table, l.client.deviceID()
	u := t.users[id]
	if u == nil && l.client.byUsername {
		u = new(user)
		t.users[id] = u
		if namesake := t.openLease(id); namesake != nil && !namesake.client.byUsername && namesake.mayJoin() {
			u.add(namesake)
		}
	}
	if u != nil && l.mayJoin() {
		u.add(l)
	}
}

// mayJoin is false of a tool that only borrows the name as its client id.
func (l *Lease) mayJoin() bool {
	return l.client.byUsername || !l.client.Nameless && !l.policy.Value().Ignore
}

func (u *user) add(l *Lease) {
	m := &member{user: u, firstID: l.id}
	if u.lead.CompareAndSwap(nil, l) {
		u.leadID = l.id
	} else {
		m.spare = u.spares.PushBack(l)
	}
	l.member.Store(m)
}

// quit takes a session that has ended out of its user, if it has one. It reports
// whether the device stays connected by another.
func (l *Lease) quit() (stays bool) {
	t, id, m := l.table, l.client.deviceID(), l.member.Load()
	if l.replaced {
		delete(t.replaced[id], l)
		if len(t.replaced[id]) == 0 {
			delete(t.replaced, id)
		}
	}
	if m == nil {
		return false
	}
	stays = m.spare != nil || m.spares.Len() > 0
	switch {
	case m.spare != nil:
		m.spares.Remove(m.spare)
	case stays:
		t.config.Devices.ReleaseLocked(&l.device, true)
		m.promote(m.oldestSpare())
	default:
		m.lead.Store(nil)
	}
	if m.lead.Load() == nil && m.spares.Len() == 0 {
		delete(t.users, id)
	}
	return stays
}

func (u *user) oldestSpare() *Lease { return u.spares.Front().Value.(*Lease) }

// promote makes a spare the lead.
func (u *user) promote(l *Lease) {
	if l.id < u.leadID {
		l.restart(u.takeLead)
	} else {
		u.takeLead(l)
		l.CheckpointLocked()
	}
	u.leadID = l.id
	l.admit()
	l.attach()
}

func (u *user) takeLead(l *Lease) {
	m := l.member.Load()
	u.spares.Remove(m.spare)
	m.spare = nil
	u.lead.Store(l)
}

// giveUpLead makes the lead a spare. A sleeper's never leads again, since it has most
// likely been left open by a device that cut its power.
func (u *user) giveUpLead(l *Lease) {
	l.table.config.Devices.ReleaseLocked(&l.device, !l.table.config.Shared)
	u.lead.Store(nil)
	if l.sleeps() {
		l.markReplaced()
		return
	}
	l.member.Load().spare = u.spares.PushBack(l)
}

// markReplaced parts a sleeper's session from its user, but lets its name still find it.
func (l *Lease) markReplaced() {
	t, id := l.table, l.client.deviceID()
	l.replaced = true
	l.member.Store(nil)
	if t.replaced[id] == nil {
		t.replaced[id] = map[*Lease]struct{}{}
	}
	t.replaced[id][l] = struct{}{}
}

func (l *Lease) sleeps() bool { return l.policy.Value().WakeLimit != 0 }

// replaceSleeper makes way for a session that is about to begin, if that is the next
// wake-up of its device.
func (l *Lease) replaceSleeper() {
	if u := l.table.users[l.client.deviceID()]; u != nil && l.mayJoin() {
		if lead := u.lead.Load(); lead != nil && lead.sleeps() {
			lead.restart(u.giveUpLead)
		}
	}
}

// restart ends the session as taken over, changes its role, and begins another on the
// same connection. The client notices nothing.
func (l *Lease) restart(changeRole func(*Lease)) {
	t := l.table
	t.line.Events.Emit(event.Ended{Session: l.describeAsEnded(storage.EndTakenOver)})
	changeRole(l)
	l.id, l.began = t.nextID(), t.line.Clock.Now()
	t.line.Events.Emit(event.Connected{Session: l.describeForAudit()})
}

// followPeer takes in another broker's word on a device. It takes the mutex itself.
func (t *Table) followPeer(d storage.Device) {
	t.line.Lock()
	defer t.line.Unlock()
	u := t.users[d.ClientID]
	if u == nil || d.SessionID < u.leadID {
		return
	}
	if lead := u.lead.Load(); lead != nil {
		if lead.id == d.SessionID {
			return
		}
		lead.restart(u.giveUpLead)
	}
	u.leadID = d.SessionID
	switch {
	case u.spares.Len() == 0:
		delete(t.users, d.ClientID)
	case !d.State.Connected():
		u.promote(u.oldestSpare())
	}
}

// leases returns the user's sessions, the lead last.
func (u *user) leases() (all []*Lease) {
	for e := u.spares.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(*Lease))
	}
	if lead := u.lead.Load(); lead != nil {
		all = append(all, lead)
	}
	return all
}

// beganBy reports whether the connection is no later than a session.
func (l *Lease) beganBy(sessionID int64) bool {
	if m := l.member.Load(); m != nil {
		return m.firstID <= sessionID
	}
	return l.id <= sessionID
}
