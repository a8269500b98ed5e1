package storage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
)

// StartRun records the start of a broker. Sessions that a dead one left open are
// closed as [EndBrokerCrash].
//
// If another broker is in the way, the error wraps [ErrClaimed] and names it.
// The context governs only the start; the caller must call [Run.Stop].
func (s *Store) StartRun(ctx context.Context, opts RunOptions) (*Run, error) {
	if opts.Retention < 0 || opts.QueueSize < 0 {
		return nil, fmt.Errorf("audit retention (%v) and queue size (%d) must not be negative", opts.Retention, opts.QueueSize)
	}
	if opts.Node == "" {
		host, _ := os.Hostname() // a name is a courtesy, not worth refusing to start for
		opts.Node = cmp.Or(host, "localhost")
	}

	release, err := s.claim()
	if errors.Is(err, ErrClaimed) {
		return nil, fmt.Errorf("%s is %w%s; stop that one, or give this one its own database",
			s.Name(), err, s.describeHolder(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", s.Name(), err)
	}

	r := &Run{
		store: s, node: opts.Node, release: release,
		log: cmp.Or(opts.Logger, slog.Default()).With("db", s.Name()),
	}
	pace := filePace
	if s.Shared() {
		pace, r.peers = sharedPace, newPeers(r)
	}
	r.queue = newQueue(cmp.Or(opts.QueueSize, defaultQueueSize), pace)
	if err := r.register(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("record the broker's start in %s: %w", s.Name(), err), release())
	}
	r.stopping, r.beginStop = context.WithCancel(context.Background())
	r.abandoned, r.abandon = context.WithCancel(context.Background())
	r.workers.Go((&writer{Run: r, batches: startBatch}).loop)
	r.workers.Go(func() { r.maintain(r.stopping, opts.Retention) })
	if r.peers != nil {
		r.workers.Go(r.peers.loop)
	}
	return r, nil
}

// describeHolder names the running broker, if it has recorded its start yet.
func (s *Store) describeHolder(ctx context.Context) string {
	for r, err := range selectRows(ctx, s, scanRun, selectRuns+" ORDER BY id DESC LIMIT 1") {
		if err == nil && !r.stopped {
			return " (" + r.describe() + ")"
		}
	}
	return ""
}

// register adds this run's row, and settles the runs that are known to be over.
func (r *Run) register(ctx context.Context) error {
	over := func(brokerRun) bool { return true } // since this one has the claim
	if r.peers != nil {
		namesakes, err := r.peers.awaitNamesakes(ctx)
		if err != nil {
			return err
		}
		over = func(run brokerRun) bool { return run.stopped || slices.Contains(namesakes, run.id) }
	} else if err := r.store.file.Watch(); err != nil {
		return err
	}

	var runs []brokerRun
	err := r.store.update(ctx, func(tx *sql.Tx) (err error) {
		if err := execIfAny(ctx, tx, r.store.sql.takeTurn); err != nil {
			return err
		}
		if runs, err = gather(selectIn(ctx, tx, scanRun, selectRuns+" ORDER BY id")); err != nil {
			return err
		}
		if i := slices.IndexFunc(runs, func(run brokerRun) bool { return run.node == r.node && !run.settled && !over(run) }); i >= 0 {
			return nameTaken(runs[i]) // it has started at the same moment
		}
		if err := r.takeOver(tx, runs, over); err != nil {
			return err
		}
		r.started = r.Now()
		now := formatTime(r.started)
		_, err = tx.Exec(`INSERT INTO broker_runs (id, node, started_at, alive_at, last_seq, last_session_id) VALUES (?, ?, ?, ?, ?, ?)`,
			r.id, r.node, now, now, r.handover.Seq, r.lastSessionID.Load())
		if err != nil || r.peers != nil { // which must not wait for their turn meanwhile
			return err
		}
		return r.settleAll(ctx, tx, runs, over)
	})
	if err != nil || r.peers == nil {
		return err
	}
	r.peers.meet(runs)
	return r.store.update(ctx, func(tx *sql.Tx) error {
		if _, _, err := r.lockOwnRow(tx); err != nil {
			return err
		}
		return r.settleAll(ctx, tx, runs, over)
	})
}

// seqGap separates the change numbers of two runs on a file. It is more than a
// run that crashed can have given out and not recorded.
const seqGap = 1 << 28

// A Handover is what a run needs to know of those before it.
type Handover struct {
	// Seq is above every change number that they gave out. It is also at least
	// the time in microseconds, so that it rises if the database is replaced.
	Seq int64
	// Down is the latest stretch in which no broker ran, or zero.
	Down Window
	// First is true if this run has ended that stretch.
	First bool
}

// Handover returns what the run found at its start.
func (r *Run) Handover() Handover { return r.handover }

// takeOver numbers the run, and takes up the counters of the earlier runs.
func (r *Run) takeOver(tx *sql.Tx, runs []brokerRun, over func(brokerRun) bool) (err error) {
	var seq, sessionID int64
	err = tx.QueryRow(`
		SELECT coalesce(max(last_seq), 0), coalesce(max(last_session_id), 0) FROM (
			SELECT last_seq, last_session_id FROM broker_runs
			UNION ALL SELECT 0, max(id) FROM session_leases) AS used`).Scan(&seq, &sessionID)
	if err != nil {
		return err
	}
	r.lastSessionID.Store(sessionID)
	if r.id = 1; len(runs) > 0 {
		r.id += runs[len(runs)-1].id
	}
	if r.peers == nil {
		seq += seqGap
	} else if r.id, err = freeRunID(r.id, runs); err != nil {
		return err
	}

	now := r.Now()
	r.handover = Handover{Seq: max(seq+1, now.UnixMicro())}
	for i, run := range runs {
		runs[i].running = !run.settled && !over(run) && now.Sub(run.alive) < deadAfter
	}
	if gaps := gapsBetween(runs); len(gaps) > 0 {
		last := gaps[len(gaps)-1]
		r.handover.Down = interval{last.from, max(min(last.to, now.UnixMilli()), last.from)}.window()
		r.handover.First = last.to == forever
	}
	return nil
}
