//go:build linux || darwin

package storage_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// childDB is set in a test that runs as the child of itself.
const childDB = "KEEPWATCH_TEST_CHILD_DB"

func child(t *testing.T, a *audit) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childDB+"="+a.path)
	return cmd
}

func TestClaimDiesWithItsProcess(t *testing.T) {
	firstPassOnly(t)
	if path := os.Getenv(childDB); path != "" {
		a := openAudit(t, path)
		run := a.start(storage.RunOptions{Node: "doomed"})
		begin(run, time.Now())
		require.Eventually(t, func() bool { return run.Health().Queued == 0 }, time.Minute, time.Millisecond)

		// Opening and closing the files again must not drop this process's locks.
		again, err := sqlite.Open(path)
		require.NoError(t, err)
		_, err = again.StartRun(t.Context(), storage.RunOptions{})
		require.ErrorIs(t, err, storage.ErrClaimed)
		require.Len(t, collect(t, again.Sessions(t.Context(), storage.SessionQuery{OpenOnly: true})), 1)
		require.NoError(t, again.Close())

		fmt.Println("running")
		_, _ = io.Copy(io.Discard, os.Stdin) // until killed, or orphaned
		return
	}

	a := newFile(t)
	broker := child(t, a)
	_, err := broker.StdinPipe()
	require.NoError(t, err)
	stdout, err := broker.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, broker.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "running\n", line)

	_, err = a.StartRun(t.Context(), storage.RunOptions{})
	assert.ErrorContains(t, err, `in use by another broker (node "doomed"`)
	assert.Len(t, a.sessions(storage.SessionQuery{OpenOnly: true}), 1)

	require.NoError(t, broker.Process.Kill())
	require.Error(t, broker.Wait())
	assert.Empty(t, a.sessions(storage.SessionQuery{OpenOnly: true}))
	a.start(storage.RunOptions{})
	assert.Equal(t, "broker_crash", a.value(`SELECT end_reason FROM session_leases`))
}

func TestRecordsOutlastWritesThatTheSystemRefuses(t *testing.T) {
	firstPassOnly(t)
	if path := os.Getenv(childDB); path != "" { // the limit is the whole process's
		fakeclock.Test(t, func(t *testing.T) {
			run := openAudit(t, path).start(storage.RunOptions{})
			var limit syscall.Rlimit
			require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 256 << 10, Max: limit.Max}))
			for range 1000 {
				cut(run, begin(run, epoch))
			}
			pass(time.Second)
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
			assert.ErrorContains(t, run.Health().Err, "disk")
			assert.NoError(t, run.Stop(t.Context()))
		})
		return
	}

	a := newFile(t)
	out, err := child(t, a).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, "ok", a.value(`PRAGMA integrity_check`))
	assert.Equal(t, "1000", a.value(`SELECT count(*) FROM timeouts`))
}
