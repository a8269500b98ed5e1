package storage

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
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

	release, err := s.engine.Claim()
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
	r.revived = make(chan struct{}, 1)
	r.closeOuts, r.mode = make(chan closeOutRequest, 1), s.engine.NewMode(Host{r})
	r.queue = newQueue(cmp.Or(opts.QueueSize, defaultQueueSize), s.traits)
	if err := r.mode.Register(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("record the broker's start in %s: %w", s.Name(), err), release())
	}
	r.stopping, r.beginStop = context.WithCancel(context.Background())
	r.abandoned, r.abandon = context.WithCancel(context.Background())
	r.workers.Go((&writer{Run: r, batches: startBatch}).loop)
	r.workers.Go(func() { r.maintain(r.stopping, opts.Retention) })
	r.workers.Go(func() { r.mode.Watch(r.stopping) })
	return r, nil
}

// describeHolder names the running broker, if it has recorded its start yet.
func (s *Store) describeHolder(ctx context.Context) string {
	for r, err := range stmt.Select(ctx, s.db.Reader(), brokerrun.Scan, brokerrun.Select+" ORDER BY id DESC LIMIT 1") {
		if err == nil && !r.Stopped {
			return " (" + r.String() + ")"
		}
	}
	return ""
}

// AddRun adds the run's row, and returns the earlier runs. Those for which over is
// true are known to have ended. The run's id comes from freeID.
func (h Host) AddRun(
	ctx context.Context, tx *sql.Tx, over func(brokerrun.Record) bool, freeID func(least int64, earlier []brokerrun.Record) (int64, error),
) ([]brokerrun.Record, error) {
	r := h.run
	if err := stmt.ExecIfAny(ctx, tx, r.store.traits.TakeTurn); err != nil {
		return nil, err
	}
	runs, err := brokerrun.All(ctx, tx)
	if err != nil {
		return nil, err
	}
	if err := brokerrun.MarkRestored(ctx, tx, runs); err != nil {
		return nil, err
	}
	least := int64(1)
	for _, run := range runs {
		if run.Restored && !run.ClosedOut {
			r.log.Warn("the audit was restored from a backup; what happened after that was taken is not in it", "node", run.Node, "taken", run.Alive)
		}
		if run.Node == r.node && !run.ClosedOut && !over(run) {
			return nil, h.NameTaken(run) // it has started at the same moment
		}
		least = run.ID + 1
	}
	r.id, err = freeID(least, runs)
	if err != nil {
		return nil, err
	}
	if err := r.takeOver(tx, runs, over); err != nil {
		return nil, err
	}
	r.started = r.Now()
	now := column.FormatTime(r.started)
	_, err = tx.Exec(`INSERT INTO broker_runs (id, node, started_at, alive_at, last_seq, last_session_id) VALUES ($1, $2, $3, $4, $5, $6)`,
		r.id, r.node, now, now, r.handover.Seq, r.lastSessionID.Load())
	return runs, err
}

// NameTaken returns the error for a run that cannot start because another has its name.
func (Host) NameTaken(by brokerrun.Record) error {
	return fmt.Errorf("the node name is %w (%s); give each broker its own", ErrClaimed, by)
}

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

// takeOver takes up the counters of the earlier runs.
func (r *Run) takeOver(tx *sql.Tx, runs []brokerrun.Record, over func(brokerrun.Record) bool) (err error) {
	var seq, sessionID int64
	err = tx.QueryRow(`
		SELECT coalesce(max(last_seq), 0), coalesce(max(last_session_id), 0) FROM (
			SELECT last_seq, last_session_id FROM broker_runs
			UNION ALL SELECT 0, max(id) FROM session_leases) AS used`).Scan(&seq, &sessionID)
	if err != nil {
		return err
	}
	r.lastSessionID.Store(sessionID)

	now := r.Now()
	r.handover = Handover{Seq: max(seq+r.store.traits.SeqGap+1, now.UnixMicro())}
	for i, run := range runs {
		runs[i].Running = !run.ClosedOut && !over(run) && now.Sub(run.Alive) < brokerrun.DeadAfter
	}
	if gaps := brokerrun.Gaps(runs); len(gaps) > 0 {
		last := gaps[len(gaps)-1]
		r.handover.Down = Window{column.Instant(last.From), column.Instant(max(min(last.To, now.UnixMilli()), last.From))}
		r.handover.First = last.To == brokerrun.Forever
	}
	return nil
}
