package storage

import (
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// RecordClosure records that someone has closed an incident, unless that is on record
// already. It is for package analysis, which knows what incidents there are.
func (s *Store) RecordClosure(ctx context.Context, incident, by string, at time.Time) error {
	_, err := s.db.Writer().ExecContext(ctx,
		`INSERT INTO incident_closures (incident, closed_at, closed_by) VALUES ($1, $2, $3) ON CONFLICT (incident) DO NOTHING`,
		incident, column.FormatTime(at), by)
	if err != nil {
		return fmt.Errorf("close incident %s in %s: %w", incident, s.Name(), err)
	}
	return nil
}

// keepSilences saves what the incidents after a time need of the records before it.
func (s *Store) keepSilences(ctx context.Context, before time.Time) error {
	runs, err := s.Runs(ctx)
	if err != nil {
		return err
	}
	reader, err := silences.NewReader(ctx, s.Source(), column.LastMilli)
	if err != nil {
		return err
	}
	return reader.Keep(ctx, s.db.Writer(), runs, before.UnixMilli())
}

// ClosedIncidents returns the ids of the incidents that have been closed since a time.
func (s *Store) ClosedIncidents(ctx context.Context, since time.Time) ([]string, error) {
	return stmt.Collect(stmt.Explained(s.Source(), "closed incidents", stmt.Select(ctx, s.db.Reader(), stmt.ScanOne[string],
		`SELECT incident FROM incident_closures WHERE closed_at >= $1`, column.FormatTime(since))))
}
