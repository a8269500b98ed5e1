package storage_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func (s *story) incidents(since, until string) []storage.Incident {
	return must(s.Incidents(s.t.Context(), storage.IncidentQuery{Window: between(since, until)}))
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

	want := storage.Incident{
		Kind: storage.IncidentGroup, Place: "site-a", At: at("59m58s"), Spread: span("4s"),
		Devices: 4, Returned: 2, Missing: []string{"b", "c"},
	}
	assert.Equal(t, []storage.Incident{want}, s.incidents("0", "5h"))
	assert.Equal(t, []storage.Incident{want}, s.incidents("1h5m", "1h6m"), "a window does not cut it")
	assert.Empty(t, s.incidents("1h20m", "5h"))
	assert.Equal(t, "4 devices in site-a went silent within 4 s; 2 came back.", want.Summary())
	assert.Equal(t, &storage.Company{Kind: storage.IncidentGroup, Place: "site-a", Others: 3, Spread: span("4s")},
		must(s.Why(t.Context(), "c")).Company)
	assert.Nil(t, must(s.Why(t.Context(), "later")).Company)

	s.stay("b", "3h", "", "")
	s.stay("c", "4h", "", "")
	s.flush()
	want.Returned, want.Missing, want.EndedAt = 4, nil, at("4h")
	assert.Equal(t, []storage.Incident{want}, s.incidents("0", "5h"))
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
	assert.Equal(t, 2, must(s.Why(t.Context(), "sleeper-1")).Company.Others)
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

	want := []storage.Incident{
		{Kind: storage.IncidentCrash, At: at("3h"), Devices: 1, Missing: []string{"a"}},
		{Kind: storage.IncidentStall, At: at("2h30s"), EndedAt: at("2h1m"), Devices: 1, Missing: []string{"c"}},
		{Kind: storage.IncidentRestart, At: at("1h"), EndedAt: at("1h5m"), Devices: 2, Returned: 1, Missing: []string{"b"}},
	}
	require.Equal(t, want, s.incidents("0", "9h"))
	assert.Equal(t, "The broker crashed with 1 device connected, and is not running.", want[0].Summary())
	assert.True(t, must(s.Broker(t.Context())).Crashed)

	s.boot("4h")
	s.stay("a", "4h", "5h", storage.EndDisconnect)
	assert.True(t, must(s.Broker(t.Context())).Running)
	s.stop("6h")
	assert.Equal(t, []storage.Incident{
		{Kind: storage.IncidentStop, At: at("6h")},
		{Kind: storage.IncidentCrash, At: at("3h"), EndedAt: at("4h"), Devices: 1, Returned: 1},
	}, s.incidents("3h30m", "9h"))
}
