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
)

func manage(t testing.TB, run *storage.Run) *lock.Manager {
	m, err := lock.NewManager(t.Context(), must(run.Locks(t.Context())))
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

// queue has owner wait for the door at m, and returns once it is in line.
func queue(ctx context.Context, t *testing.T, m *lock.Manager, owner string) <-chan lock.Grant {
	r, granted := claim("door", owner), make(chan lock.Grant, 1)
	r.TTL, r.Wait = time.Hour, time.Hour
	go func() {
		g, _ := m.Acquire(ctx, r)
		granted <- g
	}()
	eventually(t, func() bool {
		waiters := must(m.List(ctx, lock.Query{}))[0].Waiters
		return len(waiters) > 0 && waiters[len(waiters)-1].Owner == owner
	})
	return granted
}

func hold(t *testing.T, m *lock.Manager, name string, ttl time.Duration) lock.Grant {
	r := claim(name, "holder")
	r.TTL = ttl
	return must(m.Acquire(t.Context(), r))
}

func TestWaitersAtDifferentBrokersKeepTheirOrder(t *testing.T) {
	a, ctx := newShared(t), t.Context()
	managers := []*lock.Manager{manage(t, a.join("a").Run), manage(t, a.join("b").Run), manage(t, a.join("c").Run)}
	held := hold(t, managers[0], "door", time.Hour)
	var line []<-chan lock.Grant
	for i := range 6 {
		if i == 3 {
			leaving, leave := context.WithCancel(ctx)
			left := queue(leaving, t, managers[1], "leaver")
			leave()
			assert.Zero(t, <-left)
		}
		line = append(line, queue(ctx, t, managers[i*2%3], fmt.Sprint("w", i)))
	}
	for i, granted := range line {
		must(managers[(i+1)%3].Renew(ctx, held))
		require.NoError(t, managers[i%3].Release(ctx, held))
		next := <-granted
		require.Equal(t, fmt.Sprint("w", i), next.Owner)
		require.Greater(t, next.Token, held.Token)
		assert.ErrorIs(t, errOf(managers[(i+2)%3].Renew(ctx, held)), lock.ErrLost)
		held = next
	}
	must(managers[0].Revoke(ctx, "door", "admin"))
	assert.Equal(t, "0", a.value(`SELECT count(*) FROM lock_lines`))
	assert.Equal(t, "holder, w0, w1, w2, w3, w4, w5", a.values(`SELECT owner FROM lock_history ORDER BY token`))
}

func TestALockOutlivesItsBrokerOnlyUntilItExpires(t *testing.T) {
	a := newShared(t)
	gone, peer := a.join("gone"), manage(t, a.join("peer").Run)
	m := manage(t, gone.Run)
	held := hold(t, m, "door", time.Hour)
	queue(t.Context(), t, m, "stranded")
	granted := queue(t.Context(), t, peer, "next")
	hold(t, m, "gate", time.Second)

	gone.link.Cut()
	assert.ErrorIs(t, errOf(m.Acquire(t.Context(), claim("other", "x"))), lock.ErrUnavailable)
	eventually(t, func() bool {
		all := must(peer.List(t.Context(), lock.Query{}))
		return len(all) == 1 && len(all[0].Waiters) == 1
	})
	assert.Equal(t, "expired true", a.value(`SELECT end_reason || ' ' || (ended_at > expires_at) FROM lock_history WHERE name = 'gate'`))
	require.NoError(t, peer.Release(t.Context(), held))
	assert.Equal(t, "next", (<-granted).Owner)

	gone.link.Mend()
	eventually(t, func() bool { return len(must(peer.List(t.Context(), lock.Query{}))[0].Waiters) == 1 }, "its waiter is never back in line")
}

func TestAFrozenBrokerCannotPinALock(t *testing.T) {
	a := newShared(t)
	store, peer := must(a.join("frozen").Locks(t.Context())), manage(t, a.join("peer").Run)
	var found []string
	require.NoError(t, store.Update(t.Context(), []string{"door"}, func(tx *lock.Tx) {
		found = append(found, tx.Locks["door"].Owner)
		if tx.Locks["door"].Token == 0 {
			tx.Granted = append(tx.Granted, lock.Grant{Name: "door", Token: tx.NextToken()})
			hold(t, peer, "door", time.Hour) // while this one is frozen
		}
	}))
	assert.Equal(t, []string{"", "holder"}, found, "it starts its step over")
	assert.Equal(t, "holder", a.values(`SELECT owner FROM lock_history`))
}

func TestSharedLocksAreListedByPrefix(t *testing.T) {
	m := manage(t, newShared(t).join("a").Run)
	for _, name := range []string{"a_/2", "a_/1", "A_/3", "ab/1", "a_/é", `a\`} {
		hold(t, m, name, time.Hour)
	}
	names := func(q lock.Query) (all []string) {
		for _, l := range must(m.List(t.Context(), q)) {
			all = append(all, l.Name)
		}
		return all
	}
	assert.Equal(t, []string{"a_/1", "a_/2", "a_/é"}, names(lock.Query{Prefix: "a_"}))
	assert.Equal(t, []string{"a_/2"}, names(lock.Query{Prefix: "a_", After: "a_/1", Limit: 1}))
	assert.Equal(t, []string{`a\`}, names(lock.Query{Prefix: `a\`}))
	eventually(t, func() bool { return m.Stats().Held == 6 })
}

func TestTheFirstBrokerBackGivesLocksTheirTimeAndDropsDeadWaiters(t *testing.T) {
	a := newShared(t)
	old := a.join("old")
	m := manage(t, old.Run)
	held := hold(t, m, "door", time.Hour)
	queue(t.Context(), t, m, "dead")
	m.Close()
	require.Error(t, old.Stop(cancelled()))
	a.exec(`UPDATE broker_runs SET alive_at = '2000-01-01'; UPDATE lock_history SET expires_at = '2000-01-01'`)

	m = manage(t, a.join("old").Run)
	eventually(t, func() bool { return len(must(m.List(t.Context(), lock.Query{}))[0].Waiters) == 0 })
	assert.WithinRange(t, must(m.List(t.Context(), lock.Query{}))[0].ExpiresAt, held.ExpiresAt, time.Now().Add(held.TTL))
}

func TestMoreOverdueLocksThanOnePollTakesAllExpire(t *testing.T) {
	a := newShared(t)
	manage(t, a.join("a").Run)
	a.exec(`INSERT INTO lock_history (token, name, owner, identity, request_id, ttl_ms, granted_at, expires_at)
		SELECT n, n, 'o', '', '', CASE WHEN n <= 5000 THEN 86400000 ELSE 100 END, now(), to_timestamp(n) FROM generate_series(1, 10000) AS n`)
	eventually(t, func() bool { return a.value(`SELECT count(*) FROM locks WHERE ttl_ms = 100`) == "0" })
}

func TestTokensRiseWhenAFailoverLosesGrants(t *testing.T) {
	a := newShared(t)
	m := manage(t, a.start(storage.RunOptions{}))
	lost := hold(t, m, "door", time.Hour)
	a.exec(`DELETE FROM lock_history; SELECT setval('lock_tokens', 7)`)
	assert.Greater(t, hold(t, m, "door", time.Hour).Token, lost.Token)
}
