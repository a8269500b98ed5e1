package storage_test

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// epoch is when the clock of a synctest bubble starts.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// An audit is a real database, open both as a Store and for plain SQL.
type audit struct {
	*storage.Store
	analysis.Audit
	t    testing.TB
	path string // or URL
	sql  *sql.DB
}

// newAudit returns an empty audit. A test that calls it runs once on each engine.
func newAudit(t testing.TB) *audit {
	if onPostgres {
		t.Log("on PostgreSQL")
		return openAudit(t, pgtest.URL(t))
	}
	return newFile(t)
}

// newFile is newAudit for a test that needs SQLite's files, or a fake clock.
func newFile(t testing.TB) *audit {
	firstPassOnly(t)
	return openAudit(t, filepath.Join(t.TempDir(), "audit.db"))
}

func openAudit(t testing.TB, path string) *audit {
	if strings.HasPrefix(path, "postgres://") {
		store, err := postgres.Open(t.Context(), path)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		return &audit{store, analysis.Of(store), t, path, store.Database().Reader()}
	}
	store, err := sqlite.Open(path)
	require.NoError(t, err)
	db, err := sql.Open("sqlite3", path+"?_txlock=immediate")
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, db.Close())
		require.NoError(t, store.Close())
	})
	return &audit{store, analysis.Of(store), t, path, db}
}

// eventually waits for something that takes real time.
func eventually(t testing.TB, cond func() bool, what ...any) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !cond(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), what...)
	}
}

// flush waits until run has written all its records.
func flush(t testing.TB, run *storage.Run) {
	t.Helper()
	eventually(t, func() bool { return run.Health().Queued == 0 }, "the queue is never written")
}

// start starts a run that is over when the test is.
func (a *audit) start(opts storage.RunOptions) *storage.Run {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	run, err := a.StartRun(a.t.Context(), opts)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = run.Stop(cancelled()) })
	return run
}

func (a *audit) exec(query string, args ...any) {
	a.t.Helper()
	_, err := a.sql.Exec(query, args...)
	require.NoError(a.t, err)
}

// value returns the one value that query selects, as text.
func (a *audit) value(query string) string {
	a.t.Helper()
	var v string
	require.NoError(a.t, a.sql.QueryRow(query).Scan(&v))
	return v
}

// values returns the one column that query selects, as text with commas between.
func (a *audit) values(query string) string {
	a.t.Helper()
	rows, err := a.sql.Query(query)
	require.NoError(a.t, err)
	defer rows.Close()
	var all []string
	for rows.Next() {
		all = append(all, "")
		require.NoError(a.t, rows.Scan(&all[len(all)-1]))
	}
	require.NoError(a.t, rows.Err())
	return strings.Join(all, ", ")
}

func (a *audit) sessions(q storage.SessionQuery) []storage.Session {
	return collect(a.t, a.Sessions(a.t.Context(), q))
}

func (a *audit) timeouts(q storage.TimeoutQuery) []storage.Timeout {
	return collect(a.t, a.Timeouts(a.t.Context(), q))
}

func collect[T any](t require.TestingT, seq iter.Seq2[T, error]) []T {
	var all []T
	for v, err := range seq {
		require.NoError(t, err)
		all = append(all, v)
	}
	return all
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// newSession returns a session that begins at the given time.
func newSession(run *storage.Run, at time.Time) storage.Session {
	id := run.NextSessionID()
	return storage.Session{
		ID: id, Node: run.Node(), ClientID: fmt.Sprint("gw-", id), Username: "fleet", RemoteAddr: "10.0.4.7:50112",
		Listener: "tcp", Protocol: storage.MQTT311, Keepalive: 10 * time.Second, Timeout: 15 * time.Second,
		ConnectedAt: at, LastSeenAt: at,
	}
}

func begin(run *storage.Run, at time.Time) storage.Session {
	s := newSession(run, at)
	run.Began(s)
	return s
}

// ended returns s as it is after lasting for d.
func ended(s storage.Session, d time.Duration, reason storage.EndReason) storage.Session {
	s.EndedAt, s.Duration, s.EndReason = s.ConnectedAt.Add(d), d, reason
	return s
}

// timeoutOf returns the timeout that cuts s off.
func timeoutOf(s storage.Session) storage.Timeout {
	return storage.Timeout{
		Node: s.Node, SessionID: s.ID, ClientID: s.ClientID, RemoteAddr: s.RemoteAddr, Kind: storage.KindKeepalive,
		Limit: s.Timeout, Silence: s.Timeout, LastPacket: "PINGREQ",
		LastSeenAt: s.LastSeenAt, TimedOutAt: s.ExpiresAt(), Enforced: true,
	}
}

// cut records that s timed out.
func cut(run *storage.Run, s storage.Session) {
	run.TimedOut(timeoutOf(s))
	run.Ended(ended(s, s.Timeout, storage.EndTimeout))
}

func errOf[T any](_ T, err error) error { return err }

func drainRows[T any](seq iter.Seq2[T, error]) error {
	for _, err := range seq {
		if err != nil {
			return err
		}
	}
	return nil
}

// noteSessionUpdates has each update of a session's row add a row to the table updates.
func (a *audit) noteSessionUpdates() {
	a.exec(`CREATE TABLE updates (id);
		CREATE TRIGGER note AFTER UPDATE ON session_records BEGIN INSERT INTO updates VALUES (new.id); END`)
}
