//go:build unix

package plugin

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// A pausable is a broker in a process of its own.
type pausable struct {
	t       *testing.T
	process *os.Process
	urls    []string
	store   *storage.Store
}

func newPausable(t *testing.T) *pausable {
	db := filepath.Join(t.TempDir(), "keepwatch.db")
	cmd := exec.Command(os.Args[0], kindOf(t).name)
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+db), os.Stderr
	_, err := cmd.StdinPipe() // the child exits when this closes
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })

	p := &pausable{t: t, process: cmd.Process}
	for lines := bufio.NewScanner(out); len(p.urls) < 3 && lines.Scan(); {
		p.urls = append(p.urls, lines.Text())
	}
	p.store, err = sqlite.OpenReadOnly(db)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.store.Close() })
	return p
}

func (p *pausable) connect(n int, h hello) *client {
	c, err := mqtttest.Connect(dial(p.t, p.urls[n%len(p.urls)]), h)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (p *pausable) pause(d time.Duration) {
	require.NoError(p.t, p.process.Signal(syscall.SIGSTOP))
	time.Sleep(d)
	require.NoError(p.t, p.process.Signal(syscall.SIGCONT))
}

func (p *pausable) timedOut() (ids []string) {
	for _, timeout := range rows(p.t, p.store.Timeouts(p.t.Context(), storage.TimeoutQuery{})) {
		ids = append(ids, timeout.ClientID)
	}
	return ids
}

func TestPausedBrokerDropsOnlyTheSilent(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		t.Parallel() // with the other kind alone
		p := newPausable(t)
		for i := range 200 {
			keepSending(t, p.connect(i, hello{ID: fmt.Sprint(i), Keepalive: 2}), time.Second, ping)
		}
		// A frozen machine receives nothing, and what was sent comes some time after.
		retransmitted := p.connect(0, hello{ID: "retransmitted", Keepalive: 2})
		silent := p.connect(0, hello{ID: "silent", Keepalive: 2, Version: 5})
		p.pause(7 * time.Second)
		time.Sleep(time.Second)
		keepSending(t, retransmitted, time.Second, ping)

		requireGoodbye(t, silent, 5, packets.ErrKeepAliveTimeout)
		eventually(t, "the timeout is written", func() bool { return p.timedOut() != nil })
		assert.Equal(t, []string{"silent"}, p.timedOut())
		assert.Len(t, rows(t, p.store.Sessions(t.Context(), storage.SessionQuery{OpenOnly: true})), 201)
		var longest time.Duration
		incidents, err := analysis.Of(p.store).Incidents(t.Context(), analysis.IncidentQuery{})
		require.NoError(t, err)
		for _, inc := range incidents {
			if inc.Kind == analysis.IncidentStall {
				longest = max(longest, inc.EndedAt.Sub(inc.At))
			}
		}
		assert.Greater(t, longest, 6900*time.Millisecond)
	})
}

func TestBrokerThatKeepsStallingStillFindsTheDead(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		p := newPausable(t)
		for i := range 3 {
			keepSending(t, p.connect(i, hello{ID: fmt.Sprint(i), Keepalive: 1}), 300*time.Millisecond, ping)
		}
		p.connect(0, hello{ID: "dead", Keepalive: 1})
		for range 5 {
			p.pause(2 * time.Second)
			time.Sleep(400 * time.Millisecond)
		}
		require.NoError(t, p.process.Signal(syscall.SIGSTOP))
		assert.Equal(t, []string{"dead"}, p.timedOut())
	})
}
