//go:build cgo

package sqlite_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

type opener func(path string) (*storage.Store, error)

func mustOpen(t *testing.T, open opener, path string) *storage.Store {
	store, err := open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// serve runs a broker on path that has written one open session.
func serve(t *testing.T, path string) (stop func()) {
	store := mustOpen(t, sqlite.Open, path)
	run, err := store.StartRun(t.Context(), storage.RunOptions{})
	require.NoError(t, err)
	stop = func() {
		require.NoError(t, run.Stop(context.Background()))
		require.NoError(t, store.Close())
	}
	t.Cleanup(stop)
	run.Began(storage.Session{ID: run.NextSessionID(), ClientID: "gw-07"})
	require.Eventually(t, func() bool { return run.Health().Queued == 0 }, time.Minute, time.Millisecond)
	return stop
}

// endReasons returns the end reason of each session in the audit at path.
func endReasons(t *testing.T, path string) (reasons []storage.EndReason) {
	store := mustOpen(t, sqlite.OpenReadOnly, path)
	for s, err := range store.Sessions(t.Context(), storage.SessionQuery{}) {
		require.NoError(t, err)
		reasons = append(reasons, s.EndReason)
	}
	require.NoError(t, store.Close())
	return reasons
}

func execSQL(t *testing.T, path, script string) {
	db, err := sql.Open("sqlite3", path)
	require.NoError(t, err)
	_, err = db.Exec(script)
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

// snapshot returns a digest of each file in the directory of path.
func snapshot(t *testing.T, path string) map[string][sha256.Size]byte {
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	files := map[string][sha256.Size]byte{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(filepath.Dir(path), e.Name()))
		require.NoError(t, err)
		files[e.Name()] = sha256.Sum256(data)
	}
	return files
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "audit.db") }

func TestUnusableFileIsRefusedAndUntouched(t *testing.T) {
	holding := func(text string) func(*testing.T, string) {
		return func(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
	}
	madeBy := func(script string) func(*testing.T, string) {
		return func(t *testing.T, path string) { execSQL(t, path, script) }
	}
	for _, tc := range []struct {
		name, want string
		prepare    func(t *testing.T, path string)
	}{
		{"text", "not a keepwatch database", holding("milk, eggs, flour\n")},
		{"one byte", "not a keepwatch database", holding("\n")},
		{"foreign", "not a keepwatch database", madeBy("CREATE TABLE recipes (name)")},
		{"foreign in WAL mode", "not a keepwatch database", madeBy("PRAGMA journal_mode = wal; CREATE TABLE recipes (name)")},
		{"foreign and empty", "not a keepwatch database", madeBy("PRAGMA application_id = 7")},
		{"newer", "newer keepwatch (schema version 99", func(t *testing.T, path string) {
			serve(t, path)()
			execSQL(t, path, "PRAGMA user_version = 99")
		}},
		{"truncated", "corrupt", func(t *testing.T, path string) {
			serve(t, path)()
			rewrite(t, path, func(b []byte) []byte { return b[:len(b)/2] })
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			path := tempPath(t)
			tc.prepare(t, path)
			before := snapshot(t, path)
			for _, open := range []opener{sqlite.Open, sqlite.OpenExisting, sqlite.OpenReadOnly} {
				_, err := open(path)
				assert.ErrorContains(t, err, tc.want)
				assert.ErrorContains(t, err, path)
			}
			assert.ErrorContains(t, sqlite.Backup(t.Context(), path, path+".copy"), tc.want)
			assert.Equal(t, before, snapshot(t, path))
		})
	}
}

func TestDamagedPageIsFoundBeforeWriting(t *testing.T) {
	path := tempPath(t)
	serve(t, path)()
	rewrite(t, path, func(b []byte) []byte {
		copy(b[2*4096:], bytes.Repeat([]byte{0xff}, 4096))
		return b
	})
	before := snapshot(t, path)
	_, err := sqlite.Open(path)
	assert.ErrorContains(t, err, "corrupt; restore a backup")
	assert.Equal(t, before, snapshot(t, path))
}

func TestNewerVersionIsSeenInTheWAL(t *testing.T) {
	path := tempPath(t)
	serve(t, path)
	execSQL(t, path, "PRAGMA user_version = 99")
	_, err := sqlite.Open(path)
	assert.ErrorContains(t, err, "newer keepwatch")
}

func TestOnlyABrokerCreatesADatabase(t *testing.T) {
	path := tempPath(t)
	for _, open := range []opener{sqlite.OpenExisting, sqlite.OpenReadOnly} {
		_, err := open(path)
		assert.ErrorIs(t, err, fs.ErrNotExist)
	}
	assert.Empty(t, snapshot(t, path))

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err := sqlite.OpenExisting(path)
	assert.ErrorContains(t, err, "start a broker on it first")
}

func TestBadPathIsExplained(t *testing.T) {
	_, err := sqlite.Open(t.TempDir())
	assert.ErrorContains(t, err, "not a regular file")
	_, err = sqlite.Open(filepath.Join(t.TempDir(), "missing", "audit.db"))
	assert.ErrorContains(t, err, "cannot create a file in")
}

func TestOddPathsArePrivateFiles(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has neither these names nor these permissions")
	}
	for _, name := range []string{"a b?mode=memory#c%41.db", ":memory:", "file:x.db", "touched.db"} {
		t.Chdir(t.TempDir())
		if name == "touched.db" {
			require.NoError(t, os.WriteFile(name, nil, 0o644))
		}
		serve(t, name)
		require.NoError(t, sqlite.Backup(t.Context(), name, name+".copy"))

		for _, suffix := range []string{"", "-wal", "-shm", "-lock", ".copy"} {
			info, err := os.Stat(name + suffix)
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o007, name+suffix)
		}
	}
}

func TestReadOnlyWorksRunningOrStoppedAndChangesNothing(t *testing.T) {
	path := tempPath(t)
	stop := serve(t, path)
	assert.Equal(t, []storage.EndReason{""}, endReasons(t, path))
	stop()

	before := snapshot(t, path)
	assert.Equal(t, []storage.EndReason{storage.EndShutdown}, endReasons(t, path))
	store := mustOpen(t, sqlite.OpenReadOnly, path)
	_, err := store.Prune(t.Context(), time.Now().Add(time.Hour), nil)
	assert.ErrorContains(t, err, "readonly")
	_, err = store.StartRun(t.Context(), storage.RunOptions{})
	assert.ErrorContains(t, err, "read-only")
	require.NoError(t, store.Close())
	assert.Equal(t, before, snapshot(t, path))
}

func TestPruneBesideABroker(t *testing.T) {
	path := tempPath(t)
	serve(t, path)()
	serve(t, path)
	pruned, err := mustOpen(t, sqlite.OpenExisting, path).Prune(t.Context(), time.Now().Add(time.Hour), nil)
	require.NoError(t, err)
	assert.Equal(t, storage.Pruned{Sessions: 1, Runs: 1}, pruned)
}

func TestBackup(t *testing.T) {
	path, dest := tempPath(t), tempPath(t)
	stop := serve(t, path)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, sqlite.Backup(ctx, path, dest), context.Canceled)
	assert.Empty(t, snapshot(t, dest))

	require.NoError(t, sqlite.Backup(t.Context(), path, dest))
	stop()
	before := snapshot(t, dest)
	assert.ErrorIs(t, sqlite.Backup(t.Context(), path, dest), fs.ErrExist)
	assert.Equal(t, before, snapshot(t, dest))

	assert.Equal(t, []storage.EndReason{storage.EndRestore}, endReasons(t, dest), "no broker runs on the copy")
	serve(t, dest)
	assert.Len(t, endReasons(t, dest), 2)
}
