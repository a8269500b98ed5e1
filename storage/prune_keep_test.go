package storage_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestPruneKeepsALateWakeUntilItsOutageIsOver(t *testing.T) {
	s, ctx, w := newStory(t), t.Context(), between("5h", "7h")
	x := s.stay("door", "0", "", "", sleeps("1h"))
	for _, late := range []struct{ heard, due, back string }{{"0", "1h", "3h"}, {"3h", "4h", "6h"}} {
		x.LastSeenAt = at(late.heard)
		s.overdue(x, late.due)
		s.run.WokeLate(storage.LateWake{SessionID: x.ID, ClientID: x.ClientID, LastSeenAt: x.LastSeenAt, TimedOutAt: at(late.due), BackAt: at(late.back)})
	}
	x.LastSeenAt = at("7h")
	s.run.Renewed(x)
	s.flush()
	before := must(s.Uptime(ctx, "door", w))
	require.Equal(t, span("1h"), before.Down)

	assert.Equal(t, storage.Pruned{Timeouts: 2, Others: 1}, must(s.Prune(ctx, w.Since, nil)))
	assert.Equal(t, before, must(s.Uptime(ctx, "door", w)))
}

func TestPruneLeavesAnIgnoredDeviceAbleToReturn(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.stay("other", "0", "", "")
	x := s.stay("muffled", "0", "1h", storage.EndTimeout)
	s.flush()
	d, inFleet := must(s.Device(ctx, "muffled")), storage.Membership{InFleet: true}
	d.Seq++
	s.run.MembershipChanged(storage.MembershipChange{ClientID: d.ClientID, Seq: d.Seq, SessionID: x.ID, At: at("2h"), Old: inFleet})
	s.run.DeviceIgnored(d)
	s.flush()

	require.EqualValues(t, 1, must(s.Prune(ctx, at("3h"), nil)).Sessions)
	require.Equal(t, []storage.Device{d}, collect(t, s.run.IgnoredDevices(ctx)))

	d.Seq++
	s.run.DeviceChanged(d)
	s.run.MembershipChanged(storage.MembershipChange{ClientID: d.ClientID, Seq: d.Seq, SessionID: x.ID, At: at("4h"), New: inFleet})
	s.flush()
	u := must(s.Uptime(ctx, "muffled", between("3h", "6h")))
	assert.Equal(t, span("1h"), u.Unobserved)
	assert.Equal(t, span("2h"), u.Down)
}
