package analysis

import (
	"context"
	"math"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// lastSessionBefore returns the ID of the last session that began before a time, of
// which zero is none. A search by client can seek to it, where it would otherwise
// walk back from the client's newest session.
func (a Audit) lastSessionBefore(ctx context.Context, t time.Time) (id int64, err error) {
	switch {
	case t.IsZero():
		return math.MaxInt64, nil
	case a.store.Shared():
		// IDs follow the database's clock, but brokers' copies of it differ a little.
		err = a.source().QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM (
			SELECT id FROM session_leases WHERE connected_at < $1 ORDER BY connected_at DESC LIMIT 1000) AS latest`,
			column.FormatTime(t)).Scan(&id)
		return id, err
	}
	for s, err := range a.store.Sessions(ctx, storage.SessionQuery{Until: t, Page: storage.Page{Limit: 1}}) {
		return s.ID, err
	}
	return 0, nil
}
