package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// deadSQL gives some old sessions of the benchmarks' audit to devices that never came
// back. In every 100,000 sessions, a site of 20 goes dark and 25 others die alone.
const deadSQL = `
	BEGIN;
	CREATE TEMP TABLE dead AS
		WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE (i / 45 + 3) * 100000 < (SELECT max(id) FROM session_leases))
		SELECT i / 45 * 100000 + iif(i % 45 < 20, 1 + i % 45, (i % 45 - 19) * 3001) AS id, iif(i % 45 < 20, 'dark-' || (i / 45), NULL) AS site FROM n;
	UPDATE session_records SET client_id = 'dead-' || dead.id, group_name = coalesce(site, group_name), end_reason = 'timeout', sleep_ms = 0,
		last_seen_at = connected_at, duration_ms = 90000,
		expires_at = strftime('%Y-%m-%d %H:%M:%f', connected_at, '90 seconds'), ended_at = strftime('%Y-%m-%d %H:%M:%f', connected_at, '90 seconds')
	FROM dead WHERE session_records.id = dead.id;
	INSERT INTO device_states (client_id, group_name, state, reason, since_at, seq, flapping, session_id, username, remote_addr, last_seen_at,
		excused_ms, dry_ms, node, run_id, batch)
	SELECT client_id, group_name, 'offline', 'timeout', ended_at, id, 0, id, username, remote_addr, last_seen_at, 0, 0, 'bench', 1, 1
	FROM session_leases WHERE id IN (SELECT id FROM dead);
	COMMIT`

// BenchmarkIncidents asks an audit that has open incidents of every age.
func BenchmarkIncidents(b *testing.B) {
	a, end := fleetAudit(b, *benchDir)
	if a.value(`SELECT count(*) FROM device_states WHERE client_id = 'dead-1'`) == "0" {
		a.exec(deadSQL)
	}
	claim := must(a.Database().(storage.File).Claim())
	defer claim.Close()

	ctx, day := b.Context(), 24*time.Hour
	for name, q := range map[string]analysis.IncidentQuery{
		"today":      {Window: storage.Window{Until: end}},
		"a week ago": {Window: storage.Window{Until: end.Add(-7 * day)}},
		"open":       {Window: storage.Window{Until: end}, OpenOnly: true},
	} {
		b.Run(name, func(b *testing.B) {
			var found []analysis.Incident
			for b.Loop() {
				found = must(a.Incidents(ctx, q))
			}
			require.NotEmpty(b, found)
			b.ReportMetric(float64(len(found)), "incidents")
		})
	}
	b.Run("one", func(b *testing.B) {
		for b.Loop() {
			require.Equal(b, 20, must(a.Incident(ctx, "1")).Devices)
		}
	})
	b.Run("a group's timeouts", func(b *testing.B) {
		for b.Loop() {
			a.timeouts(storage.TimeoutQuery{Group: "site-7", Page: storage.Page{Limit: 50}})
		}
	})
	b.Run("a group's sessions", func(b *testing.B) {
		for b.Loop() {
			a.sessions(storage.SessionQuery{Group: "site-7", Since: end.Add(-7 * day), Page: storage.Page{Limit: 50}})
		}
	})
	b.Run("an unknown group", func(b *testing.B) {
		for b.Loop() {
			require.ErrorIs(b, a.CheckGroup(ctx, "stie-7"), storage.ErrUnknownGroup)
		}
	})
}
