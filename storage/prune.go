package storage

import (
	"context"
	"fmt"
	"time"
)

const (
	// pruneBatch is how many rows one transaction deletes. Each rewrites a page
	// of the client id index, so a larger batch would hold the write lock longer
	// and gain little.
	pruneBatch = 1000

	// prunePause follows each full batch. SQLite has no queue for its write
	// lock: a broker in another process polls for it, at first at most 25 ms
	// apart, so a shorter pause could starve it.
	prunePause = 30 * time.Millisecond

	// maintenanceInterval is the longest time between rounds of maintenance.
	maintenanceInterval = time.Hour
)

// Pruned counts deleted rows.
type Pruned struct {
	Sessions, Timeouts, Stalls, Runs, Grants int64
}

// Prune deletes the sessions, timeouts, stalls, runs and grants of locks that
// ended before the given time. It never deletes an open session, the latest run,
// a run that a remaining row refers to, or the latest grant, whose token the
// next must exceed.
//
// It works in small transactions, so a broker can keep writing, and calls
// progress, unless nil, with the totals after each. On error it returns what
// it has deleted so far.
func (s *Store) Prune(ctx context.Context, before time.Time, progress func(Pruned)) (Pruned, error) {
	ctx, cancel := context.WithTimeout(ctx, bulkPatience)
	defer cancel()
	var total Pruned
	// Rows go before those they refer to, in case Prune is interrupted.
	for _, step := range []struct {
		table, key, expired string
		count               *int64
	}{
		{"timeouts", "id", "timed_out_at < ?", &total.Timeouts},
		{"stalls", "id", "ended_at < ?", &total.Stalls},
		{"session_leases", "id", "ended_at < ?", &total.Sessions},
		{"broker_runs", "id", expiredRun, &total.Runs},
		{"lock_history", "token", "ended_at < ? AND token < (SELECT max(token) FROM lock_history)", &total.Grants},
	} {
		query := fmt.Sprintf("DELETE FROM %[1]s WHERE %[2]s IN (SELECT %[2]s FROM %[1]s WHERE %[3]s LIMIT %[4]d)",
			step.table, step.key, step.expired, pruneBatch)
		for {
			n, err := rowsAffected(s.db.Writer().ExecContext(ctx, query, formatTime(before)))
			if err != nil {
				return total, fmt.Errorf("prune %s in %s: %w", step.table, s.Name(), err)
			}
			*step.count += n
			if n > 0 && progress != nil {
				progress(total)
			}
			if n < pruneBatch {
				break
			}
			if !s.Shared() {
				sleep(ctx, prunePause)
			}
		}
	}
	return total, nil
}

// expiredRun holds for an old run that precedes every run still needed.
// A run's sessions and stalls end before it does, so they have just been deleted,
// unless the clock has stepped. The first of each that is left tells.
const expiredRun = `alive_at < ? AND id < (
	SELECT min(needed) FROM (
		SELECT max(id) AS needed FROM broker_runs
		UNION ALL SELECT id FROM broker_runs WHERE settled_at IS NULL
		UNION ALL SELECT run_id FROM session_leases WHERE id = (SELECT min(id) FROM session_leases)
		UNION ALL SELECT run_id FROM stalls WHERE id = (SELECT min(id) FROM stalls)) AS runs)`

// maintain applies the retention and tidies, now and then at intervals, until ctx
// is done.
func (r *Run) maintain(ctx context.Context, retention time.Duration) {
	interval := maintenanceInterval
	if retention > 0 {
		interval = min(max(retention/10, time.Second), interval)
	}
	for ctx.Err() == nil {
		if retention > 0 {
			if _, err := r.store.Prune(ctx, r.Now().Add(-retention), nil); err != nil && ctx.Err() == nil {
				r.log.Warn("cannot apply the audit's retention; will try again", "err", err, "in", interval)
			}
		}
		r.tidy(ctx)
		sleep(ctx, interval)
	}
}

// tidy does what the engine does not do by itself.
func (r *Run) tidy(ctx context.Context) {
	var err error
	if r.peers == nil {
		err = r.store.file.Optimize(ctx)
	} else {
		_, err = r.store.db.Writer().ExecContext(ctx, `DELETE FROM notices WHERE posted_at < ?`, formatTime(r.Now().Add(-noticeLife)))
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("cannot tidy the audit; queries may be slower", "err", err)
	}
}
