package storage_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

var (
	benchSessions = flag.Int("sessions", 1_000_000, "sessions in the benchmarks' audit")
	benchDevices  = flag.Int("devices", fleetSize, "devices in the benchmarks' audit")
	benchDir      = flag.String("audits", "", "keep the benchmarks' audits in this `directory`, and use them again")
)

// fleetSQL makes a history that ends now. Each device, in groups of 100, connects
// once a day, mostly for 23 hours; one session in 5,000 lasts 30 days. A third
// time out, a tenth are lost, and a tenth end in sleep.
const fleetSQL = `
	PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000; BEGIN;
	CREATE TEMP VIEW plan AS
		WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < %[1]d),
		drawn AS (SELECT id, id %% %[2]d * 7919 %% %[2]d AS device, id * 2654435761 / 1024 %% 30 AS lot,
			%[3]d - (%[1]d - id) * 86400.0 / %[2]d AS began,
			CASE WHEN id %% 5000 = 0 THEN 30 * 86400 ELSE 80000 + id * 40503 %% 5000 END AS lasts FROM ids)
		SELECT *, began + lasts < %[3]d AS over FROM drawn;
	INSERT INTO session_records (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s, timeout_ms,
		connected_at, last_seen_at, expires_at, ended_at, duration_ms, end_reason, last_packet, longest_gap_ms, sleep_ms, group_name)
	SELECT id, 1, printf('sensor-%%012x', device * 2654435761 %% 281474976710656), 'fleet',
		printf('10.%%d.%%d.7:50112', device / 25600, device / 100 %% 256), 'tcp', '3.1.1', 60, 90000,
		strftime('%%Y-%%m-%%d %%H:%%M:%%f', began, 'unixepoch'),
		strftime('%%Y-%%m-%%d %%H:%%M:%%f', min(began + lasts - 90, %[3]d), 'unixepoch'),
		strftime('%%Y-%%m-%%d %%H:%%M:%%f', min(began + lasts, %[3]d + 90), 'unixepoch'),
		iif(over, strftime('%%Y-%%m-%%d %%H:%%M:%%f', began + lasts, 'unixepoch'), NULL), iif(over, lasts * 1000, NULL),
		iif(over, CASE WHEN lot < 10 THEN 'timeout' WHEN lot < 13 THEN 'connection_lost' ELSE 'disconnect' END, NULL),
		'PINGREQ', 60000, iif(over AND lot >= 27, 7200000, 0), 'site-' || (device / 100)
	FROM plan;
	INSERT INTO timeouts (session_id, client_id, kind, timeout_ms, last_seen_at, last_packet, timed_out_at, silent_ms, remote_addr, enforced, node)
	SELECT id, client_id, 'keepalive', 90000, last_seen_at, last_packet, ended_at, 90000, remote_addr, 1, 'bench'
	FROM session_leases WHERE +end_reason = 'timeout' AND ended_at > '' ORDER BY ended_at;
	INSERT INTO device_states (client_id, group_name, state, reason, since_at, seq, flapping, session_id, username, remote_addr, last_seen_at, excused_ms, dry_ms,
		node, run_id, batch)
	SELECT client_id, group_name,
		CASE WHEN ended_at IS NULL THEN 'online' WHEN sleep_ms > 0 THEN 'sleeping' ELSE 'offline' END,
		end_reason, coalesce(ended_at, connected_at), id, 0, id, username, remote_addr, last_seen_at, 0, 0, 'bench', 1, 1
	FROM session_leases WHERE id > %[1]d - %[2]d;
	INSERT INTO broker_runs (node, started_at, alive_at)
	SELECT 'bench', connected_at, strftime('%%Y-%%m-%%d %%H:%%M:%%f', %[3]d, 'unixepoch') FROM session_leases WHERE id = 1;
	COMMIT; PRAGMA wal_checkpoint(TRUNCATE)`

// fleetID returns the id that fleetSQL gives the nth device.
func fleetID(n int) string {
	return fmt.Sprintf("sensor-%012x", uint64(n%*benchDevices)*2654435761%(1<<48))
}

// fleetAudit returns the benchmarks' audit, and when its history ends.
func fleetAudit(b *testing.B, dir string) (*audit, time.Time) {
	if dir == "" {
		dir = b.TempDir()
	}
	a := openAudit(b, filepath.Join(dir, fmt.Sprintf("fleet-%d-%d.db", *benchSessions, *benchDevices)))
	if a.value(`SELECT count(*) FROM broker_runs`) == "0" {
		a.exec(fmt.Sprintf(fleetSQL, *benchSessions, *benchDevices, time.Now().Unix()))
		require.NoError(b, a.Database().(storage.File).Optimize(b.Context()))
	}
	end, err := time.Parse(time.DateTime, a.value(`SELECT alive_at FROM broker_runs WHERE id = 1`))
	require.NoError(b, err)
	return a, end
}

// BenchmarkAnswers asks each question of an audit whose broker seems to run.
func BenchmarkAnswers(b *testing.B) {
	a, end := fleetAudit(b, *benchDir)
	claim, err := a.Database().(storage.File).Claim()
	require.NoError(b, err)
	benchAnswers(b, a, end, func() { require.NoError(b, claim.Close()) })
}

// BenchmarkCopiedAnswers copies that audit to PostgreSQL, and asks them there.
func BenchmarkCopiedAnswers(b *testing.B) {
	file, end := fleetAudit(b, *benchDir)
	a := openAudit(b, pgtest.Start(b, "shared_buffers=1GB").NewDatabase(b))
	start := time.Now()
	rows := must(storage.Copy(b.Context(), file.Store, a.Store, nil))
	copying := time.Since(start)
	b.Run("copy", func(b *testing.B) { b.ReportMetric(float64(rows)/copying.Seconds(), "rows/s") })
	a.exec(`UPDATE broker_runs SET alive_at = now() + interval '1 day'`)
	benchAnswers(b, a, end, func() { a.exec(`UPDATE broker_runs SET alive_at = $1`, end) })
}

func benchAnswers(b *testing.B, a *audit, end time.Time, crash func()) {
	ctx, day := b.Context(), 24*time.Hour
	bench := func(name string, ask func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, ask())
			}
		})
	}
	week, today := storage.Window{Since: end.Add(-7 * day), Until: end}, storage.Window{Since: end.Add(-day), Until: end}
	dropped := a.value(`SELECT client_id FROM device_states WHERE reason = 'timeout'`)
	page, err := a.Devices(ctx, storage.DeviceQuery{Limit: 100})
	require.NoError(b, err)
	var ids []string
	for _, d := range page.Devices {
		ids = append(ids, d.ClientID)
	}

	bench("why", func() error { return errOf(a.Why(ctx, dropped)) })
	bench("why unknown", func() error {
		require.ErrorIs(b, errOf(a.Why(ctx, dropped+"x")), storage.ErrUnknownDevice)
		return nil
	})
	bench("uptime", func() error { return errOf(a.Uptime(ctx, dropped, week)) })
	bench("fleet uptime", func() error { return errOf(a.FleetUptime(ctx, analysis.FleetQuery{Window: week, Limit: 20})) })
	month := storage.Window{Since: end.Add(-32 * day), Until: end.Add(-day)}
	bench("month by group", func() error { return errOf(a.FleetUptime(ctx, analysis.FleetQuery{Window: month, Limit: 1})) })
	bench("incidents", func() error { return errOf(a.Incidents(ctx, analysis.IncidentQuery{Window: today})) })
	bench("timelines", func() error { return errOf(a.Timelines(ctx, ids, today)) })
	bench("buckets", func() error { return errOf(a.TimeoutBuckets(ctx, today, 15*time.Minute)) })
	bench("export sessions", func() error {
		return drainRows(a.Sessions(ctx, storage.SessionQuery{Page: storage.Page{Limit: 500_000}}))
	})

	middle := end.Add(-time.Duration(*benchSessions / *benchDevices) * day / 2)
	for _, bc := range []struct {
		name         string
		since, until time.Time
		reason       storage.EndReason
		kind         storage.TimeoutKind
	}{
		{name: "all"},
		{name: "last hour", since: end.Add(-time.Hour)},
		{name: "last week", since: week.Since},
		{name: "first half", until: middle},
		{name: "middle hour", since: middle, until: middle.Add(time.Hour)},
		{name: "middle day", since: middle, until: middle.Add(day)},
		{name: "common cause", since: middle, until: middle.Add(day), reason: storage.EndTimeout, kind: storage.KindKeepalive},
		{name: "rare cause", since: week.Since, reason: storage.EndKicked, kind: storage.KindWake},
	} {
		sessions := func(p storage.Page) []storage.Session {
			return a.sessions(storage.SessionQuery{Since: bc.since, Until: bc.until, Reason: bc.reason, Page: p})
		}
		timeouts := func(p storage.Page) []storage.Timeout {
			return a.timeouts(storage.TimeoutQuery{Since: bc.since, Until: bc.until, Kind: bc.kind, Page: p})
		}
		// The hardest pages are the first, and those that run out of dense rows.
		since := bc.since.UTC().Format(time.DateTime)
		var lastSessions, lastTimeouts int64
		require.NoError(b, a.sql.QueryRow(`SELECT session_id - 10000, id + 50 FROM timeouts
			WHERE timed_out_at >= $1 ORDER BY timed_out_at LIMIT 1`, since).Scan(&lastSessions, &lastTimeouts))
		bench("sessions/"+bc.name, func() error { sessions(storage.Page{Limit: 100}); return nil })
		bench("sessions/"+bc.name+"/last", func() error { sessions(storage.Page{Limit: 100, Before: max(lastSessions, 50)}); return nil })
		bench("timeouts/"+bc.name, func() error { timeouts(storage.Page{Limit: 100}); return nil })
		bench("timeouts/"+bc.name+"/last", func() error { timeouts(storage.Page{Limit: 100, Before: lastTimeouts}); return nil })
	}

	devices := func(broker string) {
		bench(broker+"/devices", func() error { return errOf(a.Devices(ctx, storage.DeviceQuery{Limit: 100})) })
		bench(broker+"/group", func() error { return errOf(a.Devices(ctx, storage.DeviceQuery{Limit: 100, Group: "site-7"})) })
		bench(broker+"/search", func() error { return errOf(a.Devices(ctx, storage.DeviceQuery{Limit: 100, Search: dropped})) })
	}
	devices("running")
	crash()
	devices("crashed")
	bench("crashed/incidents", func() error { return errOf(a.Incidents(ctx, analysis.IncidentQuery{Window: today})) })
}

func BenchmarkKnownDevices(b *testing.B) {
	a, _ := fleetAudit(b, "")
	run := a.start(storage.RunOptions{})
	for b.Loop() {
		require.NoError(b, drainRows(run.KnownDevices(b.Context())))
	}
}

// BenchmarkPrune deletes the sessions and timeouts of the first day.
func BenchmarkPrune(b *testing.B) {
	a, end := fleetAudit(b, "")
	before := end.Add(-time.Duration(*benchSessions / *benchDevices - 1) * 24 * time.Hour)
	var rows int64
	for b.Loop() {
		before = before.Add(24 * time.Hour)
		n, err := a.Prune(b.Context(), before, nil)
		require.NoError(b, err)
		rows += n.Sessions + n.Timeouts
	}
	b.ReportMetric(float64(rows)/b.Elapsed().Seconds(), "rows/s")
}

// BenchmarkBusyDevice asks about a device that has had all the sessions of the audit,
// one every minute for about a year.
func BenchmarkBusyDevice(b *testing.B) {
	a := newFile(b)
	const sessions = 500_000
	a.exec(fmt.Sprintf(`
		WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < %d),
		plan AS (SELECT id, strftime('%%Y-%%m-%%d %%H:%%M:%%f', %[2]d + id * 60, 'unixepoch') AS began,
			strftime('%%Y-%%m-%%d %%H:%%M:%%f', %[2]d + id * 60 + 50, 'unixepoch') AS ended FROM ids)
		INSERT INTO session_records (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
			connected_at, last_seen_at, ended_at, duration_ms, end_reason)
		SELECT id, 1, 'busy', '', '10.0.0.7:50112', 'tcp', '5', 60, began, ended, ended, 50000, 'connection_lost' FROM plan`,
		sessions, epoch.Unix()))
	week, end := 7*24*time.Hour, epoch.Add(sessions*time.Minute)
	for _, bc := range []struct {
		name         string
		since, until time.Time
	}{{"first week", epoch, epoch.Add(week)}, {"last week", end.Add(-week), end}, {"all", epoch, end}} {
		b.Run(bc.name, func(b *testing.B) {
			for b.Loop() {
				must(a.Uptime(b.Context(), "busy", storage.Window{Since: bc.since, Until: bc.until}))
			}
		})
	}
}
