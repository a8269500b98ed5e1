//go:build unix

package storage_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// heartbeat is the longest that an idle run goes without a write.
const heartbeat = 5*time.Second + promised

func (a *audit) remove(suffixes ...string) {
	for _, suffix := range suffixes {
		require.NoError(a.t, os.Remove(a.path+suffix))
	}
}

func (a *audit) backup() string {
	path := filepath.Join(a.t.TempDir(), "backup.db")
	require.NoError(a.t, sqlite.Backup(a.t.Context(), a.path, path))
	return path
}

// rescued opens the one rescue beside a.
func (a *audit) rescued() *audit {
	paths := must(filepath.Glob(a.path + ".rescued-*[0-9]"))
	require.Len(a.t, paths, 1)
	return openAudit(a.t, paths[0])
}

func TestALostFileIsNoticedAndRescued(t *testing.T) {
	for name, lose := range map[string]func(*audit){
		"all deleted":    func(a *audit) { a.remove("", "-wal", "-shm", "-lock") },
		"file deleted":   func(a *audit) { a.remove("") },
		"wal deleted":    func(a *audit) { a.remove("-wal") },
		"shm deleted":    func(a *audit) { a.remove("-shm") },
		"lock deleted":   func(a *audit) { a.remove("-lock") },
		"folder deleted": func(a *audit) { require.NoError(a.t, os.RemoveAll(filepath.Dir(a.path))) },
		"replaced":       func(a *audit) { require.NoError(a.t, os.Rename(a.backup(), a.path)) },
	} {
		t.Run(name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				a := newFile(t)
				var log bytes.Buffer
				run := a.start(storage.RunOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
				m := manage(t, run)
				held := hold(t, m, "door", time.Hour)
				open := begin(run, epoch)
				pass(promised)

				lose(a)
				_, err := m.Acquire(t.Context(), claim("gate", "a"))
				assert.ErrorIs(t, err, lock.ErrUnavailable, "before the writer has noticed")
				pass(heartbeat)
				assert.ErrorContains(t, run.Health().Err, ".rescued-")
				_, err = m.Acquire(t.Context(), claim("gate", "a"))
				assert.ErrorIs(t, err, lock.ErrUnavailable)
				_, err = m.Renew(t.Context(), held)
				assert.NoError(t, err)

				cut(run, open)
				begin(run, epoch)
				pass(promised)
				assert.True(t, must(a.Broker(t.Context())).Running)
				assert.Len(t, a.timeouts(storage.TimeoutQuery{}), 1, "queries follow")
				assert.Error(t, run.Health().Err)
				m.Close()
				require.NoError(t, run.Stop(t.Context()))
				require.NoError(t, a.Close())
				assert.Equal(t, 1, strings.Count(log.String(), "file is lost"))

				rescued := a.rescued()
				assert.Equal(t, "timeout, shutdown", rescued.values(`SELECT end_reason FROM session_leases ORDER BY id`))
				assert.Equal(t, "door", rescued.values(`SELECT name FROM locks`))
				assert.Equal(t, os.FileMode(0o600), must(os.Stat(rescued.path)).Mode())
			})
		})
	}
}

func TestWhatTookTheFilesPlaceIsLeftWhole(t *testing.T) {
	for how, test := range map[string]struct {
		restore func(backup, path string) error
		rescued string
	}{
		"replaced": {os.Rename, "1, 2, 3"},
		"overwritten": {func(backup, path string) error {
			return os.WriteFile(path, must(os.ReadFile(backup)), 0o600)
		}, "3"},
	} {
		t.Run(how, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				a := newFile(t)
				run := a.start(storage.RunOptions{})
				begin(run, epoch)
				pass(promised)
				backup := a.backup()
				begin(run, epoch)
				pass(promised)

				require.NoError(t, test.restore(backup, a.path))
				begin(run, epoch)
				require.NoError(t, run.Stop(t.Context()))
				assert.ErrorContains(t, run.Health().Err, "was "+how)
				require.NoError(t, a.Close())

				assert.Equal(t, test.rescued, a.rescued().values(`SELECT id FROM session_leases ORDER BY id`))
				restored := openAudit(t, a.path)
				assert.Equal(t, "ok", restored.value(`PRAGMA integrity_check`))
				assert.Equal(t, "1", restored.values(`SELECT id FROM session_leases`))
			})
		})
	}
}

func TestRecordsWaitForARescueWhichCanBeLostInTurn(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		dir := filepath.Dir(a.path)
		run := a.start(storage.RunOptions{})
		for range 2 {
			pass(promised)
			require.NoError(t, os.RemoveAll(dir))
			require.NoError(t, os.WriteFile(dir, nil, 0o600)) // in the way of a rescue
			begin(run, epoch)
			pass(heartbeat)
			assert.ErrorContains(t, run.Health().Err, "cannot be rescued")
			assert.Equal(t, 1, run.Health().Queued)

			require.NoError(t, os.Remove(dir))
			pass(heartbeat)
			assert.Zero(t, run.Health().Queued)
		}
		assert.Equal(t, "2", a.rescued().value(`SELECT count(*) FROM session_leases`))
	})
}

func TestUpkeepByOthersIsNoLoss(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		for _, upkeep := range []string{"CREATE INDEX mine ON session_records (username)", "ANALYZE", "VACUUM"} {
			for _, statement := range []string{upkeep, "PRAGMA wal_checkpoint(TRUNCATE)"} {
				a.exec(statement)
				begin(run, epoch)
				pass(heartbeat)
				require.Zero(t, run.Health(), statement)
			}
		}
	})
}
