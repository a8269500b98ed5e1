package analysis

import (
	"context"
	"database/sql"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// lastPruned returns what pruning has kept of a client's last session, or nil. Uptime
// still counts such a device, even if it has since been forgotten.
func (a Audit) lastPruned(ctx context.Context, clientID string) (*storage.Session, error) {
	migrated, err := a.source().Has(ctx, 2)
	if !migrated {
		return nil, err
	}
	scan := func(rows *sql.Rows) (s storage.Session, err error) {
		err = rows.Scan(&s.ID, &s.ClientID, column.Text(&s.Group), column.Time(&s.LastSeenAt), column.Time(&s.EndedAt), (*string)(&s.EndReason))
		return s, err
	}
	return first(stmt.Select(ctx, a.source(), scan,
		`SELECT id, client_id, group_name, last_seen_at, ended_at, end_reason FROM last_pruned_sessions WHERE client_id = $1`, clientID))
}
