package storage

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Only a broker migrates, so an audit can be pruned while it is at version 1. That has
// no tables in which to save what later answers need, so those rows stay where they are.

// spareAtVersion1 returns, by table, SQL for the rows that can go. It spares each
// device's last session, the silences of later incidents, and the runs of both.
func (s *Store) spareAtVersion1(ctx context.Context, before time.Time) (map[string]string, error) {
	runs, err := s.Runs(ctx)
	if err != nil {
		return nil, err
	}
	reader, err := silences.NewReader(ctx, s.Source(), column.LastMilli)
	if err != nil {
		return nil, err
	}
	needed, err := reader.Needed(ctx, runs, before.UnixMilli())
	ids := []int64{0} // since a list cannot be empty
	for key := range needed {
		ids = append(ids, key.Session)
	}
	unneeded := " NOT IN (" + stmt.Numbers(ids) + ")"
	return map[string]string{
		"timeouts": "session_id" + unneeded,
		"session_leases": "id" + unneeded + ` AND (NOT EXISTS (SELECT 1 FROM device_states AS d WHERE d.client_id = session_leases.client_id)
			OR ` + superseded("session_leases", "id") + `)`,
		"broker_runs": `(id >= (SELECT run_id FROM session_leases ORDER BY id LIMIT 1)) IS NOT TRUE`,
	}, err
}

// addHorizon makes the one table of version 2 that cannot be done without. An older
// broker takes no notice of it, and the migration keeps it.
func (s *Store) addHorizon(ctx context.Context) error {
	_, err := s.db.Writer().ExecContext(ctx,
		`CREATE TABLE IF NOT EXISTS pruning (id INTEGER PRIMARY KEY CHECK (id = 1), before_at `+s.traits.TimeType+` NOT NULL)`)
	return err
}
