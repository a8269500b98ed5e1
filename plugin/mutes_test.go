package plugin

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

var (
	gatewayTarget = storage.MuteTarget{ClientID: "gw"}
	everything    = storage.MuteTarget{All: true}
)

func (b *broker) mute(q storage.MuteRequest) storage.Mute {
	b.t.Helper()
	m, err := b.Mute(b.t.Context(), q)
	require.NoError(b.t, err)
	return m
}

func (b *broker) muteChanges() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(only[MutesChanged](b.events))
}

func TestAMuteBeginsAndEndsOnTimeAcrossARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t, Rule{ClientID: "d", Group: "north"})
		b := newBroker(t, s)
		b.connect(hello{ID: "d"})
		m := b.mute(storage.MuteRequest{MuteTarget: storage.MuteTarget{Group: "north"}, From: time.Now().Add(90 * time.Second), For: 100 * time.Second, Reason: "roof"})
		assert.Contains(t, b.why("d"), "It will be muted, with group north, from 00:01:30 until 00:03:10, by program: roof.")
		requireAt := func(at time.Time, muted bool, changes int) {
			t.Helper()
			time.Sleep(time.Until(at))
			synctest.Wait()
			require.Equal(t, muted, b.Muted("d", "north"))
			require.Equal(t, changes, b.muteChanges())
			require.False(t, b.Muted("d", "south") || b.Muted("", ""))
		}
		requireAt(m.From.Add(-time.Millisecond), false, 0)
		requireAt(m.From, true, 1)
		assert.Contains(t, b.why("d"), "It is muted, with group north, until 00:03:10, by program: roof.")
		b.stop()

		b = newBroker(t, s)
		assert.Equal(t, []storage.Mute{m}, b.Mutes())
		requireAt(m.Until.Add(-time.Millisecond), true, 0)
		requireAt(m.Until, false, 1)
		assert.Empty(t, b.Mutes())
		assert.NotContains(t, b.why("d"), "muted")
	})
}

func TestAGatewayIsMutedByNameWithItsChildren(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t, zigbee)
		s.Inventory, s.Node = listing(t, "gw,Attic,north,"), "a"
		b, ctx := newBroker(t, s), t.Context()
		gateway := b.connect(hello{ID: "gw"})
		b.answers()
		ana := b.As(Actor{Name: "user:ana"})
		m, err := ana.Mute(ctx, storage.MuteRequest{MuteTarget: storage.MuteTarget{ClientID: "attic"}, For: time.Hour, Reason: "new\nroof"})
		require.NoError(t, err)
		assert.Equal(t, gatewayTarget, m.MuteTarget)

		relay(t, gateway, "lamp") // its first child comes after the mute
		assert.True(t, b.Muted("gw/lamp", "north"))
		assert.Contains(t, b.why("gw/lamp"), `It is muted, with its gateway gw, until 01:00:01, by user:ana: "new\nroof".`)
		_, err = b.Unmute(ctx, storage.MuteTarget{ClientID: "gw/lamp"})
		assert.ErrorIs(t, err, storage.ErrNotMuted)
		assert.ErrorContains(t, err, "gw/lamp has no mute of its own, but is covered by mute 1, of gw")
		_, err = b.Unmute(ctx, everything)
		assert.ErrorContains(t, err, "no mute covers everything")

		_, err = b.Unmute(ctx, gatewayTarget)
		require.NoError(t, err)
		assert.False(t, b.Muted("gw/lamp", "north"))
		assert.Equal(t, time.Second, b.uptime("gw/lamp").Muted)
		assert.ElementsMatch(t, []string{
			"user:ana@ on a: mute client gw (mute 1, 2000-01-01T00:00:01Z to 2000-01-01T01:00:01Z: new\nroof)",
			"program@ on a: unmute client gw (mute 1)",
		}, b.actions())
	})
}

func TestAMisspeltTargetIsNotMuted(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		b := newBroker(t, withAudit(t, Rule{ClientID: "pump", Group: "north"}))
		b.connect(hello{ID: "pump"})
		b.answers()
		for target, want := range map[storage.MuteTarget]error{
			{ClientID: "pumb"}: ErrUnknownDevice, {Group: "nort"}: storage.ErrUnknownGroup, {}: storage.ErrBadMute,
		} {
			_, err := b.Mute(t.Context(), storage.MuteRequest{MuteTarget: target, For: time.Hour})
			assert.ErrorIs(t, err, want)
		}
		assert.Empty(t, b.actions())

		b = newBroker(t, withPresence())
		_, err := b.Mute(t.Context(), storage.MuteRequest{MuteTarget: everything, For: time.Hour})
		assert.ErrorIs(t, err, ErrMutesNeedStore)
		assert.False(t, b.Muted("pump", "north"))
	})
}

func TestMutesReachTheOtherBrokers(t *testing.T) { onBothInParallel(t, testMutesReachTheOtherBrokers) }

func testMutesReachTheOtherBrokers(t *testing.T) {
	a, b := twoPeers(t)
	m := a.mute(storage.MuteRequest{MuteTarget: everything, For: time.Hour})
	assert.True(t, a.Muted("", ""))
	eventually(t, "b has the mute", func() bool { return b.Muted("", "") && b.muteChanges() == 1 })
	_, err := b.EndMute(t.Context(), m.ID)
	require.NoError(t, err)
	eventually(t, "a has lost it", func() bool { return !a.Muted("", "") })

	// This is what is left of a broker that died between a mute and its notice.
	c := newPeer(t, a.database, "c")
	_, err = a.opts.Store.Source().ExecContext(t.Context(), `UPDATE mutes SET ends_at = now() + interval '1 hour'`)
	require.NoError(t, err)
	a.stop()
	eventually(t, "both have it", func() bool { return b.Muted("", "") && c.Muted("", "") })
}

func BenchmarkMuted(b *testing.B) {
	hook := startHook(b, openStore(b), nil)
	_, err := hook.Mute(b.Context(), storage.MuteRequest{MuteTarget: everything, From: time.Now().Add(time.Hour), For: time.Hour})
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		hook.Muted("gw/lamp", "north")
	}
}
