package storage_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// retire forgets a device, as presence does.
func (s *story) retire(client, offset string) {
	s.flush()
	d := must(s.Device(s.t.Context(), client))
	s.run.MembershipChanged(storage.MembershipChange{
		ClientID: client, Seq: d.Seq + 1, SessionID: d.SessionID, At: at(offset), Old: storage.Membership{InFleet: true, Group: d.Group},
	})
	s.run.DeviceForgotten(client, d.SessionID, d.Seq+1)
	s.flush()
}

// darken makes the devices group-0, group-1 and so on go silent.
func (s *story) darken(group string, devices int, offset string) {
	for i := range devices {
		id := fmt.Sprint(group, "-", i)
		s.groups[id] = group
		s.stay(id, "0", offset, storage.EndTimeout)
	}
	s.flush()
}

func (s *story) incidentsNow(q analysis.IncidentQuery) (places []string) {
	for _, inc := range must(s.Incidents(s.t.Context(), q)) {
		places = append(places, inc.Place)
	}
	return places
}

func TestOpenIncidentsAreListedHoweverOld(t *testing.T) {
	s := newStory(t)
	s.darken("old", 4, "1h")
	s.darken("large", 5, "50h")
	s.darken("new", 3, "99h")
	s.darken("over", 3, "100h")
	for i := range 3 {
		s.stay(fmt.Sprint("over-", i), "101h", "", "")
	}
	s.flush()

	assert.Equal(t, []string{"new", "large", "old"}, s.incidentsNow(analysis.IncidentQuery{}))
	assert.Equal(t, []string{"large", "old", "new"}, s.incidentsNow(analysis.IncidentQuery{OpenOnly: true}))
	assert.Equal(t, []string{"old"}, s.incidentsNow(analysis.IncidentQuery{Group: "old"}))
	assert.Equal(t, []string{"new", "large", "old", "over"}, s.incidentsNow(analysis.IncidentQuery{Window: between("100h30m", "102h")}))
	assert.Equal(t, []string{"large", "old"}, s.incidentsNow(analysis.IncidentQuery{Window: between("70h", "80h")}))
}

func TestAnIncidentEndsWhenTheRestAreForgotten(t *testing.T) {
	s := newStory(t)
	s.darken("site", 4, "1h")
	for i := range 3 {
		s.stay(fmt.Sprint("site-", i), "2h", "", "")
	}
	s.flush()
	before := must(s.Incidents(t.Context(), analysis.IncidentQuery{Window: between("30h", "40h")}))
	require.Len(t, before, 1)
	s.retire("site-3", "50h")

	assert.Equal(t, before, must(s.Incidents(t.Context(), analysis.IncidentQuery{Window: between("30h", "40h")})))
	assert.Empty(t, s.incidents("51h", "60h"))
	r := must(s.Incident(t.Context(), before[0].ID))
	assert.Equal(t, []analysis.Incident{r.Incident}, must(s.Incidents(t.Context(), analysis.IncidentQuery{Window: between("49h", "60h")})))
	assert.Equal(t, at("50h"), r.EndedAt)
	assert.Equal(t, "4 devices in site went silent within 1 s; 3 came back, and 1 device left the fleet.", r.Summary())
	require.Len(t, r.Struck, 4)
	r.Struck[0].SessionID = 0
	assert.Equal(t, analysis.IncidentDevice{ClientID: "site-3", LastSeenAt: at("1h"), Fate: analysis.FateForgotten, FateAt: at("50h")}, r.Struck[0])
	assert.Equal(t, analysis.FateReturned, r.Struck[1].Fate)
}

func TestAnIncidentIsOpenAgainWhenAnIgnoredDeviceIsTakenBack(t *testing.T) {
	for _, pruned := range []string{"0", "20h"} {
		t.Run("pruned before "+pruned, func(t *testing.T) {
			s, ctx := newStory(t), t.Context()
			s.darken("site", 3, "1h")
			s.stay("site-0", "2h", "", "")
			s.stay("site-1", "2h", "", "")
			d := must(s.Device(ctx, "site-2"))
			move := func(offset string, from, to storage.Membership, record func(storage.Device)) {
				d.Seq++
				s.run.MembershipChanged(storage.MembershipChange{ClientID: d.ClientID, Seq: d.Seq, SessionID: d.SessionID, At: at(offset), Old: from, New: to})
				record(d)
				s.flush()
			}
			inside, outside := storage.Membership{InFleet: true, Group: "site"}, storage.Membership{}
			move("10h", inside, outside, s.run.DeviceIgnored)
			must(s.Prune(ctx, at(pruned), nil))
			move("40h", outside, inside, s.run.DeviceChanged)

			assert.Empty(t, s.incidents("30h", "39h"))
			open := []analysis.Incident{{Kind: analysis.IncidentGroup, Place: "site", At: at("1h"), Devices: 3, Returned: 2, Missing: []string{"site-2"}}}
			assert.Equal(t, open, s.incidents("30h", "41h"))
			assert.Equal(t, open, s.incidents("50h", "51h"))

			s.retire("site-2", "60h")
			must(s.Prune(ctx, at("50h"), nil))
			assert.Equal(t, open, s.incidents("50h", "51h"))
			assert.Equal(t, at("60h"), s.incidents("50h", "61h")[0].EndedAt)
		})
	}
}

func TestAnOperatorClosesAnIncident(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.darken("site", 3, "1h")
	id := must(s.Incidents(ctx, analysis.IncidentQuery{}))[0].ID
	past := s.incidents("0", "9h")
	for _, bad := range []string{"", "0", "-1", "+" + id, "9", "run-1", "stall-1", "x'\x00"} {
		assert.ErrorIs(t, s.CloseIncident(ctx, bad, "token:ann"), analysis.ErrUnknownIncident, bad)
	}

	require.NoError(t, s.CloseIncident(ctx, id, "token:ann"))
	assert.ErrorIs(t, s.CloseIncident(ctx, id, "token:bob"), analysis.ErrIncidentEnded)
	assert.Empty(t, s.incidentsNow(analysis.IncidentQuery{OpenOnly: true}))
	assert.Equal(t, past, s.incidents("0", "9h"))
	closed := must(s.Incidents(ctx, analysis.IncidentQuery{}))
	require.Len(t, closed, 1)
	assert.Equal(t, id, closed[0].ID)
	assert.Equal(t, "3 devices in site went silent within 1 s; 0 came back. It was closed by token:ann.", closed[0].Summary())
}

func TestPruningKeepsWhatLaterIncidentsNeed(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.darken("over", 3, "1h")
	s.darken("dark", 5, "2h")
	s.darken("straddles", 3, "49h59m")
	for i := range 3 {
		s.stay(fmt.Sprint("over-", i), "3h", "4h", storage.EndDisconnect)
		s.overdue(s.stay(fmt.Sprint("early-", i), "0", "5h", storage.EndDisconnect, sleeps("1h")), "6h")
		late := fmt.Sprint("late-", i)
		s.groups[late] = "late"
		s.overdue(s.stay(late, "0", "49h", storage.EndDisconnect, sleeps("2h")), "51h")
		s.stay(fmt.Sprint("straddles-", i), "70h", "", "")
	}
	s.stay("dark-0", "3h", "4h", storage.EndDisconnect)
	s.stay("dark-0", "5h", "6h", storage.EndDisconnect)
	s.retire("dark-1", "7h")
	s.stay("dark-2", "55h", "85h", storage.EndDisconnect)

	ask := func(since, until string) analysis.IncidentList {
		return must(s.ListIncidents(ctx, analysis.IncidentQuery{Window: between(since, until)}))
	}
	s.flush()
	first, second, third := ask("50h", "52h"), ask("60h", "80h"), ask("90h", "99h")
	require.Len(t, second.Incidents, 4)
	dark := must(s.Incident(ctx, s.value(`SELECT min(id) FROM session_leases WHERE group_name = 'dark'`)))

	must(s.Prune(ctx, at("50h"), nil))
	assert.Equal(t, first, ask("50h", "52h"))
	assert.Equal(t, second, ask("60h", "80h"))
	assert.Equal(t, at("50h"), ask("49h", "52h").PrunedBefore)
	for _, before := range []string{"60h", "10h"} {
		must(s.Prune(ctx, at(before), nil))
		assert.Equal(t, second, ask("60h", "80h"))
	}
	must(s.Prune(ctx, at("90h"), nil))
	assert.Equal(t, third, ask("90h", "99h"))
	assert.Equal(t, dark, must(s.Incident(ctx, dark.ID)))
	assert.Empty(t, s.values(`SELECT client_id FROM kept_silences WHERE group_name IN ('over', 'straddles')`))
}

func TestSleepersThatKeptTheirConnections(t *testing.T) {
	s := newStory(t)
	var open []storage.Session
	for _, id := range []string{"a", "b", "c"} {
		s.groups[id] = "site"
		open = append(open, s.stay(id, "0", "1h", "", sleeps("1h")))
		s.overdue(open[len(open)-1], "2h")
	}
	s.flush()
	want := []analysis.Incident{{Kind: analysis.IncidentGroup, Place: "site", At: at("1h"), Devices: 3, Missing: []string{"a", "b", "c"}}}
	require.Equal(t, want, s.incidents("40h", "41h"))

	for i, now := range []storage.Membership{{InFleet: true, Group: "depot"}, {}} {
		x := open[i]
		x.Group, x.NonDevice = now.Group, !now.InFleet
		s.run.Renewed(x)
		s.run.MembershipChanged(storage.MembershipChange{
			ClientID: x.ClientID, Seq: 1, SessionID: x.ID, At: at("50h"), Old: storage.Membership{InFleet: true, Group: "site"}, New: now,
		})
	}
	s.flush()
	assert.Equal(t, want, s.incidents("40h", "41h"), "after one is regrouped, and one ignored")
}

func TestTheIncidentOfARetiredBrokerEndsWithItsLastDevice(t *testing.T) {
	s := newStory(t)
	s.stay("a", "0", "1h", storage.EndShutdown)
	s.stay("b", "0", "1h", storage.EndShutdown)
	s.stop("1h")
	s.run = s.start(storage.RunOptions{Node: "other"})
	s.date("started_at", "30m")
	s.stay("a", "2h", "3h", storage.EndDisconnect)
	s.stay("b", "99h", "", "")
	s.flush()

	open := []analysis.Incident{{Kind: analysis.IncidentStop, Place: "edge", At: at("1h"), Devices: 2, Returned: 1, Missing: []string{"b"}}}
	assert.Equal(t, open, s.incidents("60h", "70h"))
	must(s.Prune(t.Context(), at("50h"), nil))
	assert.Equal(t, open, s.incidents("60h", "70h"))
	assert.Equal(t, at("99h"), s.incidents("60h", "100h")[0].EndedAt)
	assert.Empty(t, s.incidents("100h", "101h"))
}
