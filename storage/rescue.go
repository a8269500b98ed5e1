package storage

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

// rescuePause keeps a rescue that fails, as on a full disk, from copying without rest.
const rescuePause = 2 * time.Second

// rescueIfLost moves the run to a new file if its own has been deleted or replaced.
// From then on the run is unhealthy and grants no locks, since the next broker will
// not find that file by itself.
func (w *writer) rescueIfLost() error {
	if w.store.Shared() {
		return nil
	}
	loss := w.store.file.Verify()
	if loss == nil {
		return nil
	}
	w.fileErr.Store(&loss)
	path, err := w.store.file.Rescue()
	if err != nil {
		return fmt.Errorf("%w, and cannot be rescued: %w", loss, err)
	}
	loss = fmt.Errorf("%w; the audit goes on in %s, and no locks are granted; stop the broker, and put that file in place with keepwatch copy", loss, path)
	w.fileErr.Store(&loss)
	w.log.Error("the audit's file is lost", "err", loss)
	w.rescued = true
	return nil
}

// reregister adds the run's row to a rescue that had to start empty.
func (w *writer) reregister(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO broker_runs (id, node, started_at, alive_at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		w.id, w.node, formatTime(w.started), formatTime(w.Now()))
	return err
}

// verifyFile returns an error if the run's file is lost, or ever has been.
func (r *Run) verifyFile() error {
	// In this order, a rescue that ends meanwhile cannot hide the loss.
	err := r.store.file.Verify()
	if earlier := r.fileErr.Load(); earlier != nil {
		return *earlier
	}
	return err
}
