package storage

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/locktable"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A heartbeat needs no write, since a restart gives every lock its whole time to
// live. So that expires_at still tells a reader something, up to maxRefresh of
// them are written every refreshEvery.
const (
	refreshEvery = time.Second
	maxRefresh   = 500
)

// checkpointEvery commits, the WAL starts over. SQLite's own limit suits the audit's
// large batches. These commits are small, and flushing one takes nearly twice as long
// while the WAL grows as when it is written over.
const checkpointEvery = 250

func (m *solo) Locks(ctx context.Context) (lock.Store, error) {
	r := m.run
	j := &lockJournal{store: r.store, verify: m.verifyFile, doubtful: map[int64]bool{}, renewed: map[int64]time.Time{}}
	err := r.store.db.Reader().QueryRowContext(ctx, `SELECT coalesce(max(token), 0) FROM lock_history`).Scan(&j.lastToken)
	if err != nil {
		return nil, fmt.Errorf("read locks from %s: %w", r.store.Name(), err)
	}
	held, err := stmt.Collect(stmt.Explained(r.store.Source(), "locks",
		stmt.Select(ctx, r.store.db.Reader(), locktable.Scan, `SELECT `+locktable.Columns+` FROM lock_history WHERE ended_at IS NULL`)))
	if err != nil {
		return nil, err
	}
	r.workers.Go(func() { j.refresh(r.stopping) })
	return lock.NewMemory(j.write, held, max(j.lastToken, locktable.TokenAt(r.Now()))), nil
}

// A lockJournal writes lock_history for a store that decides in memory.
type lockJournal struct {
	store   *Store
	verify  func() error // that the next broker would find what is written
	commits int

	// A COMMIT can report failure and yet take effect, so the next write undoes
	// whatever the failed ones may have done.
	failed    bool
	lastToken int64          // of those known to be written
	doubtful  map[int64]bool // tokens whose end may have been written

	mu      sync.Mutex
	renewed map[int64]time.Time // expiries not yet written, by token
}

func (j *lockJournal) write(ctx context.Context, step *lock.Tx) error {
	if len(step.Granted)+len(step.Ended) > 0 {
		if err := j.commit(ctx, step); err != nil {
			return fmt.Errorf("write to %s: %w", j.store.Name(), err)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, g := range step.Renewed {
		j.renewed[g.Token] = g.ExpiresAt
	}
	for _, end := range step.Ended {
		delete(j.renewed, end.Token)
	}
	return nil
}

func (j *lockJournal) commit(ctx context.Context, step *lock.Tx) error {
	if err := j.verify(); err != nil {
		return err
	}
	j.commits++
	if j.commits%checkpointEvery == 0 {
		_, _ = j.store.db.Writer().Exec(`PRAGMA wal_checkpoint`) // if it fails, the WAL only grows
	}
	err := j.save(ctx, step)
	if err == nil {
		err = j.verify() // again, for a loss during the commit
	}
	j.failed = err != nil
	if j.failed {
		for _, end := range step.Ended {
			if end.Token <= j.lastToken {
				j.doubtful[end.Token] = true
			}
		}
		return err
	}
	clear(j.doubtful)
	if n := len(step.Granted); n > 0 {
		j.lastToken = step.Granted[n-1].Token
	}
	return nil
}

func (j *lockJournal) save(ctx context.Context, step *lock.Tx) error {
	if len(step.Ended)+len(step.Granted) == 1 && !j.failed {
		// One statement is atomic, and a sql.Tx would cost a goroutine, a BEGIN and a COMMIT.
		return locktable.Write(j.store.db.Writer(), step.Ended, step.Granted)
	}
	// An interruptible statement would cost a goroutine, and SQLite's waits are bounded.
	return j.store.update(context.WithoutCancel(ctx), func(tx *sql.Tx) error {
		if j.failed {
			if err := j.undo(tx); err != nil {
				return err
			}
		}
		return locktable.Write(tx, step.Ended, step.Granted)
	})
}

func (j *lockJournal) undo(tx *sql.Tx) error {
	_, err := tx.Exec(`DELETE FROM lock_history WHERE token > $1`, j.lastToken)
	for token := range j.doubtful {
		if err == nil {
			_, err = tx.Exec(`UPDATE lock_history SET ended_at = NULL, end_reason = NULL, ended_by = NULL WHERE token = $1`, token)
		}
	}
	return err
}

// refresh writes heartbeats, as far as it can, until ctx ends.
func (j *lockJournal) refresh(ctx context.Context) {
	for range clock.Every(ctx, refreshEvery) {
		some := map[int64]time.Time{}
		j.mu.Lock()
		for token, expiry := range j.renewed { // in random order, so all get a turn
			if len(some) == maxRefresh {
				break
			}
			some[token] = expiry
			delete(j.renewed, token)
		}
		j.mu.Unlock()
		if len(some) == 0 || j.verify() != nil {
			continue
		}
		_ = j.store.update(ctx, func(tx *sql.Tx) error { // the next heartbeat makes up for a failure
			for token, expiry := range some {
				_, err := tx.Exec(`UPDATE lock_history SET expires_at = $1 WHERE token = $2 AND ended_at IS NULL`, column.FormatTime(expiry), token)
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
}
