package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

func TestEveryOptionConnectsOrIsRefusedBeforehand(t *testing.T) {
	url := pgtest.URL(t) + "&connect_timeout=60&"
	for _, option := range []string{
		"application_name=hub", "search_path=public", "options=-c%20work_mem%3D8MB", "client_encoding=auto", "timezone=Mars",
		"user=keepwatch", "password=" + pgtest.Password, "passfile=/nonexistent", "dbname=postgres", "target_session_attrs=read-write",
		"sslsni=0", "sslnegotiation=postgres", "channel_binding=prefer", "require_auth=md5",
	} {
		store, err := postgres.Open(t.Context(), url+option)
		require.NoError(t, err, option)
		require.NoError(t, store.Close())
	}
	for _, option := range []string{
		"keepalives", "keepalives_idle", "hostaddr", "tcp_user_timeout", "gssencmode", "sslcrl", "load_balance_hosts",
		"fallback_application_name", "replication", "pool_max_conns", "sslmod",
	} {
		_, err := postgres.Name(url + option + "=1")
		assert.ErrorContains(t, err, `"`+option+`", that keepwatch does not take`)
	}

	_, err := postgres.Name(url + "password=half&secret=1")
	require.ErrorContains(t, err, "does not take")
	assert.NotContains(t, err.Error(), "secret")
}

func TestASchemaCanBeChosenThroughPgBouncer(t *testing.T) {
	direct := pgtest.URL(t)
	exec(t, direct, `CREATE SCHEMA north; CREATE SCHEMA "South"`)
	pooled := pgtest.ThroughBouncer(t, direct) + "&connect_timeout=60"

	// Each store gets the server's connections from the one before.
	for _, option := range []string{"&search_path=north", "", "&search_path=%22South%22,public"} {
		store, err := postgres.Open(t.Context(), pooled+option)
		require.NoError(t, err)
		run, err := store.StartRun(t.Context(), storage.RunOptions{})
		require.NoError(t, err)
		run.Began(storage.Session{ID: run.NextSessionID(), ClientID: "gw-07"})
		require.NoError(t, run.Stop(t.Context()))
		require.NoError(t, store.Close())
	}
	for _, schema := range []string{"north", "public", `"South"`} {
		assert.Equal(t, 1, number(t, direct, "SELECT count(*) FROM "+schema+".session_leases"), schema)
	}
}
