package storage

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

const (
	// pruneBatch is how many rows one transaction deletes. Each rewrites a page
	// of the client id index, so a larger batch would hold the write lock longer
	// and gain little.
	pruneBatch = 1000

	// maintenanceInterval is the longest time between rounds of maintenance.
	maintenanceInterval = time.Hour
)

// Pruned counts deleted rows.
type Pruned struct {
	Sessions, Timeouts, Stalls, Runs, Grants int64
	Others                                   int64 // of the remaining tables
}

func (p *Pruned) of(table string) *int64 {
	return cmp.Or(map[string]*int64{
		"session_leases": &p.Sessions, "timeouts": &p.Timeouts, "stalls": &p.Stalls, "broker_runs": &p.Runs, "lock_history": &p.Grants,
	}[table], &p.Others)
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
	ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
	defer cancel()
	var total Pruned
	version, err := s.traits.SchemaVersion(ctx, s.db.Reader())
	if err != nil {
		return total, fmt.Errorf("prune %s: %w", s.Name(), err)
	}
	for _, step := range catalog {
		if step.expired == "" || step.since > version {
			continue
		}
		query := fmt.Sprintf("DELETE FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[1]s WHERE %[3]s LIMIT %[4]d)",
			step.name, step.key, step.expired, pruneBatch)
		for {
			n, err := stmt.RowsAffected(s.db.Writer().ExecContext(ctx, query, column.FormatTime(before)))
			if err != nil {
				return total, fmt.Errorf("prune %s in %s: %w", step.name, s.Name(), err)
			}
			*total.of(step.name) += n
			if n > 0 && progress != nil {
				progress(total)
			}
			if n < pruneBatch {
				break
			}
			clock.Sleep(ctx, s.traits.PrunePause)
		}
	}
	return total, nil
}

// expiredRun holds for an old run that precedes every run still needed.
// A run's sessions and stalls end before it does, so they have just been deleted,
// unless the clock has stepped. The first of each that is left tells.
const expiredRun = `alive_at < $1 AND id < (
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
		clock.Sleep(ctx, interval)
	}
}

func (r *Run) tidy(ctx context.Context) {
	if err := r.mode.Tidy(ctx); err != nil && ctx.Err() == nil {
		r.log.Warn("cannot tidy the audit; queries may be slower", "err", err)
	}
}
