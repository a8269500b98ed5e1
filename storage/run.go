package storage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const defaultQueueSize = 500_000

// RunOptions configure a [Run]. The zero value is a good default.
type RunOptions struct {
	// Node names the broker in the audit. The default is the host name.
	Node string

	// Retention is the age past which records are deleted, as by
	// [Store.Prune]. The default, 0, keeps them all.
	Retention time.Duration

	// QueueSize is how many records may wait while the database cannot be
	// written, not counting renewals. The default is 500,000.
	QueueSize int

	// Logger hears of failed writes and lost records. The default is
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
	store *Store
	id    int64
	log   *slog.Logger
	claim io.Closer
	queue *queue

	handover Handover

	lastSessionID atomic.Int64
	writeErr      atomic.Pointer[error] // nil if the last write succeeded

	stopping     context.Context // done when Stop is called
	beginStop    context.CancelFunc
	abandoned    context.Context // done when Stop's patience has run out
	abandon      context.CancelFunc
	workers      sync.WaitGroup
	stopOnce     sync.Once
	stopErr      error
	wroteTheLast bool // set by the writer; read once it has returned
}

// StartRun claims the database for one broker and records its start. Sessions
// that an earlier run left open are closed as [EndBrokerCrash].
//
// If another broker is running, the error wraps [ErrClaimed] and names it.
// The context governs only the start; the caller must call [Run.Stop].
func (s *Store) StartRun(ctx context.Context, opts RunOptions) (*Run, error) {
	if opts.Retention < 0 || opts.QueueSize < 0 {
		return nil, fmt.Errorf("audit retention (%v) and queue size (%d) must not be negative", opts.Retention, opts.QueueSize)
	}
	if opts.Node == "" {
		host, _ := os.Hostname() // a name is a courtesy, not worth refusing to start for
		opts.Node = cmp.Or(host, "localhost")
	}

	claim, err := s.db.Claim()
	if errors.Is(err, ErrClaimed) {
		return nil, fmt.Errorf("%s is %w%s; stop that one, or give this one its own database",
			s.db.Name(), err, s.describeHolder(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", s.db.Name(), err)
	}

	r := &Run{
		store: s,
		log:   cmp.Or(opts.Logger, slog.Default()).With("db", s.db.Name()),
		claim: claim,
		queue: newQueue(cmp.Or(opts.QueueSize, defaultQueueSize)),
	}
	if err := r.register(ctx, opts.Node); err != nil {
		return nil, errors.Join(fmt.Errorf("record the broker's start in %s: %w", s.db.Name(), err), claim.Close())
	}
	r.stopping, r.beginStop = context.WithCancel(context.Background())
	r.abandoned, r.abandon = context.WithCancel(context.Background())
	r.workers.Go((&writer{Run: r}).loop)
	r.workers.Go(func() { r.maintain(r.stopping, opts.Retention) })
	return r, nil
}

// describeHolder names the running broker, if it has recorded its start yet.
func (s *Store) describeHolder(ctx context.Context) string {
	var node, since string
	err := s.db.Reader().QueryRowContext(ctx, `
		SELECT node, started_at FROM broker_runs
		WHERE id = (SELECT max(id) FROM broker_runs) AND stopped_at IS NULL`).Scan(&node, &since)
	if err != nil {
		return ""
	}
	return fmt.Sprintf(" (node %q, since %s UTC)", node, since)
}

// register clears up after the previous run and adds this one's row.
func (r *Run) register(ctx context.Context, node string) error {
	var orphans, lastSessionID int64
	err := r.store.update(ctx, func(tx *sql.Tx) (err error) {
		if orphans, err = endOpenSessions(tx, EndBrokerCrash); err != nil {
			return err
		}
		if r.handover, err = readHandover(tx); err != nil {
			return err
		}
		if err := resetDevices(tx, r.handover); err != nil {
			return err
		}
		now := formatTime(time.Now())
		return tx.QueryRow(`
			INSERT INTO broker_runs (node, started_at, alive_at, last_seq, last_session_id)
			SELECT ?, ?, ?, ?, coalesce(max(n), 0) FROM (
				SELECT max(last_session_id) AS n FROM broker_runs
				UNION ALL SELECT max(id) FROM session_leases) AS used
			RETURNING id, last_session_id`, node, now, now, r.handover.Seq).Scan(&r.id, &lastSessionID)
	})
	if err != nil {
		return err
	}
	r.lastSessionID.Store(lastSessionID)
	if orphans > 0 {
		r.log.Warn("the previous run did not stop cleanly; closed its sessions as broker_crash", "sessions", orphans)
	}
	return nil
}

// endOpenSessions ends every open session at the last moment when its broker
// was known to be alive, and returns how many there were.
func endOpenSessions(tx *sql.Tx, reason EndReason) (int64, error) {
	return rowsAffected(tx.Exec(`
		UPDATE session_leases SET ended_at = known_until, duration_ms = known_ms, end_reason = ?
		FROM unended_sessions WHERE id = session_id`, reason))
}

func rowsAffected(res sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

// NextSessionID returns an ID above any that the audit holds or has held.
func (r *Run) NextSessionID() int64 {
	return r.lastSessionID.Add(1)
}

// Began records the beginning of s, whose ID comes from [Run.NextSessionID].
func (r *Run) Began(s Session) {
	r.queue.began(s.ID, openSessionRow(r.id, s))
}

// Renewed records a new LastSeenAt or Timeout of the open session s. It
// replaces an earlier renewal that is still waiting, and yields to all other
// records when there is a backlog.
func (r *Run) Renewed(s Session) {
	r.queue.renewed(s.ID, openSessionRow(r.id, s))
}

// TimedOut records a timeout. If it is Enforced, [Run.Ended] must follow for
// its session: the two are written together or not at all.
func (r *Run) TimedOut(t Timeout) {
	r.queue.timedOut(t.SessionID, timeoutRow(t), t.Enforced)
}

// Ended records the end of s. It takes the whole session, so that the row is
// complete even if the beginning was lost.
func (r *Run) Ended(s Session) {
	r.queue.ended(s.ID, endedSessionRow(r.id, s))
}

// Stalled records that the broker did not run for a while.
func (r *Run) Stalled(s Stall) {
	r.queue.stalled(stallRow(r.id, s))
}

// Health says how well the audit keeps up.
type Health struct {
	Queued int           // records not yet written
	Lag    time.Duration // how long the oldest of them has waited
	Lost   int64         // records that this run dropped because the queue was full
	Err    error         // of the last write; nil once one succeeds
}

// Health returns the present state of the Run's writing.
func (r *Run) Health() Health {
	h := r.queue.health()
	if err := r.writeErr.Load(); err != nil {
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
			r.optimize(ctx)
		} else {
			h := r.Health()
			r.stopErr = fmt.Errorf("%d audit records were not written to %s: %w", h.Queued, r.store.db.Name(), ctx.Err())
			if h.Err != nil {
				r.stopErr = fmt.Errorf("%w; last failure: %w", r.stopErr, h.Err)
			}
		}
		r.stopErr = errors.Join(r.stopErr, r.claim.Close())
	})
	return r.stopErr
}
