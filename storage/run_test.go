package storage_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
)

// promised is how soon a record is visible.
const promised = 250 * time.Millisecond

// pass lets d pass in a synctest bubble, and all that is due by then happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestRecordsAreVisibleInTime(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})

		s := begin(run, epoch)
		pass(promised)
		assert.Equal(t, []storage.Session{s}, a.sessions(storage.SessionQuery{OpenOnly: true}))

		s.LastSeenAt, s.Timeout = epoch.Add(time.Minute), time.Hour
		run.Renewed(s)
		pass(promised)
		assert.Equal(t, []storage.Session{s}, a.sessions(storage.SessionQuery{}))
		assert.Equal(t, "2000-01-01 01:01:00.000", a.value(`SELECT expires_at FROM session_leases`))

		timeout, stall := timeoutOf(s), storage.Stall{EndedAt: epoch, Duration: 3 * time.Second}
		s = ended(s, 61*time.Minute, storage.EndTimeout)
		run.TimedOut(timeout)
		run.Ended(s)
		run.Stalled(stall)
		pass(promised)
		timeout.ID = 1
		assert.Equal(t, []storage.Session{s}, a.sessions(storage.SessionQuery{}))
		assert.Equal(t, []storage.Timeout{timeout}, a.timeouts(storage.TimeoutQuery{}))
		assert.Equal(t, "2000-01-01 00:00:00.000 3000", a.values(`SELECT ended_at || ' ' || duration_ms FROM stalls`))
		assert.Zero(t, run.Health())
	})
}

func TestBurstIsVisibleInTimeAndAsGiven(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		names := []string{"", "", "$1", "$1 ", "a\x00b", "a\x00c", "\xff"}
		var all []storage.Session
		for i := range 300 {
			s := newSession(run, epoch.Add(time.Duration(i/3)*time.Millisecond))
			s.Username = names[i%len(names)]
			run.Began(s)
			all = slices.Insert(all, 0, s)
		}
		pass(promised / 2)
		assert.Equal(t, all, a.sessions(storage.SessionQuery{}))

		all[200].Group = "moved" // which the usual statement passes over
		for i := range all {
			all[i] = ended(all[i], time.Second, storage.EndDisconnect)
			run.Ended(all[i])
		}
		pass(promised / 2)
		assert.Equal(t, all, a.sessions(storage.SessionQuery{}))
	})
}

func TestColumnsAreUTCAndUnlimitedIsNull(t *testing.T) {
	a := newFile(t)
	run := a.start(storage.RunOptions{})
	s := newSession(run, time.Date(2027, 1, 2, 9, 5, 3, 40_999_999, time.FixedZone("", 2*3600)))
	s.Keepalive, s.Timeout, s.Protocol = 0, 0, storage.MQTT5
	run.Began(s)
	require.NoError(t, run.Stop(t.Context()))

	assert.JSONEq(t, `["2027-01-02 07:05:03.040", "5", 0, null, null]`,
		a.value(`SELECT json_array(connected_at, protocol, keepalive_s, timeout_ms, expires_at) FROM session_leases`))
}

func TestIdleRunOnlyRefreshesAliveAt(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{Node: "edge-1"})
		const row = `SELECT json_array(node, alive_at, stopped_at, batches) FROM broker_runs`

		pass(12 * time.Second)
		assert.JSONEq(t, `["edge-1", "2000-01-01 00:00:10.000", null, 3]`, a.value(row))

		require.NoError(t, run.Stop(t.Context()))
		assert.JSONEq(t, `["edge-1", "2000-01-01 00:00:12.000", "2000-01-01 00:00:12.000", 4]`, a.value(row))
	})
}

func TestShortSessionIsOneRowWrite(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		a.noteSessionUpdates()
		run := a.start(storage.RunOptions{})
		s := begin(run, epoch)
		run.Renewed(s)
		s = ended(s, time.Millisecond, storage.EndDisconnect)
		run.Ended(s)
		pass(promised)

		assert.Equal(t, []storage.Session{s}, a.sessions(storage.SessionQuery{}))
		assert.Equal(t, "0", a.value(`SELECT count(*) FROM updates`))
	})
}

func TestEnforcedTimeoutWaitsForItsEnd(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		s := begin(run, epoch)
		observed := timeoutOf(s)
		observed.Enforced = false
		run.TimedOut(observed)
		run.TimedOut(timeoutOf(s))
		pass(time.Minute)
		assert.Equal(t, "0", a.value(`SELECT group_concat(enforced) FROM timeouts`))

		run.Ended(ended(s, s.Timeout, storage.EndTimeout))
		pass(promised)
		assert.Equal(t, "0,1", a.value(`SELECT group_concat(enforced ORDER BY id) FROM timeouts`))
	})
}

func TestOddRecordsAreWritten(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	run.Began(storage.Session{})
	run.Ended(storage.Session{ID: -1, Protocol: 99, EndedAt: epoch.AddDate(20_000, 0, 0)})
	run.TimedOut(storage.Timeout{Enforced: true})
	run.Stalled(storage.Stall{})
	var want []storage.Session
	standIns := map[string]string{ // in PostgreSQL
		"a\x00b": `^"a\\x00b"$`, "\xff\xfe": `^"\\xff\\xfe"$`, strings.Repeat("x", 65535): `^"x{255}\.\.\. sha256:\w{64}$`,
		"'); DROP TABLE timeouts; --": "", "007": "", "? $1": "", strings.Repeat("é", cluster.MaxText/2): "",
	}
	for odd := range standIns {
		s := ended(newSession(run, epoch), time.Second, storage.EndKicked)
		s.ClientID, s.Username = odd, odd
		run.Ended(s)
		want = append(want, s)
	}
	require.NoError(t, run.Stop(t.Context()))

	for _, s := range want {
		found := a.sessions(storage.SessionQuery{ClientID: s.ClientID})
		require.Len(t, found, 1)
		if standIn := standIns[s.ClientID]; a.Shared() && standIn != "" {
			assert.Regexp(t, standIn, found[0].ClientID)
			s.ClientID, s.Username = found[0].ClientID, found[0].ClientID
		}
		assert.Equal(t, s, found[0])
	}
	assert.Len(t, a.sessions(storage.SessionQuery{}), len(want)+2)
	assert.Len(t, a.timeouts(storage.TimeoutQuery{}), 1)
}

func TestStopWritesWhatManyGoroutinesRecorded(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 250 {
				cut(run, begin(run, epoch))
			}
		})
	}
	wg.Wait()
	require.NoError(t, run.Stop(t.Context()))
	require.NoError(t, run.Stop(t.Context()))

	assert.Equal(t, "2000", a.value(`
		SELECT count(*) FROM timeouts JOIN session_leases s ON s.id = session_id WHERE end_reason = 'timeout'`))
}

func TestCrashedSessionsEndWhenLastKnownAlive(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a := newFile(t)
		run := a.start(storage.RunOptions{})
		plain := begin(run, epoch)
		// These two saw the wall clock before it stepped back.
		beganLater := begin(run, epoch.Add(time.Hour))
		seenLater := begin(run, epoch)
		seenLater.LastSeenAt = epoch.Add(2 * time.Hour)
		run.Renewed(seenLater)
		pass(7 * time.Second)
		require.Error(t, run.Stop(cancelled()))
		pass(time.Minute)

		want := []storage.Session{
			ended(seenLater, 2*time.Hour, storage.EndBrokerCrash),
			ended(beganLater, 0, storage.EndBrokerCrash),
			ended(plain, 5050*time.Millisecond, storage.EndBrokerCrash),
		}
		assert.Equal(t, want, a.sessions(storage.SessionQuery{}), "with no broker running")
		assert.Empty(t, a.sessions(storage.SessionQuery{OpenOnly: true}))

		next := a.start(storage.RunOptions{})
		assert.Equal(t, want, a.sessions(storage.SessionQuery{}), "after the next start")
		assert.Equal(t, "3", a.value(`SELECT count(*) FROM session_leases WHERE end_reason = 'broker_crash'`))
		assert.Empty(t, a.timeouts(storage.TimeoutQuery{}))
		assert.Equal(t, int64(4), next.NextSessionID())
	})
}

func TestSecondBrokerIsRefusedByName(t *testing.T) {
	a := newFile(t)
	first := a.start(storage.RunOptions{Node: "edge-1"})
	link := filepath.Join(t.TempDir(), "link.db")
	require.NoError(t, os.Symlink(a.path, link))
	b := openAudit(t, link)

	_, err := b.StartRun(t.Context(), storage.RunOptions{})
	require.ErrorIs(t, err, storage.ErrClaimed)
	assert.ErrorContains(t, err, link)
	assert.ErrorContains(t, err, `"edge-1"`)

	require.NoError(t, first.Stop(t.Context()))
	b.start(storage.RunOptions{Node: "edge-2"})
	assert.Equal(t, "edge-1,edge-2", a.value(`SELECT group_concat(node ORDER BY id) FROM broker_runs`))
}

func TestNegativeOptionsAreRefused(t *testing.T) {
	_, err := newAudit(t).StartRun(t.Context(), storage.RunOptions{Retention: -time.Hour})
	assert.ErrorContains(t, err, "must not be negative")
}

func TestLaterStateOfASessionMayChangeItsGroupAndBeginning(t *testing.T) {
	a := newAudit(t)
	run := a.start(storage.RunOptions{})
	var want []storage.Session
	for range 4 {
		want = slices.Insert(want, 0, begin(run, epoch))
	}
	flush(t, run)
	change := func(group string) {
		want[0].Group = group
		want[1].ConnectedAt = want[1].ConnectedAt.Add(-time.Hour)
		for i := range want {
			want[i].LastSeenAt = want[i].LastSeenAt.Add(time.Second)
		}
	}

	change("north")
	for _, s := range want {
		run.Renewed(s)
	}
	flush(t, run)
	assert.Equal(t, want, a.sessions(storage.SessionQuery{}))

	change("")
	for i, s := range want {
		want[i] = ended(s, 3*time.Hour, storage.EndDisconnect)
		run.Ended(want[i])
	}
	flush(t, run)
	assert.Equal(t, want, a.sessions(storage.SessionQuery{}))
}
