package brokerrun

import (
	"context"
	"database/sql"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// EndSessions ends a run's open sessions at the last moment when it was known to be alive,
// and returns how many there were. The table is from [stmt.Dialect.Stored], and reason is SQL.
func EndSessions(ctx context.Context, tx *sql.Tx, table string, run int64, reason string) (int64, error) {
	set := `ended_at = known_until, duration_ms = known_ms, end_reason = ` + reason
	if table == stmt.SessionRecords {
		const heard = `last_seen_at, expires_at, last_packet, longest_gap_ms`
		set += `, (` + heard + `) = (SELECT ` + heard + ` FROM session_leases WHERE id = session_id)`
	}
	ended, err := stmt.RowsAffected(tx.ExecContext(ctx,
		`UPDATE `+table+` SET `+set+` FROM unended_sessions WHERE id = session_id AND run_id = $1 AND ended_at IS NULL`, run))
	if err == nil && table == stmt.SessionRecords {
		_, err = tx.ExecContext(ctx, `DELETE FROM session_renewals WHERE session_id NOT IN (SELECT id FROM session_records WHERE ended_at IS NULL)`)
	}
	return ended, err
}
