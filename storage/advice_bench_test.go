package storage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// BenchmarkAdvise must take under 3 s with -sessions 10000000.
func BenchmarkAdvise(b *testing.B) {
	a, end := fleetAudit(b, *benchDir)
	for name, q := range map[string]analysis.AdviceQuery{
		"fleet": {},
		"group": {Group: "site-7"},
		"past":  {Window: storage.Window{Until: end.Add(-time.Duration(*benchSessions / *benchDevices) * 12 * time.Hour)}},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, errOf(a.Advise(b.Context(), q)))
			}
		})
	}
}

// restlessSQL makes one device that has timed out or lost its connection every five
// seconds, until now.
const restlessSQL = `
	PRAGMA synchronous = OFF; BEGIN;
	WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < %[1]d),
		plan AS (SELECT id, %[2]d - (%[1]d + 1 - id) * 5 AS began FROM ids)
	INSERT INTO session_records (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s, timeout_ms,
		connected_at, last_seen_at, expires_at, ended_at, duration_ms, end_reason, last_packet, longest_gap_ms, group_name)
	SELECT id, 1, 'restless', '', '10.0.4.7:50112', 'tcp', '3.1.1', 2, 3000,
		strftime('%%Y-%%m-%%d %%H:%%M:%%f', began, 'unixepoch'), strftime('%%Y-%%m-%%d %%H:%%M:%%f', began + 1, 'unixepoch'),
		strftime('%%Y-%%m-%%d %%H:%%M:%%f', began + 4, 'unixepoch'), strftime('%%Y-%%m-%%d %%H:%%M:%%f', began + 4, 'unixepoch'),
		4000, iif(id %% 2 = 0, 'timeout', 'connection_lost'), 'PUBLISH', 1000, 'site-a' FROM plan;
	INSERT INTO timeouts (session_id, client_id, kind, timeout_ms, last_seen_at, last_packet, timed_out_at, silent_ms, remote_addr, enforced, node)
	SELECT id, client_id, 'keepalive', 3000, last_seen_at, last_packet, ended_at, 3000, remote_addr, 1, 'bench'
	FROM session_leases WHERE id %% 2 = 0;
	INSERT INTO device_states (client_id, group_name, state, reason, since_at, seq, flapping, session_id, username, remote_addr, last_seen_at,
		excused_ms, dry_ms, node, run_id, batch)
	SELECT client_id, group_name, 'offline', end_reason, ended_at, id, 1, id, username, remote_addr, last_seen_at, 0, 0, 'bench', 1, 1
	FROM session_leases WHERE id = %[1]d;
	INSERT INTO broker_runs (node, started_at, alive_at)
	SELECT 'bench', connected_at, strftime('%%Y-%%m-%%d %%H:%%M:%%f', %[2]d, 'unixepoch') FROM session_leases WHERE id = 1;
	COMMIT; PRAGMA wal_checkpoint(TRUNCATE)`

// BenchmarkWhyOfARestlessDevice must take under 50 ms for each question.
func BenchmarkWhyOfARestlessDevice(b *testing.B) {
	const sessions = 500_000
	file, end := newFile(b), time.Now()
	file.exec(fmt.Sprintf(restlessSQL, sessions, end.Unix()))
	ask := func(b *testing.B, a *audit) {
		b.Run("now", func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, errOf(a.Why(b.Context(), "restless")))
			}
		})
		for name, back := range map[string]time.Duration{"early": sessions - 100, "middle": sessions / 2, "late": 100} {
			b.Run(name, func(b *testing.B) {
				for b.Loop() {
					require.NoError(b, errOf(a.WhyAt(b.Context(), "restless", end.Add(-back*5*time.Second-2*time.Second))))
				}
			})
		}
	}
	b.Run("sqlite", func(b *testing.B) { ask(b, file) })
	b.Run("postgres", func(b *testing.B) {
		a := openAudit(b, pgtest.Start(b).NewDatabase(b))
		must(storage.Copy(b.Context(), file.Store, a.Store, nil))
		ask(b, a)
	})
}
