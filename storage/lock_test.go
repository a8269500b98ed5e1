package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

// locks starts a run and its lock manager. crash ends both, with no flush.
func (a *audit) locks() (m *lock.Manager, crash func()) {
	run := a.start(storage.RunOptions{})
	store, err := run.Locks(a.t.Context())
	require.NoError(a.t, err)
	m, err = lock.NewManager(a.t.Context(), store)
	require.NoError(a.t, err)
	a.t.Cleanup(m.Close)
	return m, func() { m.Close(); _ = run.Stop(cancelled()) }
}

func claim(name, owner string) lock.Request {
	return lock.Request{Name: name, Claimant: lock.Claimant{Identity: "user:ann", Owner: owner}, TTL: 10 * time.Second, ID: "r"}
}

const lockHistory = `
	SELECT group_concat(token || ' ' || owner || ' ' || coalesce(end_reason, 'held') || coalesce(' by ' || ended_by, ''), ', ')
	FROM lock_history`

func TestLocksOutliveCrashesAndPruning(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		a, ctx := newFile(t), t.Context()
		m, crash := a.locks()
		held, err := m.Acquire(ctx, claim("door", "a"))
		require.NoError(t, err)
		assert.Equal(t, "door a 946684800000001 2000-01-01 00:00:10.000", a.value(`SELECT name||' '||owner||' '||token||' '||expires_at FROM locks`),
			"durable before the answer")
		for _, owner := range []string{"b", "c"} {
			_, err = m.Acquire(ctx, claim("gate", owner))
			require.NoError(t, err)
			_, err = m.Revoke(ctx, "gate", "token:admin")
			require.NoError(t, err)
		}
		time.Sleep(5 * time.Second)
		_, err = m.Renew(ctx, held)
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		assert.Equal(t, "2000-01-01 00:00:15.000", a.value(`SELECT expires_at FROM locks`))
		crash()

		time.Sleep(time.Hour)
		pruned, err := a.Prune(ctx, time.Now(), nil)
		require.NoError(t, err)
		assert.EqualValues(t, 1, pruned.Grants)
		m, _ = a.locks()
		restarted := time.Now()
		repeat, err := m.Acquire(ctx, claim("door", "a"))
		require.NoError(t, err)
		assert.Equal(t, held.Token, repeat.Token)

		next := claim("door", "d")
		next.Wait = time.Minute
		_, err = m.Acquire(ctx, next)
		require.NoError(t, err)
		assert.Equal(t, 10*time.Second, time.Since(restarted))
		assert.Equal(t, "946684800000001 a expired, 946684800000003 c revoked by token:admin, 946688407000001 d held", a.value(lockHistory))
	})
}

func TestStepThatGrantsAndEndsManyTimesIsWritten(t *testing.T) {
	a := newFile(t)
	store, err := a.start(storage.RunOptions{}).Locks(t.Context())
	require.NoError(t, err)
	grant := func(token int64, owner string) lock.Grant {
		return lock.Grant{Name: "door", Claimant: lock.Claimant{Owner: owner}, Token: token}
	}
	step := func(ended []lock.Grant, granted ...lock.Grant) error {
		return store.Update(t.Context(), nil, func(tx *lock.Tx) {
			for _, g := range ended {
				tx.Ended = append(tx.Ended, lock.End{Grant: g, Reason: lock.Released})
			}
			tx.Granted = granted
		})
	}
	require.NoError(t, step(nil, grant(1, "a")))
	require.NoError(t, step([]lock.Grant{grant(1, "a"), grant(2, "b")}, grant(2, "b"), grant(3, "c")))
	assert.Equal(t, "1 a released, 2 b released, 3 c held", a.value(lockHistory))

	// A step that is reported as failed, though its rows are there, is undone.
	a.exec(`CREATE TRIGGER refuse BEFORE INSERT ON lock_history BEGIN SELECT RAISE(FAIL, 'disk trouble'); END`)
	require.ErrorContains(t, step([]lock.Grant{grant(3, "c")}, grant(4, "d")), "disk trouble")
	a.exec(`DROP TRIGGER refuse`)
	a.exec(`UPDATE lock_history SET ended_at = '', end_reason = 'released' WHERE token = 3`)
	a.exec(`INSERT INTO lock_history VALUES (4, 'door', 'd', '', '', 0, '', '', NULL, NULL, NULL)`)
	other := grant(5, "e")
	other.Name = "gate"
	require.NoError(t, step(nil, other))
	assert.Equal(t, "1 a released, 2 b released, 3 c held, 5 e held", a.value(lockHistory))
}
