package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

const defaultQueueSize = 500_000

// RunOptions configure a [Run]. The zero value is a good default.
type RunOptions struct {
	// Node names the broker in the audit. The default is the host name. Brokers
	// that share a database need different names.
	Node string

	// Retention is the age past which records are deleted, as by
	// [Store.Prune]. The default, 0, keeps them all.
	Retention time.Duration

	// QueueSize is how many records may wait while the database cannot be
	// written, not counting renewals. The default is 500,000.
	QueueSize int

	// Logger is told of failed writes and lost records. The default is
	// slog.Default.
	Logger *slog.Logger
}

// A Run is one start of one broker, and the means by which it writes the audit.
//
// Its methods are safe for concurrent use. Those that take a record neither
// block nor do I/O. Records are written in the order of the calls, exactly
// once, and within 250 ms while the database keeps up; [Run.Health] tells when
// it does not.
type Run struct {
	store     *Store
	id        int64
	node      string
	log       *slog.Logger
	release   func() error // of the claim
	queue     *queue
	mode      Mode
	closeOuts chan closeOutRequest
	revived   chan struct{} // see Revived

	started  time.Time
	handover Handover

	lastSessionID atomic.Int64
	writeErr      atomic.Pointer[error] // nil if the last write succeeded
	fileErr       atomic.Pointer[error] // nil unless the file has been lost
	refused       atomic.Int64

	stopping     context.Context // done when Stop is called
	beginStop    context.CancelFunc
	abandoned    context.Context // done when Stop's context has ended
	abandon      context.CancelFunc
	workers      sync.WaitGroup
	stopOnce     sync.Once
	stopErr      error
	wroteTheLast bool // set by the writer; read once it has returned
}

// Node returns the broker's name.
func (r *Run) Node() string { return r.node }

// Now returns the time by which the run dates its records: the wall clock's or,
// on a shared database, the database's.
func (r *Run) Now() time.Time { return r.mode.Now() }

// NextSessionID returns an ID above any that the run has given out or read.
func (r *Run) NextSessionID() int64 {
	for {
		last := r.lastSessionID.Load()
		id := r.mode.SessionIDAfter(last)
		if r.lastSessionID.CompareAndSwap(last, id) {
			return id
		}
	}
}

// sawSession makes the ids from now on higher than a peer's.
func (r *Run) sawSession(id int64) {
	for last := r.lastSessionID.Load(); last < id && !r.lastSessionID.CompareAndSwap(last, id); {
		last = r.lastSessionID.Load()
	}
}

// Locks returns the store for this broker's one [lock.Manager], with the locks that
// are held through other runs, past or present. Close the manager before stopping the run.
func (r *Run) Locks(ctx context.Context) (lock.Store, error) { return r.mode.Locks(ctx) }

// Began records the beginning of s, whose ID comes from [Run.NextSessionID].
func (r *Run) Began(s Session) {
	r.queue.began(s.ID, openSessionRow(r.id, s))
}

// Renewed records a new LastSeenAt or Timeout of the open session s. It
// replaces an earlier renewal that is still waiting, and yields to all other
// records when there is a backlog.
func (r *Run) Renewed(s Session) {
	r.queue.renewed(s.ID, renewal{openSessionRow(r.id, s), heardRow(s)})
}

// TimedOut records a timeout. If it is Enforced, [Run.Ended] must follow for
// its session: the two are written together or not at all.
func (r *Run) TimedOut(t Timeout) {
	r.queue.timedOut(t.SessionID, timeoutRow(r.node, t), t.Enforced)
}

// Ended records the end of s. It takes the whole session, so that the row is
// complete even if the beginning was lost.
func (r *Run) Ended(s Session) {
	r.queue.ended(s.ID, endedSessionRow(r.id, s))
}

// Stalled records that the broker did not run for a while.
func (r *Run) Stalled(s Stall) {
	r.queue.add(&insertStalls, stallRow(r.id, s))
}

// Health says how well the audit keeps up.
type Health struct {
	Queued  int           // records not yet written
	Lag     time.Duration // how long the oldest of them has waited
	Lost    int64         // records that this run discarded: the queue was full, or they were Refused
	Refused int64         // those of them that the database would never take
	// Err is that of the last write, and nil once one succeeds. If the run's file
	// has been deleted or replaced, Err says so from then on.
	Err error
}

// Health returns the present state of the Run's writing.
func (r *Run) Health() Health {
	h := r.queue.health()
	h.Refused = r.refused.Load()
	h.Lost += h.Refused
	if err := cmp.Or(r.writeErr.Load(), r.fileErr.Load()); err != nil {
		h.Err = *err
	}
	return h
}

// Stop writes all that is queued, ends any session that is still open as
// [EndShutdown], records the stop and gives up the claim on the database.
//
// If ctx ends first, Stop waits only for the transaction in progress. Its error
// then says how many records were not written, and to the next run this one
// looks like a crash. Further calls return what the first did.
func (r *Run) Stop(ctx context.Context) error {
	r.stopOnce.Do(func() {
		defer r.abandon()
		defer context.AfterFunc(ctx, r.abandon)()
		if ctx.Err() != nil {
			r.abandon() // now, not when AfterFunc's goroutine gets to it
		}
		r.queue.close()
		r.beginStop()
		r.workers.Wait()

		if r.wroteTheLast {
			r.tidy(ctx)
		} else {
			h := r.Health()
			r.stopErr = fmt.Errorf("%d audit records were not written to %s, nor the stop, which will count as a crash: %w", h.Queued, r.store.Name(), context.Cause(ctx))
			if h.Err != nil {
				r.stopErr = fmt.Errorf("%w; last failure: %w", r.stopErr, h.Err)
			}
		}
		r.stopErr = errors.Join(r.stopErr, r.release())
	})
	return r.stopErr
}
