package postgres_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

const nextMigration = `
	CREATE TABLE later (id bigint);
	ALTER TABLE session_leases ADD COLUMN later text; -- and no line break`

func number(t *testing.T, url, query string) (n int) {
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&n))
	return n
}

func TestBrokersAreUpgradedOneByOne(t *testing.T) {
	url := pgtest.URL(t) + "&connect_timeout=60"
	version := func() int { return number(t, url, "SELECT version FROM keepwatch_schema") }
	old, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	defer old.Close()
	run, err := old.StartRun(t.Context(), storage.RunOptions{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, run.Stop(context.Background())) }()
	before := version()

	undo := postgres.AddMigration(t, nextMigration+"\nSELECT nonsense")
	assert.Contains(t, openError(t, url), "migrate to schema version")
	undo()

	undo = postgres.AddMigration(t, nextMigration)
	guest, err := postgres.OpenExisting(t.Context(), url)
	require.NoError(t, err)
	defer guest.Close()
	status, err := guest.Broker(t.Context())
	require.NoError(t, err)
	assert.Equal(t, run.Node(), status.Node)
	assert.Equal(t, before, version(), "neither a failure nor a query migrates")

	var starts sync.WaitGroup
	for range 3 {
		starts.Go(func() {
			store, err := postgres.Open(t.Context(), url)
			if assert.NoError(t, err) {
				assert.NoError(t, store.Close())
			}
		})
	}
	starts.Wait()
	assert.Equal(t, before+1, version())

	run.Began(storage.Session{ID: run.NextSessionID(), ClientID: "gw-07"})
	require.NoError(t, run.Stop(t.Context()))
	assert.Equal(t, 1, number(t, url, "SELECT count(*) FROM session_leases WHERE later IS NULL"), "the old broker went on")
	undo()
	assert.Contains(t, openError(t, url), "written by a newer keepwatch")
}
