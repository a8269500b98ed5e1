package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

const (
	// linger is how long a record waits for others to share its transaction.
	// It leaves most of the promised 250 ms for the write itself.
	linger = 50 * time.Millisecond
	// burst is how many must have come by then for all to wait until [Traits.BurstLinger].
	burst = 200

	retryPause = 200 * time.Millisecond
	// rescuePause keeps a rescue that fails, as on a full disk, from copying without rest.
	rescuePause = 2 * time.Second

	// closeOutTimeout is what the statements that touch all of a run's sessions get at
	// first. It doubles while that is not enough, since the cause may be a cut link.
	closeOutTimeout = 20 * time.Second

	// complaintInterval keeps lasting trouble from flooding the log.
	complaintInterval = 30 * time.Second
)

// A writer is the one goroutine that moves a Run's queue into the database.
type writer struct {
	*Run

	batches  int64 // number of the batch in hand
	sessions sessionInserts
	sweeper  sweeper

	complaints throttle.Throttle
	complained bool // of a failure, and has not taken that back
	loggedLost int64
}

func (w *writer) loop() {
	w.sessions = newSessionInserts(w.sessionTable())
	var backlog bool
	for {
		if !backlog {
			w.awaitWork()
		}
		ok := w.closeOutPeers()
		if !ok {
			return
		}
		var b *batch
		b, backlog = w.queue.next()
		if w.store.traits.RenewalsApart {
			b.swept = w.sweeper.next(b)
		}
		ok = w.persist(b)
		if !ok {
			return
		}
		w.queue.done()
		if b.last {
			w.wroteTheLast = true
			return
		}
	}
}

// closeOutPeers serves a request of [Host.CloseOut], if there is one. It reports what persist does.
func (w *writer) closeOutPeers() bool {
	if len(w.closeOuts) == 0 || w.stopping.Err() != nil {
		return true
	}
	request := <-w.closeOuts
	for _, run := range request.runs { // one at a time, to lock devices in order
		ok := w.persist(&batch{over: &run})
		if !ok {
			return false
		}
		request.done(w.batches)
	}
	return true
}

// awaitWork returns when records have lingered, a heartbeat is due, or the Run
// is stopping.
func (w *writer) awaitWork() {
	select {
	case <-w.queue.wake:
		first := time.Now().Add(-w.queue.health().Lag)
		clock.Sleep(w.stopping, linger-time.Since(first))
		if w.queue.health().Queued >= burst {
			clock.Sleep(w.stopping, w.store.traits.BurstLinger-time.Since(first))
		}
	case <-time.After(w.store.traits.Heartbeat):
	case <-w.stopping.Done():
	}
}

// persist tries to write b until it succeeds or the Run is abandoned, and
// reports which.
func (w *writer) persist(b *batch) bool {
	w.batches++
	for timeout := closeOutTimeout; w.abandoned.Err() == nil; {
		ctx, err := w.mode.BeforeWrite(w.abandoned)
		if err != nil {
			w.report(err, b.last)
			clock.Sleep(w.abandoned, rescuePause)
			continue
		}
		err = w.commit(ctx, b, timeout)
		if err != nil && ctx.Err() != nil {
			return false // and Stop says why
		}
		w.report(err, b.last)
		if err == nil {
			return true
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeout = min(2*timeout, stmt.BulkTimeout)
		}
		w.mode.WriteFailed(ctx)
		clock.Sleep(w.abandoned, retryPause)
	}
	return false
}

// commit writes b in one transaction, without any records that the database refuses.
func (w *writer) commit(ctx context.Context, b *batch, timeout time.Duration) error {
	write := func(tx *sql.Tx) error { return w.write(tx, b, timeout) }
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

func (w *writer) write(tx *sql.Tx, b *batch, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// A COMMIT can report failure and yet take effect. The run's row counts
	// its batches, so the retry can tell.
	written, closedOut, err := w.lockOwnRow(tx)
	if err != nil || written == w.batches {
		return err
	}
	if written < w.batches-1 {
		w.mode.WritesLost(w.batches - 1 - written)
	}
	if closedOut {
		if err := w.revive(ctx, tx); err != nil {
			return err
		}
		select {
		case w.revived <- struct{}{}:
		default:
		}
	}
	if b.over != nil {
		if err := w.closeOut(ctx, tx, *b.over, w.batches); err != nil {
			return err
		}
	}
	if err := w.writeRecords(tx, b); err != nil {
		return err
	}

	now := column.FormatTime(w.Now())
	_, err = tx.Exec(`
		UPDATE broker_runs SET batches = $1, news = coalesce($2, news), alive_at = $3, stopped_at = $4, settled_at = NULL,
			lost_records = $5, last_session_id = $6, last_seq = $7
		WHERE id = $8`,
		w.batches, sql.NullInt64{Int64: w.batches, Valid: b.over != nil || len(b.devices)+len(b.notices) > 0},
		now, sql.NullString{String: now, Valid: b.last},
		w.Health().Lost+b.sieve.count(), w.lastSessionID.Load(), max(w.queue.lastSeq(), w.handover.Seq), w.id)
	if err == nil && b.last {
		_, err = w.endOpenSessions(ctx, tx, w.id, EndShutdown) // those whose end was lost
	}
	return err
}

func (w *writer) writeRecords(tx *sql.Tx, b *batch) error {
	if b.sieve != nil {
		*b.sieve = sieve{db: w.store.db} // an earlier try counts for nothing
	}
	add := func(in stmt.Insert, rows []stmt.Row, common ...any) error {
		return sift(b.sieve, tx, rows, func(some []stmt.Row) error { return in.Exec(tx, some, common...) })
	}
	if err := add(w.sessions.write, byRisingID(b.sessions)); err != nil {
		return err
	}
	if err := sweepRenewals(tx, b.swept); err != nil {
		return err
	}
	if err := w.writeRenewals(tx, b); err != nil {
		return err
	}
	inserts, rows := b.recordRows()
	for _, in := range inserts {
		if err := add(*in, rows[in]); err != nil {
			return err
		}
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
	if err := stmt.ExecIfAny(context.Background(), tx, w.store.traits.TakeTurn); err != nil {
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
