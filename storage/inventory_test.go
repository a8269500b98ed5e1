package storage_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// list saves an inventory.
func (s *story) list(offset string, listings ...storage.Listing) {
	slices.SortFunc(listings, byListedID)
	require.NoError(s.t, s.run.SaveInventory(s.t.Context(), slices.Values(listings), at(offset)))
}

func byListedID(a, b storage.Listing) int { return strings.Compare(a.ClientID, b.ClientID) }

func numbered(n int, keep func(i int) bool) (all []storage.Listing) {
	for i := range n {
		if keep(i) {
			all = append(all, storage.Listing{ClientID: fmt.Sprintf("d-%05d", i), Name: fmt.Sprint("Device ", i)})
		}
	}
	return all
}

func (s *story) requireListed(want []storage.Listing) {
	got := must(s.run.Inventory(s.t.Context()))
	slices.SortFunc(got, byListedID)
	require.True(s.t, slices.Equal(want, got), "%d rows, want %d", len(got), len(want))
}

func TestAnInventoryReplacesTheLastAndKeepsItsDates(t *testing.T) {
	s := newStory(t)
	s.list("0", numbered(5000, func(i int) bool { return i%2 == 0 })...)
	second := numbered(7000, func(i int) bool { return i%3 == 0 })
	second[2].Name, second[2].Labels = "", storage.Labels(`{"note":"`+strings.Repeat("ü", 3000)+`"}`)
	s.list("1h", second...)
	s.requireListed(second)

	since := map[string]time.Time{}
	require.NoError(t, s.run.NeverSeen(t.Context(), func(id string, at time.Time) { since[id] = at }))
	assert.Len(t, since, len(second))
	assert.Equal(t, []time.Time{at("0"), at("1h"), at("0")}, []time.Time{since["d-00000"], since["d-00003"], since["d-00006"]})

	s.list("2h")
	s.requireListed(nil)
}

func TestALaterLoadOfTheInventoryStopsAnEarlier(t *testing.T) {
	s := newStory(t)
	earlier, later := numbered(5000, func(int) bool { return true }), numbered(10, func(i int) bool { return i > 5 })
	require.NoError(t, s.run.SaveInventory(t.Context(), func(yield func(storage.Listing) bool) {
		for i, l := range earlier {
			if i == 3000 {
				assert.ErrorIs(t, errOf(s.run.Inventory(t.Context())), storage.ErrInventoryLoading)
				s.list("1h", later...)
			}
			if !yield(l) {
				return
			}
		}
	}, at("0")))
	s.requireListed(later)
}

// aFleet has devices that are listed or not, and seen or not.
func aFleet(t *testing.T) *story {
	s := newStory(t)
	s.groups["b"], s.groups["d"] = "north", "north"
	s.stay("b", "0", "1h", storage.EndTimeout)
	s.stay("d", "0", "1h", storage.EndDisconnect)
	s.stay("Счётчик[1]*", "0", "1h", storage.EndTimeout)
	s.list("30m",
		storage.Listing{ClientID: "a", Name: "Датчик двери", Group: "north", Labels: `{"floor":"2"}`},
		storage.Listing{ClientID: "b", Name: "Pump", Group: "north", Labels: `{"floor":"1"}`},
		storage.Listing{ClientID: "c", Name: "PUMP", RuleGroup: "south"},
		storage.Listing{ClientID: "d", Name: "a", Group: "north"})
	s.flush()
	return s
}

func TestDevicesIncludeThoseNeverSeen(t *testing.T) {
	s := aFleet(t)
	ids := func(q storage.DeviceQuery) string {
		var found []string
		for q.Limit = 1; ; {
			page := must(s.Devices(t.Context(), q))
			for _, d := range page.Devices {
				found = append(found, d.ClientID)
			}
			if q.Cursor = page.Next; q.Cursor == "" {
				return strings.Join(found, " ")
			}
		}
	}
	for q, want := range map[storage.DeviceQuery]string{
		{}:                         "a b c Счётчик[1]* d",
		{ProblemsOnly: true}:       "a b c Счётчик[1]*",
		{State: storage.NeverSeen}: "a c",
		{State: storage.Offline}:   "b Счётчик[1]* d",
		{UnlistedOnly: true}:       "Счётчик[1]*",
		{Ungrouped: true}:          "Счётчик[1]*",
		{Group: "south"}:           "c",
		{Search: "датчик"}:         "a",
		{Search: "СЧЁТ"}:           "Счётчик[1]*",
		{Search: "pum"}:            "b c",
		{Search: "[1]*"}:           "Счётчик[1]*",
		{Search: "?"}:              "",
		{Search: "."}:              "",
		{Search: "^"}:              "",
	} {
		assert.Equal(t, want, ids(q), "%+v", q)
	}
	assert.Equal(t, storage.Device{
		ClientID: "a", Name: "Датчик двери", Group: "north", Labels: `{"floor":"2"}`, State: storage.NeverSeen, Since: at("30m"),
	}, must(s.Device(t.Context(), "a")))
	assert.Equal(t, storage.Labels(`{"floor":"1"}`), must(s.Device(t.Context(), "b")).Labels)

	assert.Equal(t, []storage.GroupStatus{
		{Name: "north", Devices: 3, Problems: 2, States: map[storage.State]int{storage.Offline: 2, storage.NeverSeen: 1}, Worst: storage.Offline},
		{Name: "", Devices: 1, Problems: 1, States: map[storage.State]int{storage.Offline: 1}, Worst: storage.Offline},
		{Name: "south", Devices: 1, Problems: 1, States: map[storage.State]int{storage.NeverSeen: 1}, Worst: storage.NeverSeen},
	}, must(s.Groups(t.Context())))
}

func TestAGroupsWorstStateIsThatOfAProblem(t *testing.T) {
	s := newStory(t)
	s.groups["left"], s.groups["also left"] = "north", "south"
	s.stay("left", "0", "1h", storage.EndDisconnect)
	s.stay("also left", "0", "1h", storage.EndDisconnect)
	s.run.DeviceChanged(storage.Device{ClientID: "flaps", Group: "north", State: storage.Sleeping, Flapping: true, Since: at("1h"), Seq: 1})
	s.flush()
	groups := must(s.Groups(t.Context()))
	require.Len(t, groups, 2)
	assert.Equal(t, []storage.State{storage.Sleeping, ""}, []storage.State{groups[0].Worst, groups[1].Worst})
}

func TestANameResolvesToOneID(t *testing.T) {
	s := aFleet(t)
	for text, want := range map[string]string{"ДАТЧИК ДВЕРИ": "a", "Pump": "b", "PUMP": "c", "a": "a", "A": "d", "Pum": "Pum", "\xff": "\xff"} {
		assert.Equal(t, want, must(s.Resolve(t.Context(), text)), text)
	}
	assert.EqualError(t, errOf(s.Resolve(t.Context(), "pump")), "several devices are named pump; give the client id of one: b, c")
}

func TestAnswersHaveNames(t *testing.T) {
	s := aFleet(t)
	assert.Equal(t, "Pump", s.sessions(storage.SessionQuery{ClientID: "b"})[0].Name)
	assert.Equal(t, "Pump", s.timeouts(storage.TimeoutQuery{ClientID: "b"})[0].Name)

	a := analysis.Of(s.Store)
	u := must(a.Uptime(t.Context(), "Pump", between("0", "2h")))
	assert.Equal(t, []string{"b", "Pump"}, []string{u.ClientID, u.Name})
	assert.Zero(t, must(a.Uptime(t.Context(), "датчик двери", between("0", "2h"))).Observed())
	fleet := must(a.FleetUptime(t.Context(), analysis.FleetQuery{Window: between("0", "2h"), Group: "north"}))
	assert.Equal(t, 2, fleet.Devices, "a device that was never seen has no uptime")
	assert.ElementsMatch(t, []string{"Pump", "a"}, []string{fleet.Worst[0].Name, fleet.Worst[1].Name})
	assert.ErrorContains(t, errOf(a.Uptime(t.Context(), "Датчик", storage.Window{})), `did you mean "Датчик двери"?`)
}

func TestIncidentsAndAdviceHaveNames(t *testing.T) {
	s := newStory(t)
	for _, id := range []string{"a", "b", "c"} {
		s.stay(id, "0", "1h", storage.EndTimeout)
	}
	s.stay("d", "0", "", "", keepalive("0"))
	s.list("0", storage.Listing{ClientID: "b", Name: "Pump"}, storage.Listing{ClientID: "d", Name: "Front door"})
	s.flush()

	a := analysis.Of(s.Store)
	found := must(a.Incidents(t.Context(), analysis.IncidentQuery{Window: between("0", "2h")}))
	require.Len(t, found, 1)
	assert.Equal(t, map[string]string{"b": "Pump"}, found[0].Names)
	report := must(a.Incident(t.Context(), found[0].ID))
	assert.Equal(t, found[0].Names, report.Names)
	assert.Equal(t, "Pump", report.Struck[1].Name)
	assert.Equal(t, `d ("Front door")`, must(a.Advise(t.Context(), analysis.AdviceQuery{}))[0].Subject())
}

func BenchmarkGroupsOf100000Devices(b *testing.B) {
	s := storyIn(newAudit(b))
	listings := numbered(100_000, func(int) bool { return true })
	for i := range listings {
		l := &listings[i]
		l.Group = fmt.Sprint("site-", i%1000)
		if i%100 != 7 {
			s.run.DeviceChanged(storage.Device{ClientID: l.ClientID, Group: l.Group, State: storage.States()[i/1000%5], SessionID: int64(i + 1)})
		}
	}
	s.list("0", listings...)
	s.flush()
	for b.Loop() {
		require.Len(b, must(s.Groups(b.Context())), 1000)
	}
}
