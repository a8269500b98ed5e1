package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// octoberSQL is October 2020, which had 745 hours in Berlin. One device of north fails
// on the last day, another client is forgotten, and the group of a third is a formula.
const octoberSQL = `
	UPDATE broker_runs SET started_at = '2020-09-01 00:00:00.000';
	INSERT INTO session_leases (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
		group_name, connected_at, last_seen_at, ended_at, end_reason) VALUES
	(1, 1, 'old', '', '', 'tcp', '5', 60, NULL, '2020-09-01 00:00:00.000', '2020-10-02 00:00:00.000', '2020-10-02 00:00:00.000', 'disconnect'),
	(2, 1, 'a', '', '', 'tcp', '5', 4800, 'north', '2020-09-01 00:00:00.000', '2020-10-31 13:00:00.000', '2020-10-31 15:00:00.000', 'timeout'),
	(3, 1, 'b', '', '', 'tcp', '5', 60, '=south', '2020-09-01 00:00:00.000', '2020-12-01 00:00:00.000', '2020-12-01 00:00:00.000', 'disconnect');
	INSERT INTO device_states (client_id, group_name, state, reason, since_at, seq, flapping, session_id, node, username,
		remote_addr, last_seen_at, excused_ms, dry_ms, run_id, batch)
	SELECT client_id, group_name, 'offline', end_reason, ended_at, 1, FALSE, id, 'n', '', '', last_seen_at, 0, 0, 1, 1
	FROM session_leases WHERE id > 1`

func TestAMonthsReportByGroup(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	require.NoError(t, startServer(t, db).stop(syscall.SIGTERM))
	query(t, db, octoberSQL)
	report := func(format string) string {
		return output(t, "keepwatch", "uptime", "--by=group", "--month=2020-10", "--tz=Europe/Berlin", "--format="+format, "--db", db)
	}

	table := report("table")
	t.Log("\n" + table)
	assert.Regexp(t, `north +1 +98\.65% +98\.92% +1 +10h0m0s +10h0m0s +2h0m0s +0s\n\(no group\) +1 +100\.00%.*\nTotal +3 +99\.34%`, table)
	assert.Contains(t, table, "From 2020-10-01 00:00:00 to 2020-11-01 00:00:00 Europe/Berlin")
	csv := report("csv")
	assert.Contains(t, csv, "\ngroup,'=south,1,1,1,0,0,2682000000,0,0,0,0,2020-09-30 22:00:00.000,2020-10-31 23:00:00.000,Europe/Berlin,,0\n")
	assert.Contains(t, csv, "\ntotal,,3,")

	url := startServer(t, db).url() + "/api/v1/group-uptime?month=2020-10&tz=Europe/Berlin"
	_, body := get(t, http.DefaultClient, url+"&format=csv", "")
	assert.Equal(t, csv, strings.TrimSpace(body))
	var page struct {
		Items []json.RawMessage
		Total json.RawMessage
	}
	_, body = get(t, http.DefaultClient, url, "")
	require.NoError(t, json.Unmarshal([]byte(body), &page))
	rows, err := json.Marshal(append(page.Items, page.Total))
	require.NoError(t, err)
	assert.JSONEq(t, string(rows), report("json"))

	assert.Contains(t, output(t, "keepwatch", "prune", "--before=2020-10-10", "--dry-run", "--db", db), "Would delete 1 session,")
	assert.Equal(t, table, report("table"))
	assert.Contains(t, output(t, "keepwatch", "prune", "--before=2020-10-10", "--db", db), "Deleted 1 session,")
	assert.Contains(t, report("table"), "History before 2020-10-10 00:00:00 UTC has been pruned")
	assert.Contains(t, report("csv"), "Europe/Berlin,2020-10-10 00:00:00.000")
	assert.Contains(t, report("json"), `"pruned_before":"2020-10-10T00:00:00.000Z"`)

	for args, want := range map[string]string{
		"uptime --by=group --group=nort":      "did you mean north",
		"uptime --by=group a":                 "not both",
		"uptime --by=group --limit=1":         "takes no --limit",
		"uptime --month=10/2020":              "such as 2027-01",
		"uptime --month=2999-01":              "has not begun",
		"uptime --month=last --since=1d":      "month",
		"uptime --month=last --tz=Berlin":     "such as Europe/Berlin",
		"uptime --tz=Europe/Berlin":           "--tz is the zone of --month",
		"prune --older-than=6m":               "write 6mo",
		"prune --before=6m":                   "write 6mo",
		"prune --dry-run --before=2999-01-01": "in the future",
	} {
		assert.Contains(t, failure(t, append(strings.Fields(args), "--db", db)...), want, args)
	}
}

// Version 1 did not record when devices were forgotten or regrouped.
func TestUptimeOfTheFirstReleaseOutlastsTheUpgrade(t *testing.T) {
	t.Parallel()
	for engine, load := range map[string]func(*testing.T) string{"sqlite": sqliteV1, "postgres": postgresV1} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			db := load(t)
			query(t, db, `DELETE FROM device_states WHERE client_id = 'mute'`)
			query(t, db, `UPDATE device_states SET group_name = 'later' WHERE client_id = 'stay'`)
			until := query(t, db, `SELECT substr(CAST(max(alive_at) AS text), 1, 19) FROM broker_runs`)
			report := func() string {
				return output(t, "keepwatch", "uptime", "--since=2027-01-01", "--until="+until, "--format=csv", "--db", db)
			}
			before := report()
			assert.Contains(t, before, "\nmute,")
			assert.NotContains(t, before, "later")

			require.NoError(t, startServer(t, db, "--node=hub").stop(syscall.SIGTERM))
			assert.Equal(t, before, report())
			assert.Equal(t, "gone\nmute\nstay", query(t, db, `SELECT client_id FROM membership_changes WHERE seq = 0 ORDER BY client_id`))
		})
	}
}

func TestPruningTheFirstReleaseLeavesEachDeviceItsLastSession(t *testing.T) {
	t.Parallel()
	for engine, load := range map[string]func(*testing.T) string{"sqlite": sqliteV1, "postgres": postgresV1} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			db := load(t)
			want := query(t, db, `SELECT session_id FROM device_states ORDER BY session_id`)
			output(t, "keepwatch", "prune", "--older-than=0", "--db", db)
			assert.Equal(t, want, query(t, db, `SELECT id FROM session_leases ORDER BY id`))
		})
	}
}
