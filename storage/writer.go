package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/throttle"
)

const (
	// linger is how long a record waits for others to share its transaction.
	// It leaves most of the promised 250 ms for the write itself.
	linger = 50 * time.Millisecond

	retryPause = 200 * time.Millisecond

	// settlePatience is what the statements that touch all of a run's sessions get at
	// first. It doubles while that is not enough, since the cause may be a cut link.
	settlePatience = 20 * time.Second

	// complaintInterval keeps lasting trouble from flooding the log.
	complaintInterval = 30 * time.Second
)

// A pace is how a run writes.
type pace struct {
	// heartbeat is how often an idle broker refreshes alive_at, and so how far
	// the recorded time of a crash can fall short of the true one.
	heartbeat time.Duration
	// maxBatch bounds a transaction, and with it the time for which its locks are
	// held. Only a backlog fills a batch.
	maxBatch int
	// eager has device states overtake a backlog, since peers wait for them.
	eager bool
}

var (
	filePace   = pace{heartbeat: 5 * time.Second, maxBatch: 25_000}
	sharedPace = pace{heartbeat: time.Second, maxBatch: 5000, eager: true}
)

// A writer is the one goroutine that moves a Run's queue into the database.
type writer struct {
	*Run

	batches int64 // number of the batch in hand
	rescued bool  // it writes to a file that the run did not start on

	complaints throttle.Throttle
	complained bool // of a failure, and has not taken that back
	loggedLost int64
}

func (w *writer) loop() {
	var backlog bool
	for {
		if !backlog {
			w.awaitWork()
		}
		if !w.settlePeers() {
			return
		}
		var b *batch
		b, backlog = w.queue.next()
		if !w.persist(b) {
			return
		}
		w.queue.done()
		if b.last {
			w.wroteTheLast = true
			return
		}
	}
}

// settlePeers acts on a verdict, if there is one. It reports what persist does.
func (w *writer) settlePeers() bool {
	if w.peers == nil || len(w.peers.verdicts) == 0 || w.stopping.Err() != nil {
		return true
	}
	for _, run := range <-w.peers.verdicts { // one at a time, to lock devices in order
		if !w.persist(&batch{over: &run}) {
			return false
		}
		w.peers.settledIn(w.batches)
	}
	return true
}

// awaitWork returns when records have lingered, a heartbeat is due, or the Run
// is stopping.
func (w *writer) awaitWork() {
	select {
	case <-w.queue.wake:
		sleep(w.stopping, linger-w.queue.health().Lag)
	case <-time.After(w.queue.heartbeat):
	case <-w.stopping.Done():
	}
}

// persist tries to write b until it succeeds or the Run is abandoned, and
// reports which.
func (w *writer) persist(b *batch) bool {
	w.batches++
	ctx := w.abandoned
	if w.peers == nil {
		// An interruptible statement would cost a goroutine, and SQLite's waits are bounded.
		ctx = context.Background()
	}
	for patience := settlePatience; w.abandoned.Err() == nil; {
		if err := w.rescueIfLost(); err != nil {
			w.report(err, b.last)
			sleep(w.abandoned, rescuePause)
			continue
		}
		err := w.commit(ctx, b, patience)
		if err != nil && ctx.Err() != nil {
			return false // and Stop says why
		}
		w.report(err, b.last)
		if err == nil {
			return true
		}
		if errors.Is(err, context.DeadlineExceeded) {
			patience = min(2*patience, bulkPatience)
		}
		if w.peers != nil { // a batch that is stuck, as behind a table's lock, is not a death
			_, _ = w.store.db.Writer().ExecContext(ctx,
				`UPDATE broker_runs SET alive_at = clock_timestamp() WHERE id = ? AND settled_at IS NULL AND stopped_at IS NULL`, w.id)
		}
		sleep(w.abandoned, retryPause)
	}
	return false
}

// commit writes b in one transaction, without any records that the database refuses.
func (w *writer) commit(ctx context.Context, b *batch, patience time.Duration) error {
	write := func(tx *sql.Tx) error { return w.write(tx, b, patience) }
	err := w.store.update(ctx, write)
	if b.sieve == nil && w.store.db.Refuses(err) {
		b.sieve = new(sieve)
		err = w.store.update(ctx, write)
	}
	if err == nil && b.sieve.count() > 0 {
		total := w.refused.Add(b.sieve.count())
		if b.last || w.mayComplain("refusals") {
			w.log.Error("the database refuses some audit records; they are lost, and the others are written",
				"err", b.sieve.reason, "refused", total)
		}
	}
	return err
}

func (w *writer) write(tx *sql.Tx, b *batch, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if w.rescued {
		if err := w.reregister(ctx, tx); err != nil {
			return err
		}
	}
	// A COMMIT can report failure and yet take effect. The run's row counts
	// its batches, so the retry can tell.
	written, settled, err := w.lockOwnRow(tx)
	if err != nil || written == w.batches {
		return err
	}
	if written < w.batches-1 && w.peers != nil {
		w.peers.rewound.Store(true)
		w.log.Error("the database has lost committed writes, as in a failover; the audit has a gap", "batches", w.batches-1-written)
	}
	if settled {
		if err := w.revive(ctx, tx); err != nil {
			return err
		}
	}
	if b.over != nil {
		if err := w.settle(ctx, tx, *b.over, w.batches); err != nil {
			return err
		}
	}
	if err := w.writeRecords(tx, b); err != nil {
		return err
	}

	now := formatTime(w.Now())
	_, err = tx.Exec(`
		UPDATE broker_runs SET batches = ?, news = coalesce(?, news), alive_at = ?, stopped_at = ?, settled_at = NULL,
			lost_records = ?, last_session_id = ?, last_seq = ?
		WHERE id = ?`,
		w.batches, sql.NullInt64{Int64: w.batches, Valid: b.over != nil || len(b.devices)+len(b.notices) > 0},
		now, sql.NullString{String: now, Valid: b.last},
		w.Health().Lost+b.sieve.count(), w.lastSessionID.Load(), max(w.queue.lastSeq(), w.handover.Seq), w.id)
	if err == nil && b.last {
		_, err = endOpenSessions(ctx, tx, w.id, EndShutdown) // those whose end was lost
	}
	return err
}

func (w *writer) writeRecords(tx *sql.Tx, b *batch) error {
	if b.sieve != nil {
		*b.sieve = sieve{db: w.store.db} // an earlier try counts for nothing
	}
	add := func(in insert, rows []row, common ...any) error {
		return sift(b.sieve, tx, rows, func(some []row) error { return in.exec(tx, some, common...) })
	}
	if err := add(insertSessions, b.sessionRows()); err != nil {
		return err
	}
	if err := add(insertStalls, b.stalls); err != nil {
		return err
	}
	if err := add(insertNotices, b.notices, w.id, w.batches); err != nil {
		return err
	}
	err := sift(b.sieve, tx, slices.Sorted(maps.Keys(b.devices)), func(ids []string) error {
		return writeDevices(tx, ids, b.devices, w.id, w.batches)
	})
	if err != nil || len(b.timeouts) == 0 {
		return err
	}
	// Whoever follows the timeouts by id needs them to commit in that order.
	if err := execIfAny(context.Background(), tx, w.store.sql.takeTurn); err != nil {
		return err
	}
	return add(insertTimeouts, b.timeouts)
}

// report tells Health and the log how a write went.
func (w *writer) report(err error, last bool) {
	h := w.queue.health()
	if err != nil {
		err = fmt.Errorf("write to %s: %w", w.store.Name(), err)
		w.writeErr.Store(&err)
		if w.mayComplain("failures") {
			w.complained = true
			w.log.Error("cannot write the audit; records wait in memory until it works again",
				"err", err, "queued", h.Queued)
		}
	} else {
		w.writeErr.Store(nil)
		if w.complained {
			w.complained = false
			w.log.Info("writing the audit again", "queued", h.Queued)
		}
	}
	if h.Lost > w.loggedLost && (last && err == nil || w.mayComplain("losses")) {
		w.loggedLost = h.Lost
		w.log.Error("audit records were lost because the queue was full", "lost", h.Lost)
	}
}

func (w *writer) mayComplain(of string) bool {
	_, ok := w.complaints.Allow(of, complaintInterval)
	return ok
}

// sleep waits until d has passed or ctx is done.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
