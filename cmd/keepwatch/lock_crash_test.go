//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/locktest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

func TestAPausedBrokerCostsNobodyALock(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	db := tempDB(t)
	s := startServer(t, db)
	c := api.Client{URL: s.url()}
	g, err := c.Acquire(t.Context(), lock.Request{Name: "a", Claimant: lock.Claimant{Owner: "holder"}, TTL: ttl})
	require.NoError(t, err)
	rival := s.lock(t, "acquire", "a", "--wait=1m", "--ttl=1h").start()
	beatUntil := func(done func() bool) {
		for beat := time.Tick(ttl / 20); !done(); <-beat {
			_, err := c.Renew(t.Context(), g)
			require.NoError(t, err)
		}
	}
	beatUntil(func() bool {
		held, err := c.List(t.Context(), "")
		require.NoError(t, err)
		return len(held[0].Waiters) == 1
	})

	require.NoError(t, s.cmd.Process.Signal(syscall.SIGSTOP))
	time.AfterFunc(3*ttl, func() { _ = s.cmd.Process.Signal(syscall.SIGCONT) })
	end := time.Now().Add(4 * ttl)
	beatUntil(func() bool { return time.Now().After(end) })
	assert.Equal(t, fmt.Sprint(g.Token, "|holder"), query(t, db, "select token, owner from locks"))

	assert.Equal(t, fmt.Sprintln(g.Token+1), rival.exits(0), "once the heartbeats have stopped")
	assert.Equal(t, "expired", query(t, db, fmt.Sprint("select end_reason from lock_history where token = ", g.Token)))
}

// clientOf reaches whichever broker is up. Each has a new port, and a dead one's
// may become another test's.
func clientOf(t *testing.T, up *atomic.Pointer[server]) api.Client {
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		if s := up.Load(); s != nil {
			return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(s.url(), "http://"))
		}
		return nil, syscall.ECONNREFUSED
	}}
	t.Cleanup(transport.CloseIdleConnections)
	return api.Client{URL: "http://localhost", HTTP: &http.Client{Transport: transport}}
}

func TestLocksKeepTheirPromisesAcrossKills(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	var up atomic.Pointer[server]
	c := clientOf(t, &up)
	up.Store(startServer(t, db))

	var (
		history locktest.History
		workers sync.WaitGroup
		kept    []lock.Grant
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer workers.Wait()
	defer cancel()
	for seed := range uint64(8) {
		workers.Go(func() { history.Work(ctx, c, seed, "a", "b", "c") })
	}
	for round := range 12 {
		enough := history.Count(locktest.Release, locktest.OK) + 20
		require.Eventually(t, func() bool { return history.Count(locktest.Release, locktest.OK) >= enough }, waitTimeout, time.Millisecond)
		g, err := c.Acquire(ctx, lock.Request{Name: fmt.Sprint("kept/", round), Claimant: lock.Claimant{Owner: "keeper"}, TTL: time.Hour})
		require.NoError(t, err)
		require.EqualError(t, up.Swap(nil).stop(syscall.SIGKILL), "signal: killed")
		if round > 0 {
			require.Greater(t, g.Token, kept[round-1].Token)
		}

		up.Store(startServer(t, db))
		kept = append(kept, g)
		for _, g := range kept {
			_, err := api.Client{URL: up.Load().url()}.Renew(ctx, g)
			require.NoError(t, err)
		}
	}
	cancel()
	workers.Wait()

	require.NoError(t, history.Check())
	assert.Positive(t, history.Count(locktest.Acquire, locktest.Held), "the workers must contend")
	assert.Equal(t, "12", query(t, db, "select count(*) from locks where owner = 'keeper'"))
	assert.Equal(t, "ok", query(t, db, "pragma integrity_check"))
}
