package session

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// If the state is kept on disk, each change to a persistent session, a retained
// message or a will is also noted in a journal. That happens under the store's mutex,
// and so does the taking of a batch, so a batch never holds half of a step.

// A Batch numbers the changes that are committed together. Whatever must follow a
// change waits for its batch. Batch 0 is never waited for.
type Batch int64

type journal struct {
	changes          *durable.Changes
	open             Batch        // which changes go into
	committed        atomic.Int64 // a Batch
	waiters          map[*Handle]struct{}
	changed, awaited chan struct{}
	lastID           int64
	cleared          Batch // the last that has cleared a retained message

	// Some of the connected sessions have a deadline that a crash would start. While
	// there are any, the file is told now and then that the broker still runs.
	timed    int
	shortest time.Duration // of their deadlines, or less
	beat     alarm
}

// The time of a crash is known to a hundredth of the shortest deadline, within these.
const minBeat, maxBeat = time.Second, time.Minute

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// edit returns the changes for the caller to add to. It needs a journal.
func (st *Store) edit() *durable.Changes {
	j := st.journal
	if j.changes == nil {
		j.changes = new(durable.Changes)
		signal(j.changed)
	}
	return j.changes
}

// editSession is edit for a part of a stored session.
func (st *Store) editSession(s *Session) *durable.Changes {
	s.batch = st.journal.open
	return st.edit()
}

func (st *Store) newID() int64 {
	st.journal.lastID++
	return st.journal.lastID
}

// writer is the store as its file sees it.
type writer struct{ *Store }

func (w writer) Changed() <-chan struct{} { return w.journal.changed }
func (w writer) Awaited() <-chan struct{} { return w.journal.awaited }

func (w writer) Take() *durable.Changes {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := w.journal
	taken := cmp.Or(j.changes, new(durable.Changes))
	j.changes = nil
	j.open++
	select {
	case <-j.awaited: // which was for these
	default:
	}
	if j.timed > 0 {
		next := time.Now().Add(min(max(j.shortest/100, minBeat), maxBeat))
		taken.AliveUntil = next.UnixMilli()
		j.beat.set(w.Store, next, w.beat)
	}
	return taken
}

func (w writer) beat() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.edit()
}

func (w writer) Committed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := w.journal
	j.committed.Store(int64(j.open - 1))
	for h := range j.waiters {
		h.pending.Store(true)
		h.Peer.Wake()
	}
	clear(j.waiters)
}

// Committed reports whether a batch is on disk. It takes no lock.
func (st *Store) Committed(b Batch) bool { return b == 0 || int64(b) <= st.journal.committed.Load() }

// Await is Committed, and has h woken when the answer may have changed.
func (st *Store) Await(h *Handle, b Batch) (committed bool) {
	if st.Committed(b) {
		return true
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.await(h, b)
}

func (st *Store) await(h *Handle, b Batch) bool {
	if st.Committed(b) {
		return true
	}
	j := st.journal
	j.waiters[h] = struct{}{}
	if b == j.open {
		signal(j.awaited)
	}
	return false
}

// BatchOf returns the last batch that has changed h's session, apart from its queue.
func (st *Store) BatchOf(h *Handle) Batch {
	if st.journal == nil {
		return 0
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	return h.session.batch
}
