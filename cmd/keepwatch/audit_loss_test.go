//go:build unix

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
)

func TestADeletedAuditIsPutBackAsTheManualSays(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	s.connect(t, simdevice.Options{ID: "before"})
	first := s.token(t, "door")
	files, err := filepath.Glob(db + "*")
	require.NoError(t, err)
	for _, file := range files {
		require.NoError(t, os.Remove(file))
	}
	assert.Contains(t, s.lock(t, "acquire", "gate").exits(1), "was deleted")

	s.connect(t, simdevice.Options{ID: "after"})
	named := regexp.MustCompile(`goes on in (\S+),`)
	s.stderr.await(t, named.MatchString)
	status, body := get(t, http.DefaultClient, s.healthURL, "")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, body, "degraded")
	rescued := named.FindStringSubmatch(s.stderr.String())[1]
	awaitQuery(t, rescued, "select count(*) from session_leases", "2")
	require.Error(t, s.stop(syscall.SIGKILL))

	output(t, "keepwatch", "copy", rescued, db)
	assert.Greater(t, startServer(t, db).token(t, "gate"), first)
	assert.Equal(t, "before\nafter", query(t, db, "select client_id from session_leases order by id"))
	assert.Equal(t, "door\ngate", query(t, db, "select name from lock_history order by token"))
}

func TestTokensRiseAfterARestoreOrALoss(t *testing.T) {
	t.Parallel()
	for engine, newDB := range map[string]func(testing.TB) string{"SQLite": tempDB, "PostgreSQL": postgresDB} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			var last int64
			grant := func(s *server, name string) {
				token := s.token(t, name)
				assert.Greater(t, token, last)
				assert.Less(t, token, int64(1<<53))
				last = token
			}
			db, backup := newDB(t), tempDB(t)
			s := startServer(t, db)
			grant(s, "kept")
			output(t, "keepwatch", "backup", backup, "--db", db)
			grant(s, "forgotten")
			require.NoError(t, s.stop(syscall.SIGTERM))

			restored := newDB(t)
			output(t, "keepwatch", "copy", backup, restored)
			grant(startServer(t, restored), "forgotten")
			grant(startServer(t, newDB(t)), "forgotten")
		})
	}
}
