package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
)

func TestCrashIsToldOnceAndRepeatsNoAlert(t *testing.T) {
	t.Parallel()
	db, config := tempDB(t), filepath.Join(t.TempDir(), "k.yaml")
	require.NoError(t, os.WriteFile(config, []byte("alerts: [{name: on-call, for: 0s}]\n"), 0o600))
	const told = `select group_concat(what, ', ') from (
		select trim(kind || ' ' || coalesce(client_id, '')) || iif(resolved_at is null, '', ' resolved') as what from alerts order by id)`
	leave := func(s *server, id string) { require.NoError(t, s.connect(t, simdevice.Options{ID: id}).Disconnect()) }

	s := startServer(t, db, "--config", config)
	leave(s, "a")
	awaitQuery(t, db, told, "offline a")
	require.Error(t, s.stop(syscall.SIGKILL))

	s = startServer(t, db, "--config", config)
	awaitQuery(t, db, told, "offline a, broker resolved")
	require.NoError(t, s.stop(syscall.SIGTERM))

	s = startServer(t, db, "--config", config)
	s.connect(t, simdevice.Options{ID: "a"})
	leave(s, "b")
	awaitQuery(t, db, told, "offline a resolved, broker resolved, offline b")
}
