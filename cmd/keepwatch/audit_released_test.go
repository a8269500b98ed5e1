//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// auditV1 has audits that the first release wrote, and its answers from them.
const auditV1 = "testdata/audit-v1"

func sqliteV1(t *testing.T) string {
	data, err := os.ReadFile(filepath.Join(auditV1, "audit.sqlite"))
	require.NoError(t, err)
	db := tempDB(t)
	require.NoError(t, os.WriteFile(db, data, 0o600))
	return db
}

func postgresV1(t *testing.T) string {
	db := postgresDB(t)
	output(t, testtool.Need(t, "psql", "postgresql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", filepath.Join(auditV1, "audit.sql"), db)
	return db
}

// assertAnswersV1 compares db's answers with the recorded ones, which may have fewer fields.
func assertAnswersV1(t *testing.T, engine, db string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		recorded, err := os.ReadFile(filepath.Join(auditV1, engine+"-"+command+".json"))
		require.NoError(t, err)
		var want, got []map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(recorded, &want))
		require.NoError(t, json.Unmarshal([]byte(output(t, "keepwatch", command, "--format=json", "--db", db)), &got))
		require.Len(t, got, len(want), command)
		for i := range want {
			assert.Subset(t, got[i], want[i], command)
		}
	}
}

func TestAuditsOfTheFirstReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	for engine, test := range map[string]struct {
		load    func(*testing.T) string
		version string
	}{
		"sqlite":   {sqliteV1, "pragma user_version"},
		"postgres": {postgresV1, "select version from keepwatch_schema"},
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			db, backup, restored := test.load(t), tempDB(t), tempDB(t)
			output(t, "keepwatch", "backup", backup, "--db", db)
			output(t, "keepwatch", "copy", backup, restored)
			output(t, "keepwatch", "prune", "--before=2027-01-01", "--db", db)
			assertAnswersV1(t, engine, db, "sessions", "timeouts", "devices")
			assertAnswersV1(t, engine, restored, "sessions", "timeouts")
			assert.Regexp(t, `(?s)crash.*stall|stall.*crash`, output(t, "keepwatch", "incidents", "--since=2027-01-01", "--db", db))
			assert.Contains(t, output(t, "keepwatch", "uptime", "--since=2027-01-01", "--db", db), "stay")
			assert.Contains(t, output(t, "keepwatch", "why", "mute", "--db", db), "offline")
			assert.Equal(t, "1", query(t, db, test.version), "only a broker migrates")

			s := startServer(t, db, "--node=hub")
			assert.Contains(t, s.lock(t, "renew", "door", "--owner=ann", "--token=2").exits(0), "Renewed")
			token := s.token(t, "gate")
			require.NoError(t, s.stop(syscall.SIGTERM))
			assertAnswersV1(t, engine, db, "sessions", "timeouts")
			assert.Equal(t, fmt.Sprint("1\n2\n", token), query(t, db, "select token from lock_history order by token"))
			assert.Equal(t, "kicked\ntimeout\nbroker_crash\ndisconnect", query(t, db, "select reason from devices order by client_id"))
			assert.Equal(t, "3|1", query(t, db, "select count(*), (select count(*) from stalls where run_id = 1) from broker_runs"))
		})
	}
}

// onVersion1 runs a test on an audit of the first release, on each engine.
func onVersion1(t *testing.T, test func(t *testing.T, db string)) {
	t.Parallel()
	for engine, load := range map[string]func(*testing.T) string{"sqlite": sqliteV1, "postgres": postgresV1} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, load(t))
		})
	}
}

// inEachForm checks an audit at version 1, then a copy of it, and then itself once it is migrated.
func inEachForm(t *testing.T, db string, check func(db, form string)) {
	check(db, "at version 1")
	copied := tempDB(t)
	output(t, "keepwatch", "copy", db, copied)
	check(copied, "copied")
	require.NoError(t, startServer(t, db, "--node=hub").stop(syscall.SIGTERM))
	check(db, "migrated")
}

func TestPruningAtVersion1LeavesThePastAndSaysHowFarItWent(t *testing.T) {
	onVersion1(t, func(t *testing.T, db string) {
		// Three go together, and only stay comes back.
		query(t, db, `UPDATE session_leases SET end_reason = 'connection_lost',
			(last_seen_at, ended_at) = (SELECT ended_at, ended_at FROM session_leases WHERE client_id = 'mute')
			WHERE client_id IN ('kick', 'stay') AND run_id = 1`)
		const horizon = "2027-01-03"
		after := func(db, command string) string {
			return output(t, "keepwatch", command, "--since", horizon, "--until", horizon+" 12:00:00", "--format=csv", "--db", db)
		}
		incidents, uptime := after(db, "incidents"), after(db, "uptime")
		require.Contains(t, incidents, "3 devices at 127.0.0.1")

		assert.Contains(t, output(t, "keepwatch", "prune", "--before", horizon, "--db", db), "Deleted 1 session,")
		inEachForm(t, db, func(db, form string) {
			assert.Equal(t, incidents, after(db, "incidents"), form)
			assert.Equal(t, uptime, after(db, "uptime"), form)
			assert.Contains(t, output(t, "keepwatch", "uptime", "--since=2027-01-01", "--db", db), "History before "+horizon, form)
		})
	})
}

func TestABackupAtVersion1IsNoCleanStop(t *testing.T) {
	onVersion1(t, func(t *testing.T, db string) {
		query(t, db, `UPDATE session_leases SET end_reason = 'restore' WHERE end_reason = 'shutdown'`) // as a backup leaves it
		inEachForm(t, db, func(db, form string) {
			assert.Regexp(t, `run-1 +restore`, output(t, "keepwatch", "incidents", "--since=2027-01-01", "--db", db), form)
		})
	})
}

func TestACopyFromVersion1KnowsWhenADeviceWasForgotten(t *testing.T) {
	onVersion1(t, func(t *testing.T, db string) {
		copied := tempDB(t)
		output(t, "keepwatch", "copy", db, copied)
		assert.Equal(t, "gone", query(t, copied, `SELECT client_id FROM membership_changes WHERE NOT in_fleet`))
	})
}
