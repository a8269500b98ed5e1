// Package pgtest runs PostgreSQL for tests, in a temporary folder and on loopback.
package pgtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// Password is that of the one user. A test can look for it where it must not be.
const Password = "pg-s3cret-w0rd"

// patience is generous, since initdb flushes a lot and other tests run beside it.
const patience = 2 * time.Minute

// A Server is one PostgreSQL.
type Server struct {
	bin, dir, addr string
	settings       []string
	process        *exec.Cmd // nil while it is stopped
	exited         chan struct{}
}

// Start starts a server for t alone, with settings such as "fsync=off".
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := create(t, settings)
	t.Cleanup(s.remove)
	s.Resume(t)
	return s
}

var shared struct {
	sync.Mutex
	*Server
}

// URL returns that of a new, empty database on a server that the tests of a
// package share. Their TestMain must call [Main] or [Close].
func URL(t testing.TB) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.Server == nil {
		shared.Server = create(t, []string{"fsync=off", "max_connections=300"})
		shared.Resume(t)
	}
	return shared.NewDatabase(t)
}

// Close ends the shared server, if there is one.
func Close() {
	if shared.Server != nil {
		shared.remove()
	}
}

// Main is a whole TestMain: it runs the tests, calls Close, and fails if any
// goroutine is left. Only pgx may still be closing a connection whose link was cut.
func Main(m goleak.TestingM) {
	goleak.VerifyTestMain(closing{m}, goleak.IgnoreAnyFunction("github.com/jackc/pgx/v5/pgconn.(*PgConn).asyncClose.func1"))
}

type closing struct{ goleak.TestingM }

func (m closing) Run() int {
	defer Close()
	return m.TestingM.Run()
}

func create(t testing.TB, settings []string) *Server {
	t.Helper()
	initdb := "initdb"
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb = debian[len(debian)-1]
	}
	s := &Server{bin: filepath.Dir(testtool.Need(t, initdb, "postgresql")), settings: settings}

	var err error
	s.dir, err = os.MkdirTemp("", "pgtest") //nolint:usetesting // another user must reach it, and it may outlive t
	require.NoError(t, err)
	passwords := filepath.Join(s.dir, "password")
	require.NoError(t, os.WriteFile(passwords, []byte(Password), 0o644))
	out, err := s.command(t, "initdb", "--no-sync", "--encoding=UTF8", "--locale=C",
		"--username=keepwatch", "--auth=md5", "--pwfile="+passwords).CombinedOutput()
	require.NoError(t, err, "%s", out)

	s.addr = freeAddress(t)
	return s
}

// freeAddress has a port below the range that the system hands out, which therefore
// stays free across a restart.
func freeAddress(t testing.TB) string {
	for {
		if l, err := net.Listen("tcp", fmt.Sprint(loopback(), ":", 20000+rand.IntN(10000))); err == nil {
			require.NoError(t, l.Close())
			return l.Addr().String()
		}
	}
}

func (s *Server) command(t testing.TB, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append(args, "-D", filepath.Join(s.dir, "data"))...)
	cmd.Dir = s.dir
	require.NoError(t, confine(cmd, s.dir))
	return cmd
}

// Resume starts the server again after Stop or Crash, and waits until it answers.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	host, port, _ := net.SplitHostPort(s.addr)
	args := []string{"-h", host, "-p", port, "-k", ""}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close()
	process, exited := s.command(t, "postgres", args...), make(chan struct{})
	process.Stderr = log
	require.NoError(t, process.Start())
	s.process, s.exited = process, exited
	go func() { _ = process.Wait(); close(exited) }()

	for deadline := time.Now().Add(patience); s.exec("SELECT") != nil; {
		select {
		case <-exited:
			t.Fatalf("PostgreSQL did not start:\n%s", s.logged())
		case <-time.After(20 * time.Millisecond):
			require.True(t, time.Now().Before(deadline), "PostgreSQL does not answer:\n%s", s.logged())
		}
	}
}

// Stop shuts the server down in good order, without waiting for its clients.
func (s *Server) Stop() { s.signal(os.Interrupt) }

// Crash ends the server at once, so that it has to recover.
func (s *Server) Crash() { s.signal(quit) }

func (s *Server) signal(sig os.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(sig)
		<-s.exited
		s.process = nil
	}
}

func (s *Server) remove() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

// logged returns what the server has logged.
func (s *Server) logged() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

// NewDatabase creates an empty database, and returns its URL.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test_", rand.Uint32())
	require.NoError(t, s.exec("CREATE DATABASE "+name))
	return s.url(name)
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://keepwatch:%s@%s/%s?sslmode=disable", Password, s.addr, database)
}

func (s *Server) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
