package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func TestAnIncidentIsShownAndClosed(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	at := "--http=" + strings.TrimPrefix(s.url(), "http://")
	var clients []*mqtttest.Client
	for _, id := range []string{"gw-1", "gw-2", "gw-3"} {
		clients = append(clients, s.join(t, mqtttest.Hello{ID: id}))
	}
	for _, c := range clients {
		require.NoError(t, c.Close())
	}
	awaitQuery(t, db, "select count(*) from devices where state = 'offline'", "3")

	var open []struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(output(t, "keepwatch", "incidents", "--open", "--format=json", "--db", db)), &open))
	require.Len(t, open, 1)
	id := open[0].ID
	assert.Regexp(t, `(?s)gw-3 +missing .* It is open\.`, output(t, "keepwatch", "incidents", "show", id, "--db", db))
	assert.Contains(t, output(t, "keepwatch", "incidents", "close", id, at), "Closed incident "+id)
	assert.Contains(t, failure(t, "incidents", "close", id, at), "already ended")
	assert.Contains(t, output(t, "keepwatch", "incidents", "--db", db), "closed by anonymous")
	awaitQuery(t, db, "select count(*) from actions", "1")

	for _, args := range [][]string{{"devices"}, {"sessions"}, {"timeouts"}, {"timeouts", "--follow"}, {"incidents"}} {
		assert.Contains(t, failure(t, append(args, "--group", "site-a", "--db", db)...), "site-a is not a known group")
	}
}

func TestABrokerStartsOnABackup(t *testing.T) {
	t.Parallel()
	db, backup := tempDB(t), filepath.Join(t.TempDir(), "backup.db")
	startServer(t, db).join(t, mqtttest.Hello{ID: "gw-07"})
	awaitQuery(t, db, "select state from devices", "online")
	output(t, "keepwatch", "backup", backup, "--db", db)

	startServer(t, backup)
	for _, args := range [][]string{{"incidents"}, {"sessions"}, {"devices"}, {"why", "gw-07"}} {
		out := output(t, "keepwatch", append(args, "--db", backup)...)
		assert.Contains(t, out, "restore", args)
		assert.NotContains(t, out, "crash", args)
	}
}
