package brokerrun

import (
	"context"
	"database/sql"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// EndInBackup ends, in a backup, a run that was running when that was taken. The run
// and its sessions would otherwise look as if they had crashed. Version 1 of the
// schema can say so only in the sessions.
func EndInBackup(ctx context.Context, backup *sql.Tx, dialect *stmt.Dialect, version int, run int64) error {
	if _, err := EndSessions(ctx, backup, dialect.Stored("session_leases", version), run, `'restore'`); err != nil {
		return err
	}
	statements := []string{`UPDATE broker_runs SET stopped_at = alive_at WHERE id = $1`}
	if version >= 2 {
		statements = append(statements, `INSERT INTO restored_runs (run_id) VALUES ($1)`)
	}
	for _, statement := range statements {
		if _, err := backup.ExecContext(ctx, statement, run); err != nil {
			return err
		}
	}
	return nil
}

// Unended returns the ids of the runs that have neither stopped nor been closed out.
func Unended(ctx context.Context, db stmt.Querier) ([]int64, error) {
	return stmt.Collect(stmt.Select(ctx, db, stmt.ScanOne[int64], `SELECT id FROM broker_runs WHERE stopped_at IS NULL AND settled_at IS NULL`))
}

// MarkRestored sets Restored in runs. It needs version 2 of the schema.
func MarkRestored(ctx context.Context, db stmt.Querier, runs []Record) error {
	return markRestored(ctx, db, runs, `SELECT run_id FROM restored_runs`)
}

// MarkRestoredAtVersion1 is [MarkRestored] for an audit that has not been migrated.
func MarkRestoredAtVersion1(ctx context.Context, db stmt.Querier, runs []Record) error {
	return markRestored(ctx, db, runs, `SELECT DISTINCT run_id FROM session_leases WHERE end_reason = 'restore'`)
}

func markRestored(ctx context.Context, db stmt.Querier, runs []Record, query string) error {
	restored, err := stmt.Collect(stmt.Select(ctx, db, stmt.ScanOne[int64], query))
	for i := range runs {
		runs[i].Restored = slices.Contains(restored, runs[i].ID)
	}
	return err
}
