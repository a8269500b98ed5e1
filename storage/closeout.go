package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A run that is over leaves things behind: flags and sleeping devices that need a
// timer and, after a crash, open sessions. Another run closes it out: the next one on
// a file, or whichever peer is first. Until then, queries answer as if one had.

// startBatch is the number of the batch that a run writes as it starts.
const startBatch = 1

type closeOutRequest struct {
	runs []brokerrun.Record
	done func(batch int64)
}

// CloseOutAtStart closes out those of runs that are over, as the first batch.
func (h Host) CloseOutAtStart(ctx context.Context, tx *sql.Tx, runs []brokerrun.Record, over func(brokerrun.Record) bool) error {
	ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
	defer cancel()
	r := h.run
	if _, _, err := r.lockOwnRow(tx); err != nil {
		return err
	}
	for _, run := range runs {
		if !run.ClosedOut && over(run) {
			if err := r.closeOut(ctx, tx, run, startBatch); err != nil {
				return err
			}
		}
	}
	_, err := tx.Exec(`UPDATE broker_runs SET batches = $1, news = $2, alive_at = $3 WHERE id = $4`,
		startBatch, startBatch, column.FormatTime(r.Now()), r.id)
	return err
}

// closeOut ends a run's sessions and takes charge of its devices, as part of a
// batch of this run. It does nothing if that run has shown a sign of life since
// it was read, or is being closed out by another.
func (r *Run) closeOut(ctx context.Context, tx *sql.Tx, run brokerrun.Record, batch int64) error {
	dialect, now := r.store.traits, r.Now()
	marked, err := stmt.RowsAffected(tx.Exec(`
		UPDATE broker_runs SET settled_at = $1 WHERE id IN (
			SELECT id FROM broker_runs WHERE id = $2 AND batches = $3 AND alive_at <= $4 AND settled_at IS NULL`+dialect.ForUpdate+dialect.SkipLocked+`)`,
		column.FormatTime(now), run.ID, run.Batches, column.FormatTime(run.Alive)))
	if marked == 0 {
		return err
	}
	orphans, err := r.endOpenSessions(ctx, tx, run.ID, EndBrokerCrash)
	if err != nil {
		return err
	}

	d, seq := orphanedDevices("TRUE"), max(r.handover.Seq, now.UnixMicro())
	_, err = tx.ExecContext(ctx, `
		UPDATE device_states AS d SET run_id = $1, batch = $2, flapping = FALSE, rival_addr = NULL,
			state = `+d.state+`, reason = `+d.reason+`, since_at = `+d.since+`,
			last_seen_at = (SELECT last_seen_at FROM devices WHERE devices.client_id = d.client_id),
			seq = CASE WHEN state = 'sleeping' AND NOT `+flagged+` THEN seq WHEN seq < $3 THEN $4 ELSE seq + 1 END
		WHERE client_id IN (
			SELECT client_id FROM device_states WHERE run_id = $5 AND (state IN ('online', 'stale', 'sleeping') OR `+flagged+`)
			ORDER BY client_id`+dialect.ForUpdate+`)`, r.id, batch, seq, seq, run.ID)
	if err == nil && !run.Stopped {
		r.log.Warn("a broker did not stop cleanly; closing its sessions as broker_crash", "node", run.Node, "sessions", orphans)
	}
	return err
}

// cutOffChild is SQL for the end reason of a child's session that its run left open, and
// NULL for any other session.
const cutOffChild = `CASE protocol WHEN 'child' THEN 'gateway' END`

// endOpenSessions ends a run's open sessions at the last moment when it was known
// to be alive, and returns how many there were.
func (r *Run) endOpenSessions(ctx context.Context, tx *sql.Tx, run int64, reason EndReason) (int64, error) {
	return brokerrun.EndSessions(ctx, tx, r.sessionTable(), run, `coalesce(`+cutOffChild+`, '`+string(reason)+`')`)
}

// sessionTable returns the table that a run writes its sessions to.
func (r *Run) sessionTable() string { return r.store.traits.Stored("session_leases", 2) }

// lockOwnRow keeps peers from closing out this run until tx ends. It returns how many
// batches the run has written, and whether a peer has closed it out already.
func (r *Run) lockOwnRow(tx *sql.Tx) (batches int64, closedOut bool, err error) {
	err = tx.QueryRow(`SELECT batches, settled_at IS NOT NULL FROM broker_runs WHERE id = $1`+r.store.traits.ForUpdate, r.id).
		Scan(&batches, &closedOut)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("run %d is gone from broker_runs, as after a restore; restart this broker", r.id)
	}
	return batches, closedOut, err
}

// revive takes back what a peer said of this run's sessions. The ends that they
// have had meanwhile are still to be written.
func (r *Run) revive(ctx context.Context, tx *sql.Tx) error {
	reopened, err := stmt.RowsAffected(tx.ExecContext(ctx, `
		UPDATE `+r.sessionTable()+` SET ended_at = NULL, duration_ms = NULL, end_reason = NULL
		WHERE end_reason = 'broker_crash' AND run_id = $1`, r.id))
	if err == nil {
		r.log.Warn("the other brokers took this one for dead; putting the record right", "sessions", reopened)
	}
	return err
}

// deadRuns are those that are over, but not closed out.
type deadRuns []int64

// cond is SQL for whether a row's run_id is one of them.
func (dead deadRuns) cond() string {
	if len(dead) == 0 {
		return "FALSE"
	}
	ids := make([]string, len(dead))
	for i, id := range dead {
		ids[i] = strconv.FormatInt(id, 10)
	}
	return "run_id IN (" + strings.Join(ids, ", ") + ")"
}

func (s *Store) deadRuns(ctx context.Context) (deadRuns, error) {
	return s.engine.DeadRuns(ctx)
}

// These are SQL about a row of device_states.
const (
	connected = `state IN ('online', 'stale')`
	flagged   = `(flapping OR rival_addr IS NOT NULL)`
)

// A deviceView is SQL for what is true of a row d of device_states.
type deviceView struct{ orphaned, state, reason, since, flapping, rival string }

// orphanedDevices is the view in which the rows that meet cond have no broker.
func orphanedDevices(cond string) deviceView {
	ifCutOff := func(then, otherwise string) string {
		return "CASE WHEN " + cond + " AND " + connected + " THEN " + then + " ELSE " + otherwise + " END"
	}
	const ofSleeper = ` FROM session_leases WHERE id = d.session_id AND sleep_ms > 0)`
	return deviceView{
		orphaned: cond,
		state:    ifCutOff(`coalesce((SELECT 'sleeping'`+ofSleeper+`, 'offline')`, "state"),
		reason:   ifCutOff(`coalesce((SELECT coalesce(end_reason, `+cutOffChild+`) FROM session_leases WHERE id = d.session_id), 'broker_crash')`, "reason"),
		since: ifCutOff(`coalesce(
			(SELECT last_seen_at`+ofSleeper+`,
			(SELECT ended_at FROM session_leases WHERE id = d.session_id),
			(SELECT known_until FROM unended_sessions AS u WHERE u.session_id = d.session_id),
			(SELECT alive_at FROM broker_runs WHERE id = d.run_id), since_at)`, "since_at"),
		flapping: "(flapping AND NOT " + cond + ")",
		rival:    "CASE WHEN NOT " + cond + " THEN rival_addr END",
	}
}
