package storage_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func ms(text string) int64 { return span(text).Milliseconds() }

func (s *story) fleet(since, until string) analysis.FleetUptime {
	return must(s.FleetUptime(s.t.Context(), analysis.FleetQuery{Window: between(since, until)}))
}

func TestEachGroupGetsTheTimeThatADeviceSpentInIt(t *testing.T) {
	s := newStory(t)
	s.groups = map[string]string{"moved": "a", "gone": "b"}
	s.stay("plain", "0", "", "")
	moved := s.stay("moved", "0", "2h", storage.EndTimeout, keepalive("20m"))
	gone := s.stay("gone", "0", "6h", storage.EndConnectionLost)
	in := func(group string) storage.Membership { return storage.Membership{InFleet: true, Group: group} }
	s.run.MembershipChanged(storage.MembershipChange{ClientID: "moved", SessionID: moved.ID, At: at("5h"), Old: in("a"), New: in("b")})
	s.run.MembershipChanged(storage.MembershipChange{ClientID: "gone", SessionID: gone.ID, At: at("7h"), Old: in("b")})
	s.run.DeviceForgotten("gone", gone.ID, 9)
	s.flush()

	f := s.fleet("0", "10h")
	assert.Equal(t, []analysis.GroupUptime{
		{Group: "a", Totals: analysis.Totals{Devices: 1, Outages: 1, LongestOutage: span("3h"), UpMs: ms("2h"), DownMs: ms("3h"), UncertainMs: ms("30m")}},
		{Group: "b", Totals: analysis.Totals{Devices: 2, Outages: 2, LongestOutage: span("5h"), UpMs: ms("6h"), DownMs: ms("6h")}},
		{Totals: analysis.Totals{Devices: 1, UpMs: ms("10h")}},
	}, f.Groups)
	assert.Equal(t, analysis.Totals{Devices: 3, Outages: 2, LongestOutage: span("8h"), UpMs: ms("18h"), DownMs: ms("9h"), UncertainMs: ms("30m")}, f.Total)
	best, _ := f.Groups[0].BestShare()
	assert.InDelta(t, 0.5, best, 1e-9)
	assert.Equal(t, 2, s.fleet("8h", "10h").Devices)
	assert.ErrorIs(t, errOf(s.FleetUptime(t.Context(), analysis.FleetQuery{Group: "c"})), storage.ErrUnknownGroup)
}

func TestASleeperIsUpHoweverItsSessionsEnd(t *testing.T) {
	s := newStory(t)
	s.stay("punctual", "0", "1m", storage.EndTimeout, sleeps("90m"), keepalive("10m"))
	s.stay("punctual", "1h", "1h1m", storage.EndTakenOver, sleeps("90m"), endsAt("2h"))
	s.stay("punctual", "2h", "2h1m", storage.EndConnectionLost, sleeps("90m"), endsAt("2h30m"))
	s.stay("punctual", "3h", "3h1m", storage.EndDisconnect, sleeps("90m"))
	s.stay("dead", "0", "1m", storage.EndTimeout, sleeps("90m"), keepalive("10m"))
	s.overdue(s.stay("dead but open", "0", "1m", "", keepalive("0")), "1h31m")
	s.stay("awake", "0", "1m", "")
	s.flush()
	s.exec(`UPDATE session_leases SET sleep_ms = $1 WHERE ended_at IS NULL`, ms("90m"))

	got := map[string][3]time.Duration{}
	for _, u := range s.fleet("0", "4h").Worst {
		got[u.ClientID] = [3]time.Duration{u.Up, u.Sleeping, u.Down}
		assert.Zero(t, u.Uncertain, u.ClientID)
	}
	assert.Equal(t, map[string][3]time.Duration{
		"punctual":      {span("4m"), span("3h56m"), 0},
		"dead":          {span("1m"), span("90m"), span("2h29m")},
		"dead but open": {span("1m"), span("90m"), span("2h29m")},
		"awake":         {span("4h"), 0, 0},
	}, got)
}

func TestPrunedTimeIsUnobserved(t *testing.T) {
	s := newStory(t)
	s.stay("back", "0", "1h", storage.EndConnectionLost)
	s.stay("back", "9h", "", "")
	s.flush()
	must(s.Prune(t.Context(), at("30m"), nil))
	assert.Zero(t, s.fleet("0", "10h").PrunedBefore, "nothing was deleted")

	expired := must(s.CountExpired(t.Context(), at("6h")))
	assert.Equal(t, storage.Pruned{Sessions: 1}, expired)
	assert.Equal(t, expired, must(s.Prune(t.Context(), at("6h"), nil)))
	assert.Equal(t, analysis.Uptime{
		ClientID: "back", Window: between("0", "10h"), PrunedBefore: at("6h"),
		Up: span("1h"), Down: span("3h"), Unobserved: span("6h"), Outages: 1, LongestOutage: span("3h"),
	}, must(s.Uptime(t.Context(), "back", between("0", "10h"))))
	assert.Zero(t, s.fleet("6h", "10h").PrunedBefore)
}

func TestPruneKeepsNothingOfADeviceThatHasLeft(t *testing.T) {
	s := newStory(t)
	s.stay("other", "0", "", "")
	x := s.stay("gone", "0", "1h", storage.EndDisconnect)
	s.run.MembershipChanged(storage.MembershipChange{ClientID: "gone", SessionID: x.ID, At: at("3h"), Old: storage.Membership{InFleet: true}})
	s.run.DeviceForgotten("gone", x.ID, 9)
	s.flush()
	const kept = `SELECT client_id FROM last_pruned_sessions UNION ALL SELECT client_id FROM membership_changes`
	must(s.Prune(t.Context(), at("2h"), nil))
	assert.Equal(t, "gone, gone", s.values(kept))
	must(s.Prune(t.Context(), at("4h"), nil))
	assert.Empty(t, s.values(kept))
}

func TestAnIgnoredClientHasAnUptimeOutsideTheFleet(t *testing.T) {
	s := newStory(t)
	tool := newSession(s.run, at("1h"))
	tool.NonDevice = true
	s.run.Ended(ended(tool, time.Hour, storage.EndDisconnect))
	s.flush()
	assert.Zero(t, s.fleet("0", "3h").Devices)
	assert.Equal(t, time.Hour, must(s.Uptime(t.Context(), tool.ClientID, between("0", "3h"))).Up)
}

func TestRetentionLogsWhatItDeletes(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		run := newFile(t).start(storage.RunOptions{Retention: time.Minute, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		cut(run, begin(run, epoch))
		pass(3 * time.Minute)
		require.NoError(t, run.Stop(t.Context()))
		assert.Equal(t, 1, bytes.Count(log.Bytes(), []byte("older than the retention")))
		assert.Contains(t, log.String(), "sessions=1 timeouts=1")
	})
}
