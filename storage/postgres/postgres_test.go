package postgres_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func exec(t *testing.T, url, script string) {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), script)
	require.NoError(t, err)
}

func openError(t *testing.T, url string) string {
	_, err := postgres.Open(t.Context(), url)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "\n")
	return err.Error()
}

func TestNameHasNoCredentials(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://ann:secret@db.example:6432/fleet?sslmode=disable": "postgres://db.example:6432/fleet",
		"PostgreSQL://ann:se%40cret@[::1]:5432/fleet":                 "postgres://[::1]:5432/fleet",
		"postgres://db.example:1/fleet?password=secret&search_path=k": "postgres://db.example:1/fleet (schema k)",
		"postgres:///fleet?host=/run/postgresql&password=secret":      "postgres:///fleet?host=/run/postgresql",
	} {
		name, err := postgres.Name(url)
		require.NoError(t, err)
		assert.Equal(t, want, name)
	}
	for _, url := range []string{
		"postgres://ann:1/secret@db/fleet", "postgres://ann:x@secret@db/fleet", "postgres://ann:?secret@db", "postgres://ann:#secret@db",
		"postgres://ann:secret%zz@db/fleet", "postgres://ann:secret@db:port/fleet", "postgres://db/fleet?password=secret&sslmode=maybe",
		"postgres://db/fleet&password=secret", "postgres://db&password=secret", "postgres://db/fleet?search_path=k?password=secret",
		"postgres://ann%3Asecret@db/fleet", "mysql://ann:secret@db/fleet", "host=db password=secret",
	} {
		_, err := postgres.Name(url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestAFailureToConnectSaysWhyWithoutThePassword(t *testing.T) {
	url := pgtest.URL(t)
	for cause, url := range map[string]string{
		"password authentication failed": strings.Replace(url, pgtest.Password, pgtest.Password+"x", 1),
		"does not exist":                 strings.Replace(url, "/test_", "/no_", 1),
		"refused TLS":                    strings.Replace(url, "disable", "require", 1),
	} {
		said := openError(t, url)
		assert.Contains(t, said, cause)
		assert.NotContains(t, said, pgtest.Password)
	}
}

func TestOnlyABrokerCreatesTables(t *testing.T) {
	url := pgtest.URL(t)
	_, err := postgres.OpenExisting(t.Context(), url)
	require.ErrorContains(t, err, "start a broker on it first")

	store, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	require.NoError(t, store.Close())

	exec(t, url, `DROP ROLE IF EXISTS auditor; CREATE ROLE auditor LOGIN PASSWORD 'reads' IN ROLE pg_read_all_data`)
	store, err = postgres.OpenExisting(t.Context(), strings.Replace(url, "keepwatch:"+pgtest.Password, "auditor:reads", 1))
	require.NoError(t, err)
	defer store.Close()
	_, err = store.Devices(t.Context(), storage.DeviceQuery{})
	assert.NoError(t, err)

	exec(t, url, `UPDATE keepwatch_schema SET version = 99`)
	assert.Contains(t, openError(t, url), "written by a newer keepwatch")
}

func TestSomeoneElsesTablesAreLeftAlone(t *testing.T) {
	url := pgtest.URL(t)
	exec(t, url, `CREATE TABLE devices (serial text); CREATE SCHEMA kw`)
	assert.Contains(t, openError(t, url), `relation "devices" already exists, and is not keepwatch's`)
	exec(t, url, `CREATE TABLE broker_runs ()`) // nothing was left behind

	store, err := postgres.Open(t.Context(), url+"&search_path=kw")
	require.NoError(t, err)
	defer store.Close()
	run, err := store.StartRun(t.Context(), storage.RunOptions{})
	require.NoError(t, err)
	assert.NoError(t, run.Stop(t.Context()))
}

func TestAnEncodingThatCannotHoldEveryIDIsRefused(t *testing.T) {
	url := pgtest.URL(t)
	name := url[strings.LastIndex(url, "/")+1 : strings.Index(url, "?")]
	exec(t, url, `CREATE DATABASE old_`+name+` ENCODING LATIN1 TEMPLATE template0`)
	assert.Contains(t, openError(t, strings.Replace(url, name, "old_"+name, 1)), "ENCODING UTF8")
}
