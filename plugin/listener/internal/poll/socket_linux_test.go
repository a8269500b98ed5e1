package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Go preempts with SIGURG. If that passed for data, a dead device would get another
// whole timeout.
func TestASignalIsNotAnArrival(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	f := &file{fd: fds[0]}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var done atomic.Bool
	var signals sync.WaitGroup
	thread := unix.Gettid()
	signals.Go(func() {
		defer done.Store(true)
		for range 50_000 {
			_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)
		}
	})
	defer signals.Wait()
	for !done.Load() {
		require.False(t, f.Arrived())
	}

	_, err = unix.Write(fds[1], []byte{0})
	require.NoError(t, err)
	require.True(t, f.Arrived())
}
