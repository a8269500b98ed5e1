// Package queries_test runs queries.sql through the sqlite3 shell.
package queries_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// fill writes a long-past run, then a small recent story in a run that goes on.
func fill(t *testing.T, path string, now time.Time) {
	store, err := sqlite.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })

	var run *storage.Run
	// connect records a session that began some time ago, and unless reason is
	// empty, its end a minute later.
	connect := func(client string, ago time.Duration, reason storage.EndReason) {
		s := storage.Session{
			ID: run.NextSessionID(), ClientID: client, RemoteAddr: "10.0.4.7:50112", Timeout: 15 * time.Second,
			ConnectedAt: now.Add(-ago), LastSeenAt: now.Add(-ago + 45*time.Second),
		}
		run.Began(s)
		if reason == storage.EndTimeout {
			run.TimedOut(storage.Timeout{
				SessionID: s.ID, ClientID: client, Kind: storage.KindKeepalive, Enforced: true,
				Limit: s.Timeout, Silence: 15004 * time.Millisecond, LastPacket: "PINGREQ", TimedOutAt: s.ExpiresAt(),
			})
		}
		if reason != "" {
			s.EndedAt, s.Duration, s.EndReason = s.ExpiresAt(), time.Minute, reason
			run.Ended(s)
		}
	}

	run, err = store.StartRun(t.Context(), storage.RunOptions{Node: "edge-1"})
	require.NoError(t, err)
	for i := range 2000 {
		connect(fmt.Sprint("old-", i%200), time.Duration(3000-i)*time.Hour, storage.EndReasons()[i%3])
	}
	require.NoError(t, run.Stop(t.Context()))

	run, err = store.StartRun(t.Context(), storage.RunOptions{Node: "edge-1"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, run.Stop(context.Background())) })
	connect("gw-07", 48*time.Hour, storage.EndTimeout)
	connect("gw-08", 5*time.Hour, storage.EndTimeout)
	connect("gw-09", 4*time.Hour, storage.EndDisconnect)
	run.TimedOut(storage.Timeout{ClientID: "gw-10", Kind: storage.KindKeepalive, Limit: 5 * time.Second, TimedOutAt: now.Add(-3 * time.Hour)})
	for id, reason := range map[string]storage.EndReason{"gw-08": storage.EndTimeout, "gw-09": storage.EndDisconnect} {
		run.DeviceChanged(storage.Device{
			ClientID: id, Group: "site-a", State: storage.Offline, Reason: reason, LastSeenAt: now.Add(-5 * time.Hour),
		})
	}
	run.Stalled(storage.Stall{EndedAt: now.Add(-2 * time.Hour), Duration: 8 * time.Second})
	connect("gw-07", 11*time.Minute, storage.EndTimeout)
	connect("gw-07", time.Minute, "")
	require.Eventually(t, func() bool { return run.Health().Queued == 0 }, time.Minute, time.Millisecond)
}

func TestQueries(t *testing.T) {
	shell := testtool.Need(t, "sqlite3", "sqlite3")
	path := filepath.Join(t.TempDir(), "keepwatch.db")
	now := time.Now().Truncate(time.Second)
	fill(t, path, now)
	ask := func(t *testing.T, input string) string {
		cmd := exec.CommandContext(t.Context(), shell, "-init", os.DevNull, "-readonly", "-bail", "-list", path)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}

	// In answers, {-10m} stands for the time ten minutes before now.
	expand := func(answer string) string {
		return regexp.MustCompile(`\{.*?\}`).ReplaceAllStringFunc(answer, func(s string) string {
			d, err := time.ParseDuration(strings.Trim(s, "{}"))
			require.NoError(t, err)
			return now.Add(d).UTC().Format("2006-01-02 15:04:05.000")
		})
	}
	cases := []struct{ question, plan, answer string }{
		{"Who timed out in the last hour?", "INDEX timeouts_timed_out_at (timed_out_at>?)",
			"{-10m}|gw-07|PINGREQ|15004\n"},
		{"Which devices timed out most often this week?", "INDEX timeouts_timed_out_at (timed_out_at>?)",
			"gw-07|2\ngw-08|1\n"},
		{"What happened to gw-07?", "INDEX session_leases_client_id (client_id=?)",
			"{-1m}|{-15s}||\n{-11m}|{-10m15s}|60|timeout\n{-48h}|{-47h59m15s}|60|timeout\n"},
		{"Who is connected?", "INDEX session_leases_ended_at (ended_at=?)",
			"gw-07|10.0.4.7:50112|{-1m}|{0s}\n"},
		{"Which devices are missing, and since when?", "SCAN device_states",
			"gw-08|site-a|offline|timeout|{-5h}\n"},
		{"Why did sessions end in the last day?", "INDEX session_leases_ended_at (ended_at>?)",
			"timeout|2\ndisconnect|1\n"},
		{"Whom would an observed policy have cut off in the last day?", "INDEX timeouts_timed_out_at (timed_out_at>?)",
			"{-3h}|gw-10|5000\n"},
		{"Did the broker itself stall in the last day?", "INDEX stalls_ended_at (ended_at>?)",
			"{-2h}|8000\n"},
		{"Is the audit complete?", "SCAN broker_runs",
			"2|edge-1|0|running\n1|edge-1|0|stopped\n"},
	}

	file, err := os.ReadFile("queries.sql")
	require.NoError(t, err)
	queries := strings.Split(string(file), "\n\n")[1:]
	require.Len(t, queries, len(cases))
	var answers string
	for i, tc := range cases {
		answers += expand(tc.answer)
		t.Run(tc.question, func(t *testing.T) {
			require.Contains(t, queries[i], tc.question)
			assert.Contains(t, ask(t, "EXPLAIN QUERY PLAN\n"+queries[i]), tc.plan)
		})
	}
	assert.Equal(t, answers, ask(t, string(file)))
	assert.Contains(t, ask(t, ".schema session_leases"), "NULL is unlimited", "the schema explains itself")
}
