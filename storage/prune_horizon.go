package storage

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// PrunedBefore returns the time before which history has been pruned, or the zero
// time if none has. Answers about earlier times may be incomplete.
func (s *Store) PrunedBefore(ctx context.Context) (before time.Time, err error) {
	defer s.Source().Explain(&err, "how far history is pruned")
	recorded, err := s.Source().Has(ctx, 2)
	if !recorded {
		return time.Time{}, err
	}
	err = s.db.Reader().QueryRowContext(ctx, `SELECT max(before_at) FROM pruning`).Scan(column.Time(&before))
	return before, err
}
