// Package lease decides which connection may stay, and records why each session
// ended. It sees a connection only as a link.Conn, so it is the same on keepwatch's
// listeners and on mochi's.
//
// A [Lease] goes through four steps, in this order, each once:
//
//	queued   behind any earlier connection with its client id   (AwaitTurn)
//	begun    that one is gone: Connected is emitted              (Begin)
//	ended    its reason is known: Ended is emitted               (see end.go)
//	left     the will is out, and the next connection may begin  (Leave)
//
// The timeline's mutex guards everything here that is not atomic. Unexported
// methods need it held, unless they say otherwise.
package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// checkpointEvery is how often last-seen times are written to the audit.
const checkpointEvery = time.Minute

// ErrNotConnected is returned for a client id that has no open session.
var ErrNotConnected = errors.New("not connected")

// Config configures a [Table]. Only Rules is required.
type Config struct {
	Terms      Terms // the first
	Rules      *rules.Book
	Devices    *presence.Table // nil if presence is off
	MaxDevices int             // that a session may add to Devices; 0 if there is no limit

	Audit  *storage.Run // nil without a store
	Shared bool         // other brokers use the store too
}

// A Table holds the leases of one broker.
type Table struct {
	config Config
	line   *timeline.Timeline
	rules  atomic.Pointer[rules.Book]
	terms  atomic.Pointer[Terms]
	node   string

	newest map[string]*Lease // by client id: the end of each queue
	users  map[string]*user  // by name
	// replaced has the connections that sleepers have left open, by the name of the device.
	replaced map[string]map[*Lease]struct{}

	open   int
	lastID int64 // without an audit

	overLimit atomic.Int64
	logged    throttle.Throttle
}

// NewTable returns an empty table.
func NewTable(line *timeline.Timeline, config Config) *Table {
	t := &Table{config: config, line: line, newest: map[string]*Lease{}, users: map[string]*user{}, replaced: map[string]map[*Lease]struct{}{}}
	t.terms.Store(&config.Terms)
	t.rules.Store(config.Rules)
	if config.Audit != nil {
		t.node = config.Audit.Node()
	}
	return t
}

// Len returns the number of open sessions.
func (t *Table) Len() int {
	t.line.Lock()
	defer t.line.Unlock()
	return t.open
}

// Sessions returns the open sessions, oldest first.
func (t *Table) Sessions() []storage.Session {
	var all []storage.Session
	t.each(func(l *Lease) { all = append(all, l.DescribeLocked()) })
	slices.SortFunc(all, func(a, b storage.Session) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Session returns a client's open session, or the one that leads a device's.
func (t *Table) Session(clientID string) (found storage.Session, err error) {
	err = t.with(clientID, func(l *Lease) { found = l.DescribeLocked() })
	return found, err
}

// Kick ends a client's open session, or all of a device's.
func (t *Table) Kick(clientID string) error {
	return t.with(clientID, func(l *Lease) { l.EvictLocked(storage.EndKicked) })
}

// SetTimeout gives a client's open session a timeout in place of the one it agreed on.
func (t *Table) SetTimeout(clientID string, timeout time.Duration) error {
	return t.with(clientID, func(l *Lease) {
		l.uncapped, l.pinned = timeout, true
		l.setTimeout(timeout)
		l.CheckpointLocked()
	})
}

// ApplyPeerChanges does what the other brokers ask of this one's sessions.
func (t *Table) ApplyPeerChanges(changes storage.PeerChanges) {
	for _, n := range changes.Notices {
		_ = t.with(n.ClientID, func(l *Lease) { // it may have gone already
			switch {
			case !l.beganBy(n.SessionID):
			case n.Kind == storage.NoticeKick:
				l.EvictLocked(storage.EndKicked)
			case n.Kind == noticeTakeover && l.client.ID == n.ClientID:
				l.EvictLocked(storage.EndTakenOver)
			}
		})
	}
	for _, known := range changes.Devices {
		t.followPeer(known.Device)
	}
	if changes.Rewound {
		t.each((*Lease).CheckpointLocked)
	}
}

// WriteCheckpoints writes the last-seen times that have changed, until ctx is done. A
// shared store is spared them, so that its load does not grow with a fleet's pings.
func (t *Table) WriteCheckpoints(ctx context.Context) {
	ticker := time.NewTicker(checkpointEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		t.checkpointChanged()
	}
}

// checkpointChanged goes by session id, which is the order of the rows. A large fleet takes
// many batches, and each would otherwise rewrite most pages. It takes the mutex itself.
func (t *Table) checkpointChanged() {
	type session struct {
		id    int64
		lease *Lease
	}
	var changed []session
	t.each(func(l *Lease) {
		r := l.DescribeLocked()
		heard := r.LastSeenAt.UnixNano() > l.audited.lastSeen
		redated := r.ConnectedAt.UnixNano() != l.audited.connected
		if heard && !t.config.Shared || redated {
			changed = append(changed, session{l.id, l})
		}
	})
	slices.SortFunc(changed, func(a, b session) int { return cmp.Compare(a.id, b.id) })
	timeline.InSteps(t.line, slices.Values(changed), func(s session) {
		t.line.Clock.Now()
		if s.lease.step == begun {
			s.lease.CheckpointLocked()
		}
	})
}

// ShutDownLocked ends every session, also those that wait their turn.
func (t *Table) ShutDownLocked() {
	if t.config.Devices != nil {
		t.config.Devices.StopAwaitingPeersLocked()
	}
	for _, l := range t.newest {
		l.EvictLocked(storage.EndShutdown)
	}
}

// with calls f for the open session with a client id, and then for those of the device
// with that user name, the lead last. It takes the mutex itself.
func (t *Table) with(id string, f func(*Lease)) error {
	t.line.Lock()
	defer t.line.Unlock()
	t.line.Clock.Now()
	found := slices.Collect(maps.Keys(t.replaced[id]))
	if u := t.users[id]; u != nil {
		found = append(found, u.leases()...)
	}
	if l := t.openLease(id); l != nil && !slices.Contains(found, l) {
		found = slices.Insert(found, 0, l)
	}
	if len(found) == 0 {
		return ErrNotConnected
	}
	for _, l := range found {
		f(l)
	}
	return nil
}

// openLease returns the open session with a client id, or nil.
func (t *Table) openLease(clientID string) *Lease {
	l := t.newest[clientID]
	for l != nil && l.step != begun {
		l = l.ahead
	}
	return l
}

// each calls f for every open session. It takes the mutex itself, for one at a time.
func (t *Table) each(f func(*Lease)) {
	t.line.Lock()
	ids := slices.AppendSeq(make([]string, 0, len(t.newest)), maps.Keys(t.newest))
	t.line.Unlock()
	timeline.InSteps(t.line, slices.Values(ids), func(id string) {
		t.line.Clock.Now()
		if l := t.openLease(id); l != nil { // or it has ended since
			f(l)
		}
	})
}

func (t *Table) nextID() int64 {
	if t.config.Audit != nil {
		return t.config.Audit.NextSessionID()
	}
	t.lastID++
	return t.lastID
}
