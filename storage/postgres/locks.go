package postgres

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/locktable"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// sharedLocks is the [lock.SharedStore] of a run with peers. A lock is its open
// row of lock_history, and a row of lock_lines that holds its waiters. A step
// locks the latter, making it if need be, so steps on one name take turns.
type sharedLocks struct {
	peers *peers

	held    int
	counted time.Time
}

const (
	// recountAfter spares most polls a pass over all held locks.
	recountAfter = 2 * time.Second
	listTimeout  = 10 * time.Second

	// maxTokenLag is less than any failover takes, and maxTokenLagAtStart less than any restore.
	maxTokenLag        = time.Second
	maxTokenLagAtStart = 10 * time.Millisecond
)

// Locks returns the run's store. If no broker has been running, every lock
// gets its whole time to live again, and tokens go on from the clock.
func (p *peers) Locks(ctx context.Context) (_ lock.Store, err error) {
	s := &sharedLocks{peers: p}
	if p.run.First() {
		ctx, cancel := context.WithTimeout(ctx, stmt.BulkTimeout)
		defer cancel()
		err = stmt.Update(ctx, p.db.writer, func(tx *sql.Tx) error {
			var now time.Time
			err := tx.QueryRowContext(ctx, `
				WITH renewed AS (
					UPDATE lock_history SET expires_at = now() + ttl_ms * interval '1 millisecond'
					WHERE token IN (SELECT token FROM lock_history WHERE ended_at IS NULL FOR UPDATE SKIP LOCKED))
				SELECT clock_timestamp()`).Scan(column.Time(&now))
			if err != nil {
				return err
			}
			return raiseTokens(ctx, tx, now, maxTokenLagAtStart)
		})
	}
	return s, s.explain(err)
}

const selectLocks = `
	SELECT ` + locktable.Columns + `, coalesce(waiters, '[]'), coalesce(repeated_via, 0)
	FROM lock_history LEFT JOIN lock_lines USING (name)
	WHERE ended_at IS NULL AND `

var insertLines = stmt.NewInsert("lock_lines", "name, waiters, repeated_via", `
	ON CONFLICT (name) DO UPDATE SET waiters = excluded.waiters, repeated_via = excluded.repeated_via`)

// scan leaves out the waiters whose broker is gone.
func (s *sharedLocks) scan(rows *sql.Rows) (l lock.Lock, err error) {
	var waiters []byte
	err = rows.Scan(append(locktable.Fields(&l.Grant), &waiters, &l.RepeatedVia)...)
	if err == nil {
		err = json.Unmarshal(waiters, &l.Waiters)
	}
	l.Waiters = slices.DeleteFunc(l.Waiters, func(w lock.Waiter) bool { return s.peers.Gone(w.Via) })
	return l, err
}

func (s *sharedLocks) Update(ctx context.Context, names []string, step func(*lock.Tx)) error {
	return s.explain(stmt.Update(context.WithoutCancel(ctx), s.peers.db.writer, func(tx *sql.Tx) error {
		t := &lock.Tx{Via: s.peers.id, Locks: make(map[string]*lock.Lock, len(names))}
		err := tx.QueryRow(`
			WITH locked AS (
				INSERT INTO lock_lines (name) SELECT unnest(CAST($1 AS text[]))
				ON CONFLICT (name) DO UPDATE SET waiters = NULL WHERE FALSE RETURNING 1)
			SELECT clock_timestamp() FROM (SELECT count(*) FROM locked) AS done`, names).Scan(column.Time(&t.Now))
		if err != nil {
			return err
		}
		for _, name := range names {
			t.Locks[name] = new(lock.Lock)
		}
		before := map[string]lock.Lock{}
		for l, err := range stmt.Select(ctx, tx, s.scan, selectLocks+"name = ANY($1)", names) {
			if err != nil {
				return err
			}
			*t.Locks[l.Name], before[l.Name] = l, l
		}

		// They are drawn under the names' locks, so a name's tokens rise. Those that
		// are left over are never used.
		var tokens []int64
		t.NextToken = func() (token int64) {
			if len(tokens) == 0 && err == nil {
				tokens, err = drawTokens(ctx, tx, len(names), t.Now)
			}
			if err == nil {
				token, tokens = tokens[0], tokens[1:]
			}
			return token
		}
		step(t)
		if err != nil {
			return err
		}
		if err := locktable.Write(tx, t.Ended, slices.Concat(t.Granted, t.Renewed)); err != nil {
			return err
		}
		return writeLines(tx, t.Locks, before)
	}))
}

// drawTokens returns n new tokens, in order. If the sequence has fallen more than
// maxTokenLag behind the clock, as it has after a failover, it first moves it up.
func drawTokens(ctx context.Context, tx *sql.Tx, n int, now time.Time) ([]int64, error) {
	const draw = `SELECT nextval('lock_tokens') FROM generate_series(1, $1) ORDER BY 1`
	tokens, err := stmt.Collect(stmt.Select(ctx, tx, stmt.ScanOne[int64], draw, n))
	if err != nil || tokens[0] >= locktable.TokenAt(now.Add(-maxTokenLag)) {
		return tokens, err
	}
	if err := raiseTokens(ctx, tx, now, maxTokenLag); err != nil {
		return nil, err
	}
	return stmt.Collect(stmt.Select(ctx, tx, stmt.ScanOne[int64], draw, n))
}

// raiseTokens moves the sequence up to the clock, if it is more than lag behind.
//
// setval could also move it back. So brokers take turns at this, and jump further
// than the others can draw between the check and the jump.
func raiseTokens(ctx context.Context, tx *sql.Tx, now time.Time, lag time.Duration) error {
	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(CAST(CAST('lock_tokens' AS regclass) AS bigint))`); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `SELECT setval('lock_tokens', $1) FROM lock_tokens WHERE last_value < $2`,
		locktable.TokenAt(now), locktable.TokenAt(now.Add(-lag)))
	return err
}

// writeLines stores the rows of lock_lines that differ from before.
func writeLines(tx *sql.Tx, locks map[string]*lock.Lock, before map[string]lock.Lock) error {
	var changed []stmt.Row
	var free []string
	for name, l := range locks {
		if l.Token == 0 {
			free = append(free, name)
		} else if !slices.Equal(l.Waiters, before[name].Waiters) || l.RepeatedVia != before[name].RepeatedVia {
			waiters, err := json.Marshal(l.Waiters)
			if err != nil {
				return err
			}
			changed = append(changed, stmt.NewRow().Text(name).Bytes(waiters).Int(l.RepeatedVia).Done())
		}
	}
	if len(free) > 0 {
		if _, err := tx.Exec(`DELETE FROM lock_lines WHERE name = ANY($1)`, free); err != nil {
			return err
		}
	}
	return insertLines.Exec(tx, changed)
}

func (s *sharedLocks) List(ctx context.Context, q lock.Query) ([]lock.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	locks, err := stmt.Collect(stmt.Select(ctx, s.peers.db.reader, s.scan,
		selectLocks+`name > $1 AND name LIKE $2 ESCAPE '\' ORDER BY name`+stmt.Limit(q.Limit),
		q.After, stmt.EscapeLike(q.Prefix)+"%"))
	return locks, s.explain(err)
}

func (s *sharedLocks) Poll(ctx context.Context, names []string, maxTTL time.Duration) (result lock.PollResult, err error) {
	db := s.peers.db.writer
	// An expiry was rounded down to the millisecond.
	result.Overdue, err = stmt.Collect(stmt.Select(ctx, db, locktable.Scan, `
		SELECT `+locktable.Columns+` FROM lock_history
		WHERE ended_at IS NULL AND expires_at < now() - interval '1 millisecond' AND ttl_ms <= $1
		ORDER BY expires_at LIMIT 4096`, maxTTL.Milliseconds()))
	if err == nil && len(names) > 0 {
		result.Held, err = stmt.Collect(stmt.Select(ctx, db, s.scan, selectLocks+"name = ANY($1)", names))
	}
	if err == nil && time.Since(s.counted) > recountAfter {
		s.counted = time.Now()
		err = db.QueryRowContext(ctx, `SELECT count(*) FROM locks`).Scan(&s.held)
	}
	result.Count = s.held
	return result, s.explain(err)
}

func (s *sharedLocks) explain(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.peers.db.name, err)
	}
	return nil
}
