package storage_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// incidents returns those of a window without their ids, which differ between engines.
func (s *story) incidents(since, until string) []analysis.Incident {
	all := must(s.Incidents(s.t.Context(), analysis.IncidentQuery{Window: between(since, until)}))
	for i := range all {
		all[i].ID = ""
	}
	return all
}

func TestWavesOfTimeoutsAreOneIncident(t *testing.T) {
	s := newStory(t)
	for _, id := range []string{"stray", "a", "b", "c", "d", "later"} {
		s.groups[id] = "site-a"
	}
	s.groups["elsewhere"] = "site-b"
	s.stay("stray", "0", "59m42s", storage.EndTimeout) // overlaps only the first of the outage
	s.stay("a", "0", "59m58s", storage.EndTimeout)
	s.stay("b", "0", "1h", storage.EndTimeout, keepalive("1m"))
	s.stay("c", "0", "1h1s", storage.EndTimeout, keepalive("10m"))
	s.stay("d", "0", "1h2s", storage.EndConnectionLost)
	s.stay("elsewhere", "0", "1h", storage.EndTimeout)
	s.stay("later", "0", "1h14m46s", storage.EndTimeout) // found at the same moment as c
	s.stay("a", "2h", "", "")
	s.stay("d", "2h", "", "")
	s.flush()

	want := analysis.Incident{
		Kind: analysis.IncidentGroup, Place: "site-a", At: at("59m58s"), Spread: span("4s"),
		Devices: 4, Returned: 2, Missing: []string{"b", "c"},
	}
	assert.Equal(t, []analysis.Incident{want}, s.incidents("0", "5h"))
	assert.Equal(t, []analysis.Incident{want}, s.incidents("4h", "5h"), "it is still open")
	assert.Equal(t, []string{"a", "b", "d"}, s.incidents("1h5m", "1h6m")[0].Missing, "c was not known to be silent yet")
	assert.Equal(t, "4 devices in site-a went silent within 4 s; 2 came back.", want.Summary())
	assert.Equal(t, &analysis.CorrelatedOutage{Kind: analysis.IncidentGroup, Place: "site-a", Others: 3, Spread: span("4s")},
		must(s.Why(t.Context(), "c")).CorrelatedOutage)
	assert.Nil(t, must(s.Why(t.Context(), "later")).CorrelatedOutage)

	s.stay("b", "3h", "", "")
	s.stay("c", "4h", "", "")
	s.flush()
	assert.Equal(t, []analysis.Incident{want}, s.incidents("0", "3h"), "the past stays")
	assert.Empty(t, s.incidents("4h1s", "5h"))
	want.Returned, want.Missing, want.EndedAt = 4, nil, at("4h")
	assert.Equal(t, []analysis.Incident{want}, s.incidents("0", "5h"))
}

func TestDevicesWithoutAGroupShareTheirHost(t *testing.T) {
	s := newStory(t)
	for i := range 3 {
		v4, v6, sleeper := fmt.Sprint("v4-", i), fmt.Sprint("v6-", i), fmt.Sprint("sleeper-", i)
		s.addrs[v4], s.addrs[v6] = fmt.Sprint("127.0.0.1:500", i), fmt.Sprint("[::1]:500", i)
		s.stay(v4, "0", "1h", storage.EndTimeout)
		s.stay(v6, "0", "2h", storage.EndConnectionLost)
		s.overdue(s.stay(sleeper, "0", fmt.Sprint("3h", i, "m"), storage.EndDisconnect, sleeps("10m")), fmt.Sprint("3h1", i, "m"))
		s.stay("flapper", fmt.Sprint("4h", i, "s"), fmt.Sprint("4h", i, "s"), storage.EndConnectionLost)
	}
	for i := range 30 {
		s.stay(fmt.Sprint("trickle-", i), "0", fmt.Sprint("5h", 10*i, "s"), storage.EndTimeout)
	}
	s.flush()
	var said []string
	for _, inc := range s.incidents("0", "6h") {
		said = append(said, inc.Summary())
	}
	assert.Equal(t, []string{
		"3 devices at 10.0.4.7 went silent within 120 s; 0 came back.",
		"3 devices at ::1 went silent within 1 s; 0 came back.",
		"3 devices at 127.0.0.1 went silent within 1 s; 0 came back.",
	}, said)
	assert.Equal(t, 2, must(s.Why(t.Context(), "sleeper-1")).CorrelatedOutage.Others)
}

func TestTheBrokersOwnIncidents(t *testing.T) {
	s := newStory(t)
	s.stay("left", "0", "59m", storage.EndDisconnect)
	s.stay("a", "0", "1h", storage.EndShutdown)
	s.stay("b", "0", "1h", storage.EndShutdown)
	s.stop("1h")
	s.boot("1h5m")
	s.stay("a", "1h6m", "", "")
	s.stay("c", "1h6m", "2h", storage.EndTimeout, keepalive("1m"))
	s.run.Stalled(storage.Stall{EndedAt: at("2h1m"), Duration: span("30s")})
	s.crash("3h")

	want := []analysis.Incident{
		{Kind: analysis.IncidentCrash, At: at("3h"), Devices: 1, Missing: []string{"a"}},
		{Kind: analysis.IncidentStall, At: at("2h30s"), ResumedAt: at("2h1m"), EndedAt: at("2h1m"), Devices: 1, Missing: []string{"c"}},
		{Kind: analysis.IncidentRestart, At: at("1h"), ResumedAt: at("1h5m"), EndedAt: at("1h5m"), Devices: 2, Returned: 1, Missing: []string{"b"}},
	}
	require.Equal(t, want, s.incidents("0", "9h"))
	assert.Equal(t, "The broker crashed with 1 device connected, and is not running.", want[0].Summary())
	assert.True(t, must(s.Broker(t.Context())).Crashed)

	s.boot("4h")
	s.stay("a", "4h", "5h", storage.EndDisconnect)
	assert.True(t, must(s.Broker(t.Context())).Running)
	s.stop("6h")
	assert.Equal(t, []analysis.Incident{
		{Kind: analysis.IncidentStop, At: at("6h")},
		{Kind: analysis.IncidentCrash, At: at("3h"), ResumedAt: at("4h"), EndedAt: at("4h"), Devices: 1, Returned: 1},
	}, s.incidents("3h30m", "9h"))
}

func TestAConnectionIsLostWhenItCloses(t *testing.T) {
	s := newStory(t)
	for i := range 3 {
		apart, together := fmt.Sprint("apart-", i), fmt.Sprint("together-", i)
		s.stay(apart, "0", "59m", storage.EndConnectionLost, keepalive("5m"), endsAt(fmt.Sprint("1h", 6*i, "s")))
		s.stay(together, "0", fmt.Sprint("2h", i, "m"), storage.EndConnectionLost, keepalive("5m"), endsAt(fmt.Sprint("2h4m", i, "s")))
	}
	s.flush()
	assert.Equal(t, []analysis.Incident{{
		Kind: analysis.IncidentAddress, Place: "10.0.4.7", At: at("2h4m"), Spread: span("2s"),
		Devices: 3, Missing: []string{"together-0", "together-1", "together-2"},
	}}, s.incidents("0", "3h"))
	assert.Nil(t, must(s.Why(t.Context(), "apart-2")).CorrelatedOutage)
}

func TestWhatIsNoSilence(t *testing.T) {
	s := newStory(t)
	for _, id := range []string{"a", "b", "c"} {
		observed := timeoutOf(s.stay("slow-"+id, "0", "1h", ""))
		observed.Enforced = false
		s.run.TimedOut(observed)

		for _, reason := range []storage.EndReason{storage.EndTimeout, storage.EndConnectionLost, storage.EndTakenOver} {
			s.stay(fmt.Sprint("sleeper-", reason, id), "0", "2h", reason, sleeps("10h"), endsAt("2h15s"))
		}

		dry := newSession(s.run, at("3h")) // dropped for its data, while it pings
		s.run.Ended(ended(dry, span("1s"), storage.EndTimeout))
	}
	s.flush()
	assert.Empty(t, s.incidents("0", "4h"))
	assert.Nil(t, must(s.Why(t.Context(), "slow-a")).CorrelatedOutage)
}

func TestATakeoverAfterASilenceIsAnOutage(t *testing.T) {
	s := newStory(t)
	down := map[string]string{"a": "13s", "b": "13s", "c": "13s", "punctual": "0", "no-keepalive": "0"}
	keepalives := map[string]string{"a": "10s", "b": "10s", "c": "12s", "punctual": "13s", "no-keepalive": "0"}
	for id, k := range keepalives {
		s.stay(id, "0", "1h", storage.EndTakenOver, keepalive(k), endsAt("1h13s"))
		s.stay(id, "1h13s", "", "")
	}
	s.flush()
	assert.Equal(t, []analysis.Incident{{
		Kind: analysis.IncidentAddress, Place: "10.0.4.7", At: at("1h"), EndedAt: at("1h13s"), Devices: 3, Returned: 3,
	}}, s.incidents("0", "2h"))
	fleet := must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: between("0", "2h")}))
	assert.Equal(t, 3, fleet.Outages)
	for id, want := range down {
		assert.Equal(t, span(want), must(s.Uptime(t.Context(), id, between("0", "2h"))).Down, id)
	}
}

func TestForgettingAndRegroupingLeaveThePast(t *testing.T) {
	s := newStory(t)
	s.groups = map[string]string{"forgotten": "site-a", "moved": "site-a", "lost": "site-a"}
	s.stay("forgotten", "0", "1h", storage.EndTimeout)
	s.stay("moved", "0", "1h", storage.EndTimeout)
	s.stay("lost", "0", "1h", storage.EndConnectionLost)
	s.retire("forgotten", "3h")
	s.flush()
	s.exec(`UPDATE device_states SET group_name = 'site-b'`)
	assert.Equal(t, []analysis.Incident{{
		Kind: analysis.IncidentGroup, Place: "site-a", At: at("1h"), Devices: 3, Missing: []string{"forgotten", "lost", "moved"},
	}}, s.incidents("0", "2h"))
	for id := range s.groups {
		assert.Equal(t, &analysis.CorrelatedOutage{Kind: analysis.IncidentGroup, Place: "site-a", Others: 2}, must(s.Why(t.Context(), id)).CorrelatedOutage, id)
	}
}

func TestClientsThatAreNotDevicesAreLeftOut(t *testing.T) {
	s := newStory(t)
	tool := func(x *storage.Session) { x.NonDevice = true }
	s.stay("device", "0", "1h", storage.EndTimeout)
	s.stay("device", "2h", "3h", storage.EndTimeout)
	for _, reason := range []storage.EndReason{storage.EndTimeout, storage.EndConnectionLost, ""} {
		for i := range 3 {
			s.stay(fmt.Sprint("tool-", reason, i), "0", "3h", reason, tool)
		}
	}
	s.crash("4h")
	assert.Equal(t, []analysis.Incident{{Kind: analysis.IncidentCrash, At: at("4h")}}, s.incidents("0", "5h"))
	assert.Nil(t, must(s.Why(t.Context(), "device")).CorrelatedOutage)
	w := must(s.Why(t.Context(), "tool-timeout0"))
	assert.True(t, w.Sessions[0].NonDevice)
	assert.Nil(t, w.CorrelatedOutage)
	s.exec(`DELETE FROM device_states`)
	assert.Equal(t, 1, must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: between("0", "5h")})).Devices)
}
