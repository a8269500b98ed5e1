package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/internal/testtool"
)

// patience bounds every wait. It is only ever used up by a failing test.
const patience = time.Minute

// TestMain puts this binary on PATH as keepwatch, so that the processes the
// tests start run the real main, under the race detector if the tests are.
func TestMain(m *testing.M) {
	os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	testscript.Main(m, map[string]func(){"keepwatch": main})
}

func tempDB(t testing.TB) string { return filepath.Join(t.TempDir(), "audit.db") }

// output runs a program that must succeed, and returns its trimmed stdout.
func output(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s: %s", cmd, &stderr)
	return strings.TrimSpace(string(out))
}

// failure runs a keepwatch command that must fail, and returns its one line.
func failure(t *testing.T, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, "keepwatch", args...).CombinedOutput()
	require.EqualError(t, err, "exit status 1", "%s", out)
	require.Regexp(t, `^keepwatch: .+\n$`, string(out))
	return string(out)
}

// query asks the sqlite3 shell, as an auditor would.
func query(t testing.TB, db, sql string) string {
	t.Helper()
	return output(t, testtool.Need(t, "sqlite3", "sqlite3"), "-init", os.DevNull, "-cmd", ".timeout 30000", db, sql)
}

func awaitQuery(t *testing.T, db, sql, want string) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for poll := time.Tick(20 * time.Millisecond); ; <-poll {
		got := query(t, db, sql)
		if got == want || time.Now().After(deadline) {
			require.Equal(t, want, got, sql)
			return
		}
	}
}

// A server is a running keepwatch serve.
type server struct {
	cmd       *exec.Cmd
	stderr    strings.Builder // read it after stop
	mqttAddr  string
	healthURL string
}

func serveArgs(db string, flags ...string) []string {
	return append([]string{"serve", "--mqtt=127.0.0.1:0", "--http=127.0.0.1:0", "--db", db}, flags...)
}

func startServer(t *testing.T, db string, flags ...string) *server {
	t.Helper()
	s := &server{cmd: exec.CommandContext(t.Context(), "keepwatch", serveArgs(db, flags...)...)}
	s.cmd.Stderr = &s.stderr
	stdout, err := s.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.cmd.Start())
	t.Cleanup(func() { _ = s.cmd.Wait() }) // killed with the context, if stop was not called

	lines := bufio.NewScanner(stdout)
	for _, addr := range []*string{&s.mqttAddr, &s.healthURL} {
		if !lines.Scan() {
			t.Fatalf("serve did not start: %v: %s", s.cmd.Wait(), &s.stderr)
		}
		*addr = strings.Fields(lines.Text())[1]
	}
	return s
}

// stop sends sig and returns how the process ended.
func (s *server) stop(sig os.Signal) error {
	if err := s.cmd.Process.Signal(sig); err != nil {
		return err
	}
	hung := time.AfterFunc(patience, func() { _ = s.cmd.Process.Kill() })
	defer hung.Stop()
	return s.cmd.Wait()
}

func (s *server) connect(t *testing.T, opts simdevice.Options) *simdevice.Device {
	t.Helper()
	d, err := simdevice.Connect(t.Context(), s.mqttAddr, opts)
	require.NoError(t, err)
	return d
}
