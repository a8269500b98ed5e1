package storage_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/storage"
)

func byClientID(a, b storage.Device) int { return strings.Compare(a.ClientID, b.ClientID) }

func TestDevicesAgreeWithANaiveFilter(t *testing.T) {
	s := newStory(t)
	var all []storage.Device
	for i := range 60 {
		x := s.stay(fmt.Sprint([]string{"gw", "GW_", "a%", `b\`}[i%4], i), "0", "1h", "", keepalive("0"))
		d := storage.Device{
			ClientID: x.ClientID, Group: []string{"", "a", "b"}[i%3], State: storage.States()[i%5], Since: at("1m"), Seq: int64(i),
			Flapping: i%7 == 0, SessionID: x.ID, Username: "fleet", RemoteAddr: x.RemoteAddr, LastSeenAt: x.LastSeenAt, Excused: span("3s"),
		}
		if d.State != storage.Online {
			d.Reason = []storage.EndReason{storage.EndDisconnect, storage.EndTimeout}[i%2]
		}
		if i%11 == 0 {
			d.RivalAddr = "10.0.0.9:1"
		}
		s.run.DeviceChanged(d)
		all = append(all, d)
	}
	slices.SortFunc(all, byClientID)
	s.flush()
	t.Run("running", rapid.MakeCheck(func(t *rapid.T) { checkDevices(t, s.audit, all) }))

	s.crash("2h")
	for i := range all {
		d := &all[i]
		d.Flapping, d.RivalAddr = false, ""
		if d.State.Connected() {
			d.State, d.Reason, d.Since = storage.Offline, storage.EndBrokerCrash, at("2h")
		}
	}
	t.Run("crashed", rapid.MakeCheck(func(t *rapid.T) { checkDevices(t, s.audit, all) }))

	s.boot("3h")
	var known []storage.Device
	for _, d := range collect(t, s.run.KnownDevices(t.Context())) {
		assert.True(t, d.Ours || d.State != storage.Sleeping, "somebody must wait for it to wake")
		known = append(known, d.Device)
	}
	slices.SortFunc(known, byClientID)
	for i, d := range known {
		if d.Seq != all[i].Seq {
			assert.GreaterOrEqual(t, d.Seq, s.run.Handover().Seq)
			known[i].Seq = all[i].Seq
		}
	}
	assert.Equal(t, all, known, "the next run finds them as the queries showed them")
}

func checkDevices(t *rapid.T, a *audit, all []storage.Device) {
	q := storage.DeviceQuery{
		ProblemsOnly: rapid.Bool().Draw(t, "problems"),
		State:        optional(t, rapid.SampledFrom(storage.States()), "state"),
		Group:        optional(t, rapid.SampledFrom([]string{"a", "b"}), "group"),
		Search:       optional(t, rapid.SampledFrom([]string{"gW", "_", "%", `\`, "1"}), "search"),
		Limit:        rapid.IntRange(0, 9).Draw(t, "limit"),
	}
	var want, got []storage.Device
	for _, problem := range []bool{true, false} {
		for _, d := range all {
			if d.Problem() != problem {
				continue
			}
			if (problem || !q.ProblemsOnly) && (q.State == "" || q.State == d.State) && (q.Group == "" || q.Group == d.Group) &&
				strings.Contains(strings.ToLower(d.ClientID), strings.ToLower(q.Search)) {
				want = append(want, d)
			}
		}
	}
	for {
		page := must(a.Devices(t.Context(), q))
		got = append(got, page.Devices...)
		if page.Next == "" {
			break
		}
		require.Len(t, page.Devices, q.Limit)
		q.Cursor = page.Next
	}
	require.Equal(t, want, got)
	one := rapid.SampledFrom(all).Draw(t, "one")
	require.Equal(t, one, must(a.Device(t.Context(), one.ClientID)))
}

func TestADeviceIsAsFreshAsItsSession(t *testing.T) {
	s := newStory(t)
	x := s.stay("gw", "0", "", "", keepalive("0"))
	x.LastSeenAt, x.LastPacket, x.LongestGap = at("1h"), "PINGREQ", span("9s")
	s.run.Renewed(x)
	s.flush()
	assert.Equal(t, at("1h"), must(s.Device(t.Context(), "gw")).LastSeenAt)
	assert.Equal(t, []storage.Session{x}, s.sessions(storage.SessionQuery{}))

	x = ended(x, span("2h"), storage.EndDisconnect)
	x.Sleep = span("1h")
	s.run.Ended(x)
	s.run.DeviceForgotten("gw", x.ID, 2)
	s.flush()
	assert.Equal(t, []storage.Session{x}, s.sessions(storage.SessionQuery{}))
	assert.ErrorIs(t, errOf(s.Device(t.Context(), "gw")), storage.ErrUnknownDevice)
}

func TestSeqRisesAcrossACrash(t *testing.T) {
	s := newStory(t)
	seq := s.run.Handover().Seq + 1<<40 // ahead of the clock
	s.run.DeviceForgotten("gw", 0, seq)
	s.run.DeviceChanged(storage.Device{ClientID: "other", State: storage.Online})
	s.crash("1h")
	s.boot("2h")
	assert.Greater(t, s.run.Handover().Seq, seq)
	assert.Equal(t, at("1h"), s.run.Handover().Down.Since)
}

func TestBadDeviceQueries(t *testing.T) {
	a := newAudit(t)
	for _, q := range []storage.DeviceQuery{
		{Cursor: "!"}, {Cursor: "eHl6"}, {State: "asleep"}, {Search: "a\x00"}, {Search: strings.Repeat("a", 60_000)},
	} {
		assert.ErrorIs(t, errOf(a.Devices(t.Context(), q)), storage.ErrBadQuery)
	}
}
