package storage_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// backUp copies the audit as the command does, and then moves that to the engine under test.
func (a *audit) backUp() *audit {
	ctx, path := a.t.Context(), filepath.Join(a.t.TempDir(), "backup.db")
	if !a.Shared() {
		require.NoError(a.t, sqlite.Backup(ctx, a.path, path))
	}
	file, restored := openAudit(a.t, path), newAudit(a.t)
	if a.Shared() {
		must(storage.Snapshot(ctx, a.Store, file.Store, nil))
	}
	must(storage.Copy(ctx, file.Store, restored.Store, nil))
	return restored
}

func TestARestoredBackupIsNoCrash(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.stay("a", "0", "", "")
	s.flush()
	restored := s.backUp()
	assert.Empty(t, s.sessions(storage.SessionQuery{})[0].EndReason, "the original is left alone")

	status := must(restored.Broker(ctx))
	assert.True(t, status.Restored && !status.Crashed && !status.Running, "%+v", status)
	assert.Equal(t, storage.EndReason("restore"), must(restored.Device(ctx, "a")).Reason)

	var log strings.Builder
	run := restored.start(storage.RunOptions{Node: "edge", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	assert.Equal(t, storage.EndReason("restore"), restored.sessions(storage.SessionQuery{})[0].EndReason)
	assert.Equal(t, storage.EndReason("restore"), must(restored.Device(ctx, "a")).Reason)
	incidents := must(restored.Incidents(ctx, analysis.IncidentQuery{}))
	require.Len(t, incidents, 1)
	assert.Equal(t, analysis.IncidentRestore, incidents[0].Kind)
	assert.Contains(t, incidents[0].Summary(), "The audit was restored from a backup, taken with 1 device connected")
	require.NoError(t, run.Stop(ctx))
	assert.Contains(t, log.String(), "restored from a backup")
	assert.NotContains(t, log.String(), "crash")
}

func TestABackupOfACrashIsACrash(t *testing.T) {
	s := newStory(t)
	s.stay("a", "0", "", "")
	s.crash("1h")
	restored := s.backUp()
	assert.True(t, must(restored.Broker(t.Context())).Crashed)
	assert.Equal(t, storage.EndBrokerCrash, restored.sessions(storage.SessionQuery{})[0].EndReason)
}
