//go:build unix

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	assert.Equal(t, "1|holder", query(t, db, "select token, owner from locks"))

	assert.Equal(t, "2\n", rival.exits(0), "once the heartbeats have stopped")
	assert.Equal(t, "expired", query(t, db, "select end_reason from lock_history where token = 1"))
}
