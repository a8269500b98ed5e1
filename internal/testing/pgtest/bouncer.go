package pgtest

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// ThroughBouncer starts PgBouncer in session mode, with its other settings at their
// defaults, and returns the URL that leads through it to the database at direct.
func ThroughBouncer(t testing.TB, direct string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testtool.Need(t, "pgbouncer", "pgbouncer"), "pgbouncer.ini")
	u, err := url.Parse(direct)
	require.NoError(t, err)
	addr := freeAddress(t)
	host, port, _ := net.SplitHostPort(addr)

	cmd.Dir, err = os.MkdirTemp("", "pgtest") //nolint:usetesting // another user must reach it
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(cmd.Dir) })
	for name, text := range map[string]string{
		"users": fmt.Sprintf("%q %q\n", u.User.Username(), Password),
		"pgbouncer.ini": fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
pool_mode = session
auth_file = users
`, u.Hostname(), u.Port(), host, port),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o644))
	}
	require.NoError(t, confine(cmd, cmd.Dir))
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed with the context

	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, patience, 20*time.Millisecond, "PgBouncer does not answer")
	u.Host = addr
	return u.String()
}
