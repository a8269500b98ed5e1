package storage

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// A heartbeat needs no write, since a restart gives every lock its whole time to
// live. So that expires_at still tells a reader something, up to maxRefresh of
// them are written every refreshEvery.
const (
	refreshEvery = time.Second
	maxRefresh   = 500
)

// Locks returns the store for this broker's one [lock.Manager], with the locks
// that are held through other runs, past or present. Close the manager before stopping the
// run.
func (r *Run) Locks(ctx context.Context) (lock.Store, error) {
	if r.peers != nil {
		return r.shareLocks(ctx)
	}
	j := &lockJournal{store: r.store, verify: r.verifyFile, doubtful: map[int64]bool{}, renewed: map[int64]time.Time{}}
	var held []lock.Grant
	err := r.store.db.Reader().QueryRowContext(ctx, `SELECT coalesce(max(token), 0) FROM lock_history`).Scan(&j.lastToken)
	if err != nil {
		return nil, fmt.Errorf("read locks from %s: %w", r.store.Name(), err)
	}
	for g, err := range stream(r.store, "locks", Page{}, scanGrant, func(f *filter) (*sql.Rows, error) {
		return f.db.QueryContext(ctx, `SELECT `+grantColumns+` FROM lock_history WHERE ended_at IS NULL`)
	}) {
		if err != nil {
			return nil, err
		}
		held = append(held, g)
	}
	r.workers.Go(func() { j.refresh(r.stopping) })
	return lock.NewMemory(j.write, held, max(j.lastToken, tokenAt(r.Now()))), nil
}

// tokenAt returns the token that goes with a time: the microseconds since 1970. No
// store grants a million locks a second, so tokens that start there stay behind the
// clock, and a database that has forgotten them still starts above them all. They
// are below 2^53, and so exact in JavaScript, until the year 2255.
func tokenAt(t time.Time) int64 { return t.UnixMicro() }

const grantColumns = `token, name, owner, identity, request_id, ttl_ms, granted_at, expires_at`

// grantFields returns where to scan grantColumns.
func grantFields(g *lock.Grant) []any {
	return []any{
		&g.Token, &g.Name, &g.Owner, &g.Identity, &g.RequestID, millisColumn(&g.TTL),
		timeColumn{&g.GrantedAt}, timeColumn{&g.ExpiresAt},
	}
}

func scanGrant(rows *sql.Rows) (g lock.Grant, err error) {
	err = rows.Scan(grantFields(&g)...)
	return g, err
}

var insertGrants = newInsert("lock_history", grantColumns+", ended_at, end_reason, ended_by", `
	ON CONFLICT (token) DO UPDATE SET
		expires_at = excluded.expires_at, ended_at = excluded.ended_at, end_reason = excluded.end_reason, ended_by = excluded.ended_by`)

// writeGrants records the last state of each grant among those that ended and
// those that were open. Ends go first, since a name has room for one open grant.
func writeGrants(tx *sql.Tx, ended []lock.End, open []lock.Grant) error {
	var rows []row
	written := make(map[int64]bool, len(ended)+len(open))
	grantRow := func(g lock.Grant) row {
		written[g.Token] = true
		return newRow().int(g.Token).text(g.Name).text(g.Owner).text(g.Identity).text(g.RequestID).
			millis(g.TTL).time(g.GrantedAt).time(g.ExpiresAt)
	}
	for _, end := range ended {
		rows = append(rows, grantRow(end.Grant).time(end.At).text(string(end.Reason)).optional(end.By).done())
	}
	for _, g := range open {
		if !written[g.Token] {
			rows = append(rows, grantRow(g).null().null().null().done())
		}
	}
	return insertGrants.exec(tx, rows)
}

// A lockJournal writes lock_history for a store that decides in memory.
type lockJournal struct {
	store  *Store
	verify func() error // that the next broker would find what is written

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
	// An interruptible statement would cost a goroutine, and SQLite's waits are bounded.
	err := j.store.update(context.WithoutCancel(ctx), func(tx *sql.Tx) error {
		if j.failed {
			if err := j.undo(tx); err != nil {
				return err
			}
		}
		return writeGrants(tx, step.Ended, step.Granted)
	})
	if err == nil {
		err = j.verify() // again, for a loss during the commit
	}
	if j.failed = err != nil; j.failed {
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

func (j *lockJournal) undo(tx *sql.Tx) error {
	_, err := tx.Exec(`DELETE FROM lock_history WHERE token > ?`, j.lastToken)
	for token := range j.doubtful {
		if err == nil {
			_, err = tx.Exec(`UPDATE lock_history SET ended_at = NULL, end_reason = NULL, ended_by = NULL WHERE token = ?`, token)
		}
	}
	return err
}

// refresh writes heartbeats, as far as it can, until ctx ends.
func (j *lockJournal) refresh(ctx context.Context) {
	for sleep(ctx, refreshEvery); ctx.Err() == nil; sleep(ctx, refreshEvery) {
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
				_, err := tx.Exec(`UPDATE lock_history SET expires_at = ? WHERE token = ? AND ended_at IS NULL`, formatTime(expiry), token)
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
}
