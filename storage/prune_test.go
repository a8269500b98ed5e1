package storage_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
)

func TestPruneDeletesOnlyWhatEndedBefore(t *testing.T) {
	a := newAudit(t)
	old := a.start(storage.RunOptions{})
	for range 1500 {
		cut(old, begin(old, epoch))
	}
	old.Stalled(storage.Stall{EndedAt: epoch})
	require.NoError(t, old.Stop(t.Context()))

	referredTo := a.start(storage.RunOptions{})
	straddling := ended(newSession(referredTo, epoch), time.Hour, storage.EndDisconnect)
	referredTo.Ended(straddling)
	require.NoError(t, referredTo.Stop(t.Context()))

	run := a.start(storage.RunOptions{})
	open := begin(run, epoch)
	flush(t, run)
	a.exec(`UPDATE broker_runs SET alive_at = '2000-01-01 00:00:00.000' WHERE id < 3`)

	var steps []storage.Pruned
	total, err := a.Prune(t.Context(), straddling.EndedAt, func(p storage.Pruned) { steps = append(steps, p) })
	require.NoError(t, err)
	assert.Equal(t, storage.Pruned{Sessions: 1500, Timeouts: 1500, Stalls: 1, Runs: 1}, total)
	assert.Equal(t, storage.Pruned{Timeouts: 1000}, steps[0])
	assert.Equal(t, total, steps[len(steps)-1])
	assert.Equal(t, []storage.Session{open, straddling}, a.sessions(storage.SessionQuery{}))
	assert.Equal(t, "2, 3", a.values(`SELECT id FROM broker_runs ORDER BY id`))
}

func TestInterruptedPruneReportsItsProgress(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	for range 1500 {
		cut(run, begin(run, epoch))
	}
	require.NoError(t, run.Stop(t.Context()))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	total, err := a.Prune(ctx, time.Now(), func(storage.Pruned) { cancel() })
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, storage.Pruned{Timeouts: 1000}, total)
}

func TestIDsAreNotReusedAfterPrune(t *testing.T) {
	a := newFile(t)
	for range 3 {
		_, err := a.Prune(t.Context(), time.Now().Add(time.Hour), nil)
		require.NoError(t, err)
		run := a.start(storage.RunOptions{})
		cut(run, begin(run, epoch))
		require.NoError(t, run.Stop(t.Context()))
	}
	assert.Equal(t, "[3,3,3]", a.value(`
		SELECT json_group_array(id) FROM (
			SELECT id FROM session_leases UNION ALL SELECT id FROM timeouts UNION ALL SELECT max(id) FROM broker_runs)`))
}

func TestRetention(t *testing.T) {
	for retention, left := range map[time.Duration]int{0: 2, time.Minute: 1} {
		t.Run(retention.String(), func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				a := newFile(t)
				run := a.start(storage.RunOptions{Retention: retention})
				begin(run, epoch)
				cut(run, begin(run, epoch))

				pass(time.Minute)
				assert.Len(t, a.sessions(storage.SessionQuery{}), 2)
				pass(time.Minute)
				assert.Len(t, a.sessions(storage.SessionQuery{}), left)
			})
		})
	}
}

func TestStopLeavesPlannerStatistics(t *testing.T) {
	a := newFile(t)
	run := a.start(storage.RunOptions{})
	for range 100 {
		cut(run, begin(run, epoch))
	}
	require.NoError(t, run.Stop(t.Context()))
	assert.Equal(t, "2", a.value(`SELECT count(*) FROM sqlite_stat1 WHERE idx LIKE '%_client_id'`))
}
