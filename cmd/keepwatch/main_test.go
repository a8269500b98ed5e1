package main

import (
	"bufio"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// waitTimeout bounds every wait. It is only ever used up by a failing test.
const waitTimeout = time.Minute

const anyPort = "127.0.0.1:0"

// TestMain puts this binary on PATH as keepwatch, so that the processes the
// tests start run the real main, under the race detector if the tests are.
func TestMain(m *testing.M) {
	os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	for _, entry := range os.Environ() { // or the tests would use a real broker's files
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "KEEPWATCH_") && !isChild() {
			os.Unsetenv(name)
		}
	}
	// Most tests only wait for other processes, so one per core is too few.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	testscript.Main(suite{m}, map[string]func(){"keepwatch": main})
}

// suite cleans up after the tests, since testscript.Main does not return.
type suite struct{ *testing.M }

func (s suite) Run() int {
	defer pgtest.Close()
	return s.M.Run()
}

func isChild() bool { return filepath.Base(os.Args[0]) == "keepwatch" }

func tempDB(t testing.TB) string { return filepath.Join(t.TempDir(), "audit.db") }

// postgresDB is patient, since a busy machine can take seconds over a connection.
func postgresDB(t testing.TB) string { return pgtest.URL(t) + "&connect_timeout=60" }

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
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "keepwatch", args...).CombinedOutput()
	require.EqualError(t, err, "exit status 1", "%s", out)
	require.Regexp(t, `^keepwatch: .+\n$`, string(out))
	return string(out)
}

// query asks the sqlite3 shell or psql, as an auditor would.
func query(t testing.TB, db, sql string) string {
	t.Helper()
	if config.Database(db).Shared() {
		return output(t, testtool.Need(t, "psql", "postgresql"), "-XAtq", "-c", sql, db)
	}
	return output(t, testtool.Need(t, "sqlite3", "sqlite3"), "-init", os.DevNull, "-cmd", ".timeout 30000", db, sql)
}

func awaitQuery(t *testing.T, db, sql, want string) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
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
	stderr    transcript
	mqttAddr  string   // of the first listener
	urls      []string // of every listener, as printed
	healthURL string
}

// A transcript can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	grew chan struct{} // closed by the next Write; nil while nobody waits
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.grew != nil {
		close(t.grew)
		t.grew = nil
	}
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// await returns once the text so far satisfies done.
func (t *transcript) await(tb testing.TB, done func(text string) bool) {
	tb.Helper()
	timeout := time.After(waitTimeout)
	for {
		t.mu.Lock()
		if t.grew == nil {
			t.grew = make(chan struct{})
		}
		text, grew := t.text.String(), t.grew
		t.mu.Unlock()
		if done(text) {
			return
		}
		select {
		case <-grew:
		case <-timeout:
			tb.Fatalf("the awaited output did not come:\n%s", text)
		}
	}
}

func (t *transcript) awaitText(tb testing.TB, want string) {
	tb.Helper()
	t.await(tb, func(text string) bool { return strings.Contains(text, want) })
}

func serveArgs(db string, flags ...string) []string {
	return append([]string{"serve", "--mqtt=127.0.0.1:0", "--http=127.0.0.1:0", "--db", db}, flags...)
}

func startServer(t *testing.T, db string, flags ...string) *server {
	t.Helper()
	return start(t, serveArgs(db, flags...)...)
}

func start(t *testing.T, args ...string) *server {
	t.Helper()
	s := &server{cmd: exec.CommandContext(t.Context(), "keepwatch", args...)}
	s.cmd.Stderr, s.cmd.Dir = &s.stderr, t.TempDir() // for the MQTT state of a broker on PostgreSQL
	stdout, err := s.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.cmd.Start())
	t.Cleanup(func() { _ = s.cmd.Wait() }) // killed with the context, if stop was not called

	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		switch fields := strings.Fields(lines.Text()); fields[0] {
		case "MQTT":
			s.urls = append(s.urls, fields[1])
		case "Health":
			s.mqttAddr, s.healthURL = s.urls[0], fields[1]
			return s
		}
	}
	t.Fatalf("serve did not start: %v: %s", s.cmd.Wait(), &s.stderr)
	return nil
}

// stop sends sig and returns how the process ended.
func (s *server) stop(sig os.Signal) error {
	if err := s.cmd.Process.Signal(sig); err != nil {
		return err
	}
	hung := time.AfterFunc(waitTimeout, func() { _ = s.cmd.Process.Kill() })
	defer hung.Stop()
	return s.cmd.Wait()
}

func (s *server) connect(t *testing.T, opts simdevice.Options) *simdevice.Device {
	t.Helper()
	d, err := simdevice.Connect(t.Context(), s.mqttAddr, opts)
	require.NoError(t, err)
	return d
}
