package storage_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// answers is all that an audit has to say.
type answers struct {
	Sessions  []storage.Session
	Timeouts  []storage.Timeout
	Devices   storage.DevicePage
	Uptime    analysis.FleetUptime
	Incidents []analysis.Incident
	Grants    string
}

func (a *audit) answers() answers {
	ctx, w := a.t.Context(), between("0", "100h")
	return answers{
		a.sessions(storage.SessionQuery{}), a.timeouts(storage.TimeoutQuery{}),
		must(a.Devices(ctx, storage.DeviceQuery{})), must(a.FleetUptime(ctx, analysis.FleetQuery{Window: w})),
		must(a.Incidents(ctx, analysis.IncidentQuery{Window: w})), a.values(`SELECT name || token FROM lock_history ORDER BY token`),
	}
}

func TestACopyGivesTheSameAnswersAndCanBeMadeAgain(t *testing.T) {
	shared, ctx := newShared(t), t.Context()
	file := newStory(t)
	for i := range 300 {
		file.stay(fmt.Sprint("gw-", i%70), fmt.Sprint(i, "m"), fmt.Sprint(i+5, "m"), storage.EndReasons()[i%7])
	}
	file.run.Stalled(storage.Stall{EndedAt: at("1h"), Duration: time.Minute})
	held := hold(t, manage(t, file.run), "door", time.Hour)
	assert.ErrorIs(t, errOf(storage.Copy(ctx, file.Store, shared.Store, nil)), storage.ErrClaimed)
	file.stop("6h")

	interrupted, interrupt := context.WithCancel(ctx)
	assert.ErrorIs(t, errOf(storage.Copy(interrupted, file.Store, shared.Store, func(int64) { interrupt() })), context.Canceled)
	assert.Equal(t, "0", shared.value(`SELECT count(*) FROM broker_runs`))

	var progress int64
	rows := must(storage.Copy(ctx, file.Store, shared.Store, func(n int64) { progress = n }))
	assert.Equal(t, []int64{416, 416}, []int64{rows, progress})
	assert.Equal(t, file.answers(), shared.answers())

	file.boot("7h")
	file.stay("gw-1", "8h", "", "", keepalive("0"))
	file.crash("9h")
	must(storage.Copy(ctx, file.Store, shared.Store, nil))
	assert.Equal(t, file.answers(), shared.answers())

	back := newFile(t)
	must(storage.Snapshot(ctx, shared.Store, back.Store, nil))
	assert.Equal(t, file.answers(), back.answers())

	run := shared.start(storage.RunOptions{Node: "edge"})
	live := newFile(t)
	must(storage.Snapshot(ctx, shared.Store, live.Store, nil))
	require.Error(t, errOf(storage.Copy(ctx, live.Store, shared.Store, nil)), "over a broker that runs")
	m := manage(t, run)
	require.NoError(t, m.Release(ctx, held), "a held lock is still held")
	assert.Greater(t, must(m.Acquire(ctx, lock.Request{Name: "door", Claimant: held.Claimant, TTL: time.Hour})).Token, held.Token)
	cut(run, begin(run, epoch))
	run.Stalled(storage.Stall{EndedAt: epoch})
	require.NoError(t, run.Stop(ctx))

	carriedOn := shared.answers()
	assert.ErrorIs(t, errOf(storage.Copy(ctx, file.Store, shared.Store, nil)), storage.ErrCopied)
	file.boot("10h")
	file.stop("11h")
	assert.ErrorContains(t, errOf(storage.Copy(ctx, file.Store, shared.Store, nil)), "brokers have run on the destination")
	assert.ErrorContains(t, errOf(storage.Copy(ctx, newFile(t).Store, shared.Store, nil)), "brokers have run on the destination")
	assert.ErrorContains(t, errOf(storage.Copy(ctx, shared.Store, shared.Store, nil)), "the same database")
	assert.Equal(t, carriedOn, shared.answers())
}

func TestBothEnginesHaveTheSameTablesAndColumns(t *testing.T) {
	shared := newShared(t)
	assert.Equal(t,
		newFile(t).values(`SELECT t.name || '.' || c.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
			WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite%' AND t.name NOT IN ('session_records', 'session_renewals')
			ORDER BY t.name, c.cid`),
		shared.values(`SELECT table_name || '.' || column_name FROM information_schema.columns
			WHERE table_schema = 'public' AND table_name NOT IN ('keepwatch_schema', 'notices', 'lock_lines')
			ORDER BY table_name, ordinal_position`))
}
