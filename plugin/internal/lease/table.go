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
	Terms   Terms
	Rules   *rules.Book
	Devices *presence.Table // nil if presence is off

	Audit  *storage.Run // nil without a store
	Shared bool         // other brokers use the store too
}

// A Table holds the leases of one broker.
type Table struct {
	config Config
	line   *timeline.Timeline
	rules  atomic.Pointer[rules.Book]
	node   string

	newest map[string]*Lease // by client id: the end of each queue
	open   int
	lastID int64 // without an audit
}

// NewTable returns an empty table.
func NewTable(line *timeline.Timeline, config Config) *Table {
	t := &Table{config: config, line: line, newest: map[string]*Lease{}}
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

// Session returns a client's open session.
func (t *Table) Session(clientID string) (found storage.Session, err error) {
	err = t.with(clientID, func(l *Lease) { found = l.DescribeLocked() })
	return found, err
}

// Kick ends a client's open session.
func (t *Table) Kick(clientID string) error {
	return t.with(clientID, func(l *Lease) { l.EvictLocked(storage.EndKicked) })
}

// SetTimeout gives a client's open session a timeout in place of the one it agreed on.
func (t *Table) SetTimeout(clientID string, timeout time.Duration) error {
	return t.with(clientID, func(l *Lease) {
		l.uncapped = timeout
		l.setTimeout(timeout)
		l.CheckpointLocked()
	})
}

// SetRules applies new rules to the open sessions and to those that follow.
func (t *Table) SetRules(book *rules.Book) {
	t.rules.Store(book)
	t.each(func(l *Lease) {
		changed := l.applyRules()
		if changed {
			l.CheckpointLocked()
		}
		l.attach()
	})
}

// ApplyPeerChanges does what the other brokers ask of this one's sessions.
func (t *Table) ApplyPeerChanges(changes storage.PeerChanges) {
	for _, n := range changes.Notices {
		if n.Kind != storage.NoticeKick {
			continue
		}
		_ = t.with(n.ClientID, func(l *Lease) { // it may have gone already
			if l.id <= n.SessionID {
				l.EvictLocked(storage.EndKicked)
			}
		})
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
		t.each(func(l *Lease) {
			r := l.DescribeLocked()
			heard := r.LastSeenAt.UnixNano() > l.audited.lastSeen
			redated := r.ConnectedAt.UnixNano() != l.audited.connected
			if heard && !t.config.Shared || redated {
				l.CheckpointLocked()
			}
		})
	}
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

// with calls f for a client's open session. It takes the mutex itself.
func (t *Table) with(clientID string, f func(*Lease)) error {
	t.line.Lock()
	defer t.line.Unlock()
	t.line.Clock.Now()
	for l := t.newest[clientID]; l != nil; l = l.ahead {
		if l.step == begun {
			f(l)
			return nil
		}
	}
	return ErrNotConnected
}

// each calls f for every open session. It takes the mutex itself, for one at a time.
func (t *Table) each(f func(*Lease)) {
	t.line.Lock()
	ids := slices.AppendSeq(make([]string, 0, len(t.newest)), maps.Keys(t.newest))
	t.line.Unlock()
	for _, id := range ids {
		_ = t.with(id, f) // it may have ended since
	}
}

func (t *Table) nextID() int64 {
	if t.config.Audit != nil {
		return t.config.Audit.NextSessionID()
	}
	t.lastID++
	return t.lastID
}
