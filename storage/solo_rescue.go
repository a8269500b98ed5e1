package storage

import (
	"context"
	"fmt"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

func (m *solo) BeforeWrite(context.Context) (context.Context, error) {
	err := m.rescueIfLost()
	if err == nil && m.rescued { // a rescue that had to start empty lacks the run's row
		r := m.run
		_, err = m.file.Writer().Exec(`INSERT INTO broker_runs (id, node, started_at, alive_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
			r.id, r.node, column.FormatTime(r.started), column.FormatTime(r.Now()))
	}
	// An interruptible statement would cost a goroutine, and SQLite's waits are bounded.
	return context.Background(), err
}

// rescueIfLost moves the run to a new file if its own has been deleted or replaced.
// From then on the run is unhealthy and grants no locks, since the next broker will
// not find that file by itself.
func (m *solo) rescueIfLost() error {
	loss := m.file.Verify()
	if loss == nil {
		return nil
	}
	m.run.fileErr.Store(new(loss))
	path, err := m.file.Rescue()
	if err != nil {
		return fmt.Errorf("%w, and cannot be rescued: %w", loss, err)
	}
	loss = fmt.Errorf("%w; the audit goes on in %s, and no locks are granted; stop the broker, and put that file in place with keepwatch copy", loss, path)
	m.run.fileErr.Store(new(loss))
	m.run.log.Error("the audit's file is lost", "err", loss)
	m.rescued = true
	return nil
}

// verifyFile returns an error if the run's file is lost, or ever has been.
func (m *solo) verifyFile() error {
	// In this order, a rescue that ends meanwhile cannot hide the loss.
	err := m.file.Verify()
	if earlier := m.run.fileErr.Load(); earlier != nil {
		return *earlier
	}
	return err
}
