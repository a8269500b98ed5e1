//go:build unix

package main

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// said runs keepwatch in dir, and returns all that it printed, however it ended.
func said(t *testing.T, dir string, env []string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "keepwatch", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func TestNoCommandShowsThePassword(t *testing.T) {
	t.Parallel()
	const odd = "p@ss/w?rd#%: '" + pgtest.Password
	good, dir := postgresDB(t), t.TempDir()
	require.NoError(t, seed(good))
	u, err := url.Parse(good)
	require.NoError(t, err)
	name, role := "postgres://"+u.Host+u.Path, "odd_"+u.Path[1:]
	query(t, good, "CREATE ROLE "+role+" SUPERUSER LOGIN PASSWORD $$"+odd+"$$")
	u.Scheme, u.User = "PostgreSQL", url.UserPassword(role, odd)

	says := func(want string, env []string, args ...string) {
		t.Helper()
		out := said(t, dir, env, args...)
		assert.Contains(t, out, want, args)
		assert.NotContains(t, out, pgtest.Password, args)
	}
	for command, want := range map[string]string{
		"devices": name, "why gw-02": "on broker seed", "uptime": name, "incidents --until 2020-01-01": name,
		"sessions --open": name, "timeouts --kind wake": name, "prune --before 2020-01-01": "Deleted 0",
		"backup " + tempDB(t): name, "check": "OK", "serve --help": `(default "keepwatch.db")`, "__complete why --d": "--db",
	} {
		says(want, []string{"KEEPWATCH_DB=" + u.String()}, strings.Fields(command)...)
	}

	for _, c := range []struct{ db, want string }{
		{strings.Replace(good, pgtest.Password, pgtest.Password+"x", 1), "password authentication failed"},
		{"postgres://ann:" + pgtest.Password + "@/fleet?host=" + dir, "cannot connect"},
		{"postgres://ann:" + odd + "@" + u.Host + "/fleet", "write @ / ? # % as"},
		{strings.Replace(good, "postgres", "postgress", 1), "starts with postgres://"},
		{"host=127.0.0.1 password=" + pgtest.Password, "starts with postgres://"},
	} {
		says(c.want, nil, serveArgs(c.db)...)
		says(c.want, nil, "timeouts", "--db", c.db)
		says(c.want, nil, "copy", good, c.db)
	}

	for _, misplaced := range [][]string{
		{good}, {"serve", good}, {"sessions", "-db=" + good}, {"check", "--config", good}, {"backup", good}, {"demo", "--db", good},
		{"why", "password='" + pgtest.Password + `"'`, "--db", good},
	} {
		says("keepwatch: ", nil, misplaced...)
	}
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, files)
}

func TestABrokerWithoutItsDatabaseStaysInTheLoadBalancer(t *testing.T) {
	t.Parallel()
	db := postgresDB(t)
	site := newSite(t, "{node: edge-1, log: {level: debug}, listeners: [{address: 127.0.0.1:0}], db: '"+db+"'}")
	s := site.start()
	query(t, postgresDB(t), "DROP DATABASE "+query(t, db, "select current_database()")+" WITH (FORCE)")
	s.join(t, mqtttest.Hello{ID: "gw-07"})
	s.awaitMetric(t, "keepwatch_audit_failing 1")

	for path, want := range map[string]string{
		"/healthz": `"status":"degraded"`, "/metrics": "keepwatch_sessions 1", "/api/v1/status": `"node":"edge-1","shared":true`,
	} {
		status, body := get(t, http.DefaultClient, s.url()+path, "")
		assert.Equal(t, http.StatusOK, status, path)
		assert.Contains(t, body, want)
		assert.NotContains(t, body, pgtest.Password)
	}
	assert.NotContains(t, s.stderr.String(), pgtest.Password)
}

func TestFollowWaitsOutPostgres(t *testing.T) {
	t.Parallel()
	db := postgresDB(t)
	require.NoError(t, seed(db))
	var out transcript
	follow := exec.CommandContext(t.Context(), "keepwatch", "timeouts", "--follow", "--limit=2", "--db", db)
	follow.Stdout, follow.Stderr = &out, &out
	require.NoError(t, follow.Start())
	awaitText := func(text string) {
		out.awaitText(t, text)
	}
	awaitText("gw-56")
	query(t, db, "ALTER TABLE timeouts RENAME TO away")
	awaitText("Trying again")
	query(t, db, "UPDATE away SET id = 31, client_id = 'late' WHERE id = 1; ALTER TABLE away RENAME TO timeouts")
	awaitText("late")
	require.NoError(t, follow.Process.Signal(syscall.SIGINT))
	require.NoError(t, follow.Wait())
	assert.Equal(t, 1, strings.Count(out.String(), "gw-56"))
}

// token takes a lock, and tries again while a busy machine keeps the database slow.
func (s *server) token(t *testing.T, name string) (token int64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		g, err := api.Client{URL: s.url()}.Acquire(t.Context(), lock.Request{
			Name: name, Claimant: lock.Claimant{Owner: "ann"}, TTL: time.Hour, ID: name,
		})
		require.NoError(c, err)
		token = g.Token
	}, waitTimeout, 10*time.Millisecond)
	return token
}

func TestCopyCarriesHistoryAndTokensOn(t *testing.T) {
	t.Parallel()
	file, shared, back := tempDB(t), postgresDB(t), tempDB(t)
	export := func(db string) string { return output(t, "keepwatch", "sessions", "--format=csv", "--db", db) }
	require.NoError(t, seed(file))
	for range 2 {
		assert.Regexp(t, `^Copied 91 rows from .*audit.db to postgres://[\d.:]+/\w+\.$`, output(t, "keepwatch", "copy", file, shared))
	}

	s := startServer(t, file)
	s.join(t, mqtttest.Hello{ID: "more"})
	first := s.token(t, "first")
	assert.Contains(t, failure(t, "copy", file, back), "stop it first")
	assert.NoFileExists(t, back)
	require.NoError(t, s.stop(syscall.SIGTERM))
	output(t, "keepwatch", "copy", file, shared)
	assert.Equal(t, export(file), export(shared))

	s = startServer(t, shared)
	second := s.token(t, "second")
	assert.Greater(t, second, first)
	assert.Contains(t, output(t, "keepwatch", "copy", file, shared), "Nothing to copy")
	assert.Equal(t, "first\nsecond", query(t, shared, "select name from locks order by token"))

	foreign := tempDB(t)
	require.NoError(t, seed(foreign))
	assert.Contains(t, failure(t, "copy", foreign, shared), "copy to an empty database")
	assert.Contains(t, failure(t, "copy", file, foreign), "copy to an empty database")
	assert.Equal(t, "60", query(t, foreign, "select count(*) from session_leases"))

	output(t, "keepwatch", "backup", back, "--db", shared)
	assert.Greater(t, startServer(t, back).token(t, "third"), second)
}

func TestBackupOfPostgresIsAFileThatCopyRestores(t *testing.T) {
	t.Parallel()
	db, restored, file := postgresDB(t), postgresDB(t), tempDB(t)
	require.NoError(t, seed(db))
	files := func() []string {
		names, err := filepath.Glob(filepath.Join(filepath.Dir(file), "*"))
		require.NoError(t, err)
		return names
	}

	output(t, "keepwatch", "backup", file, "--db", db)
	assert.Contains(t, failure(t, "backup", file, "--db", db), "already exists")
	assert.Equal(t, []string{file}, files())
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())

	output(t, "keepwatch", "copy", file, restored)
	for _, table := range []string{"session_leases", "timeouts", "broker_runs"} {
		all := "select * from " + table + " order by id"
		assert.Equal(t, query(t, db, all), query(t, restored, all))
	}

	require.NoError(t, os.Remove(file))
	before := files()
	query(t, db, "drop table stalls")
	assert.Contains(t, failure(t, "backup", file, "--db", db), "stalls")
	assert.Equal(t, before, files())
}
