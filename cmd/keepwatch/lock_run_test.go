//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stubborn outlives TERM, as does its child, which keeps stdout open.
const stubborn = `trap '' TERM; sleep 100 & trap 'echo TERM' TERM; echo ready; wait; wait`

func (s *server) holdWhile(t *testing.T, ttl, script string) *job {
	return s.lock(t, "run", "a", "--ttl", ttl, "--", "sh", "-c", script)
}

func TestRunPassesThingsOn(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	j := s.holdWhile(t, "1m", `cat; echo $KEEPWATCH_LOCK_NAME $KEEPWATCH_LOCK_TOKEN; KEEPWATCH_DB=$DB keepwatch sessions; exit 7`)
	j.Stdin, j.Env = strings.NewReader("input "), append(j.Environ(), "DB="+db)
	said := j.exits(7)
	assert.Equal(t, "input a "+query(t, db, "select token from lock_history")+"\nNo sessions found in "+db+".\n", said)
	s.holdWhile(t, "1m", "kill -KILL $$").exits(128 + 9)
	s.lock(t, "run", "a", "--", "./no such program").exits(127)
	s.lock(t, "run", "a", "--", db).exits(126)

	j = s.holdWhile(t, "1m", `trap 'echo INT' INT; trap 'exit 3' TERM; echo ready; while :; do sleep 0.05; done`).start().prints("ready")
	assert.NotContains(t, s.holdWhile(t, "1m", "echo started").exits(statusHeld), "started")
	waiter := s.lock(t, "run", "a", "--wait=1h", "--", "true").start()
	s.awaitMetric(t, "keepwatch_lock_waiters 1")
	require.NoError(t, waiter.Process.Signal(syscall.SIGTERM))
	assert.Contains(t, waiter.exits(1), "interrupted")
	s.awaitMetric(t, "keepwatch_lock_waiters 0")

	require.NoError(t, j.Process.Signal(syscall.SIGINT))
	require.NoError(t, j.prints("INT").Process.Signal(syscall.SIGTERM))
	j.exits(3)
	assert.Equal(t, "released|3", query(t, db, "select end_reason, count(*) from lock_history group by 1"))
}

func TestRunStopsTheCommandWithoutTheLock(t *testing.T) {
	t.Parallel()
	for name, mishap := range map[string]func(*testing.T, *server){
		"revoked":       func(t *testing.T, s *server) { s.lock(t, "revoke", "a").exits(0) },
		"broker killed": func(_ *testing.T, s *server) { _ = s.stop(syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, tempDB(t))
			j := s.holdWhile(t, "6s", stubborn).start().prints("ready")
			mishap(t, s)
			assert.Regexp(t, "^ready\nTERM\nkeepwatch: .*not held.*\n$", j.exits(statusLost))
		})
	}
}

func TestTheCommandDiesWithRun(t *testing.T) {
	t.Parallel()
	// The guard learns of the command at once, and a passed signal shows that it has.
	j := startServer(t, tempDB(t)).holdWhile(t, "1m", stubborn).start().prints("ready")
	require.NoError(t, j.Process.Signal(syscall.SIGTERM))
	require.NoError(t, j.prints("TERM").Process.Kill())
	j.exits(-1)
}
