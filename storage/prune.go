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

// pruneBatch is how many rows one transaction deletes. Each rewrites a page
// of the client id index, so a larger batch would hold the write lock longer
// and gain little.
const pruneBatch = 1000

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

// Prune deletes the records of what ended before the given time. It never deletes
// an open session, the latest run, a run that a remaining row refers to, or the
// latest grant, whose token the next must exceed. Answers about later times stay
// as they were, and those about earlier times say that they are incomplete.
//
// It works in small transactions, so a broker can keep writing, and calls
// progress, unless nil, with the totals after each. On error it returns what
// it has deleted so far.
func (s *Store) Prune(ctx context.Context, before time.Time, progress func(Pruned)) (Pruned, error) {
	ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
	defer cancel()
	var total Pruned
	tables, version, err := s.prunable(ctx, before)
	if err == nil {
		err = s.preserve(ctx, before, tables, version)
	}
	if err != nil {
		return total, fmt.Errorf("prune %s: %w", s.Name(), err)
	}
	for _, t := range tables {
		query := fmt.Sprintf("DELETE FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[3]s WHERE %[4]s LIMIT %[5]d)",
			s.traits.Stored(t.name, version), t.key, t.name, t.expired, pruneBatch)
		for {
			n, err := stmt.RowsAffected(s.db.Writer().ExecContext(ctx, query, column.FormatTime(before)))
			if err != nil {
				return total, fmt.Errorf("prune %s in %s: %w", t.name, s.Name(), err)
			}
			*total.of(t.name) += n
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

// CountExpired returns what [Store.Prune] would delete, and changes nothing. Of the
// runs, Prune may find that it needs to keep some.
func (s *Store) CountExpired(ctx context.Context, before time.Time) (total Pruned, err error) {
	defer s.Source().Explain(&err, "what has expired")
	ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
	defer cancel()
	tables, _, err := s.prunable(ctx, before)
	if err != nil {
		return Pruned{}, err
	}
	for _, t := range tables {
		var n int64
		err := s.db.Reader().QueryRowContext(ctx, "SELECT count(*) FROM "+t.name+" WHERE "+t.expired, column.FormatTime(before)).Scan(&n)
		if err != nil {
			return Pruned{}, err
		}
		*total.of(t.name) += n
	}
	return total, nil
}

// prunable returns the tables that Prune deletes from, and the schema's version.
func (s *Store) prunable(ctx context.Context, before time.Time) (tables []table, version int, err error) {
	version, err = s.traits.SchemaVersion(ctx, s.db.Reader())
	further := map[string]string{"broker_runs": runOfNothingKept}
	if err == nil && version < 2 {
		further, err = s.spareAtVersion1(ctx, before)
	}
	for _, t := range catalog {
		if t.expired == "" || t.since > version {
			continue
		}
		if cond := further[t.name]; cond != "" {
			t.expired += " AND " + cond
		}
		tables = append(tables, t)
	}
	return tables, version, err
}

// expiredRun holds for an old run that was over before every run still needed began.
// The last to have started before $1 is needed for the downtime after it. A run's
// sessions and stalls end before it does, unless the clock has stepped, so the first
// of each that is left tells.
const expiredRun = `alive_at < $1 AND EXISTS (
	SELECT 1 FROM broker_runs AS first WHERE broker_runs.id < first.id AND broker_runs.alive_at <= first.started_at AND first.id = (
		SELECT min(needed) FROM (
			SELECT max(id) AS needed FROM broker_runs
			UNION ALL SELECT max(id) FROM broker_runs WHERE started_at < $1
			UNION ALL SELECT id FROM broker_runs WHERE settled_at IS NULL
			UNION ALL SELECT (SELECT run_id FROM session_leases WHERE (ended_at < $1) IS NOT TRUE ORDER BY id LIMIT 1)
			UNION ALL SELECT min(run_id) FROM stalls WHERE ended_at >= $1) AS runs))`
