//go:build unix

package main

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// A job is a keepwatch lock command that has been started.
type job struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript
}

// lock returns a command that is yet to be started.
func (s *server) lock(t *testing.T, verb string, args ...string) *job {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	j := &job{t: t, Cmd: exec.CommandContext(ctx, "keepwatch", append([]string{"lock", verb, "--http", s.url()}, args...)...)}
	j.Stdout, j.Stderr, j.WaitDelay = &j.stdout, &j.stderr, waitTimeout
	return j
}

func (j *job) start() *job {
	require.NoError(j.t, j.Start())
	return j
}

// exits returns all that the job printed, once it and its children have let go of stdout.
func (j *job) exits(status int) string {
	j.t.Helper()
	if j.Process == nil {
		j.start()
	}
	began := time.Now()
	_ = j.Wait()
	require.Less(j.t, time.Since(began), waitTimeout, "a process lived on")
	require.Equal(j.t, status, j.ProcessState.ExitCode(), "%s", &j.stderr)
	return j.stdout.String() + j.stderr.String()
}

func (j *job) prints(text string) *job {
	j.t.Helper()
	j.stdout.awaitText(j.t, text)
	return j
}

func TestLockCommands(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	const name = "site a/50%?"
	assert.Contains(t, s.lock(t, "list").exits(0), "No held locks")
	first := strings.TrimSpace(s.lock(t, "acquire", name, "--ttl=1h").exits(0))
	require.Regexp(t, `^\d+$`, first)
	assert.Contains(t, s.lock(t, "renew", name, "--token="+first).exits(0), "Renewed")
	assert.Contains(t, s.lock(t, "acquire", name).exits(statusHeld), "is held by")
	s.lock(t, "release", name, "--token="+first, "--owner=eve").exits(statusHeld)

	waiter := s.lock(t, "acquire", name, "--owner=bob", "--ttl=1h", "--wait=1m").start()
	s.awaitMetric(t, "keepwatch_lock_waiters 1")
	assert.Regexp(t, `site a/50%\? +\S+@\S+ +`+first+` .*bob`, s.lock(t, "list").exits(0))
	assert.Contains(t, s.lock(t, "list", "site", "--format=json").exits(0), `"ttl_ms":3600000,"waiting":1,"next":"bob","waiters":["bob"]`)
	assert.NotContains(t, s.lock(t, "list", "other", "--format=csv").exits(0), "bob")
	assert.Contains(t, s.lock(t, "release", name, "--token="+first).exits(0), "Released")
	second := strings.TrimSpace(waiter.exits(0))
	assert.Greater(t, second, first)
	s.lock(t, "renew", name, "--token="+first).exits(statusLost)
	assert.Regexp(t, `^site a/50%\?\|bob\|`+second+`\|[^\n]+$`, query(t, db, "select * from locks"))

	assert.Contains(t, s.lock(t, "revoke", name).exits(0), "from bob")
	assert.Contains(t, s.lock(t, "revoke", name).exits(1), "not held")
	assert.Regexp(t, `^`+first+`\|.*\|released\|\n`+second+`\|.*\|revoked\|anonymous$`, query(t, db, "select * from lock_history"))
	for _, line := range []string{"locks_held 0", "lock_grants_total 2", "lock_store_failures_total 0",
		`lock_ends_total{reason="revoked"} 1`, `lock_ends_total{reason="expired"} 0`} {
		s.awaitMetric(t, "keepwatch_"+line)
	}
	assert.Regexp(t, `[12] lock grant`, output(t, "keepwatch", "prune", "--older-than=0", "--db", db))
}

func TestLockMistakes(t *testing.T) {
	t.Parallel()
	s := startServer(t, tempDB(t))
	for line, want := range map[string]string{
		"acquire": "the lock's NAME", "acquire a --ttl=1ms": "time to live",
		"renew a": `"token" not set`, "release a --token=": "the number", "run a true": "then --", "run a --": "then --",
	} {
		args := strings.Fields(line)
		assert.Contains(t, s.lock(t, args[0], args[1:]...).exits(1), want)
	}
	assert.Contains(t, failure(t, "lock", "grab"), "unknown command")
}

func TestLocksCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	s := newSite(t, "listeners: [{address: 127.0.0.1:0}]\nlocks: {enabled: false}").start()
	assert.Contains(t, s.lock(t, "acquire", "a").exits(1), "locks")
	s.awaitMetric(t, "keepwatch_sessions 0")
}

func TestTheACLDecidesWhoLocksWhat(t *testing.T) {
	t.Parallel()
	site := newSite(t, "listeners: [{address: 127.0.0.1:0}]\nauth: {password_file: passwd, acl_file: acl}")
	site.users("alice")
	site.write("acl", "pattern write $keepwatch/locks/%u/#\npattern read $keepwatch/locks/reply\n")
	c := site.start().join(t, mqtttest.Hello{ID: "a", Version: 5, Username: "alice", Password: password})
	const body = `{"ttl_ms":3600000}`

	ack, err := c.Ask(mqtttest.Message("$keepwatch/locks/bob/door/acquire", body, 1), packets.Puback)
	require.NoError(t, err)
	assert.Equal(t, packets.ErrNotAuthorized.Code, ack.ReasonCode)
	reply, err := c.Ask(mqtttest.Message("$keepwatch/locks/alice/door/acquire", body, 0), packets.Publish)
	require.NoError(t, err)
	assert.Contains(t, string(reply.Payload), `"ok":true`)
	assert.Equal(t, "alice/door|user:alice", query(t, site.path(defaultDB), "select name, identity from lock_history"))
}

func TestWaitersDoNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	token := strings.TrimSpace(s.lock(t, "acquire", "a", "--ttl=1h").exits(0))
	waiter := s.lock(t, "acquire", "a", "--wait=1h").start()
	require.NoError(t, s.join(t, mqtttest.Hello{ID: "b"}).Send(
		mqtttest.Message("$keepwatch/locks/a/acquire", `{"ttl_ms":1000,"wait_ms":3600000}`, 0)))
	s.awaitMetric(t, "keepwatch_lock_waiters 2")

	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.Empty(t, s.stderr.String())
	assert.Equal(t, token+"|", query(t, db, "select token, end_reason from lock_history"))
	waiter.exits(1)
}
