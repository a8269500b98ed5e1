//go:build cgo

package sqlite_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

const nextMigration = `
	CREATE TABLE later (id INTEGER);
	ALTER TABLE session_records ADD COLUMN later TEXT; -- and no line break`

func TestOnlyABrokerWithTheFileToItselfMigrates(t *testing.T) {
	dir := t.TempDir()
	path, backup := filepath.Join(dir, "audit.db"), filepath.Join(dir, "backup.db")
	whole := []storage.EndReason{storage.EndShutdown}
	stop := serve(t, path)

	undo := sqlite.AddMigration(t, nextMigration)
	_, err := sqlite.Open(path)
	require.ErrorIs(t, err, storage.ErrClaimed)
	stop()
	assert.Equal(t, whole, endReasons(t, path))
	require.NoError(t, sqlite.Backup(t.Context(), path, backup))
	guest := mustOpen(t, sqlite.OpenExisting, path)
	_, err = guest.Prune(t.Context(), time.Time{}, nil)
	require.NoError(t, err)
	undo()

	undo = sqlite.AddMigration(t, nextMigration+"\nSELECT nonsense")
	_, err = sqlite.Open(path)
	require.ErrorContains(t, err, "migrate to schema version")
	undo()
	assert.Equal(t, whole, endReasons(t, path), "the old version can still read it")

	undo = sqlite.AddMigration(t, nextMigration)
	mustOpen(t, sqlite.Open, path)
	execSQL(t, path, "INSERT INTO later SELECT later FROM session_records")
	assert.Equal(t, whole, endReasons(t, path))

	restored := filepath.Join(dir, "restored.db")
	_, err = storage.Copy(t.Context(), mustOpen(t, sqlite.OpenReadOnly, backup), mustOpen(t, sqlite.Open, restored), nil)
	require.NoError(t, err)
	assert.Equal(t, whole, endReasons(t, restored))

	undo()
	_, err = sqlite.Open(path)
	assert.ErrorContains(t, err, "written by a newer keepwatch")
}

func TestUsersForeignKeysSurviveMigrationAndDoNotStopPruning(t *testing.T) {
	version1, err := os.ReadFile("migrations/001_audit.sql")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "audit.db")
	execSQL(t, path, string(version1)+`
		PRAGMA application_id = 0x6b707774; PRAGMA user_version = 1;
		CREATE TABLE notes (session_id INTEGER REFERENCES session_leases (id))`)

	store := mustOpen(t, sqlite.Open, path)
	execSQL(t, path, `PRAGMA foreign_keys = ON;
		INSERT INTO session_leases (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
			connected_at, last_seen_at, ended_at, duration_ms, end_reason)
		VALUES (1, 1, 'gw-1', '', '', '', '5.0', 0,
			'2000-01-01 00:00:00.000', '2000-01-01 00:00:00.000', '2000-01-01 00:00:00.000', 0, 'disconnect');
		INSERT INTO notes VALUES (1)`)

	pruned, err := store.Prune(t.Context(), time.Now(), nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1, pruned.Sessions)
}
