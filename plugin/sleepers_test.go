package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// onStore starts a broker with presence, on a socket and a store that can outlive it.
func onStore(t *testing.T, store *storage.Store, rules ...Rule) peer {
	s := withPresence(rules...)
	s.transport, s.Store = "tcp", store
	return peer{broker: newBroker(t, s)}
}

func (p peer) await(state storage.State, ids ...string) {
	p.t.Helper()
	for _, id := range ids {
		p.awaitDevice(id, func(d storage.Device) bool { return d.State == state })
	}
}

// answers returns a window's uptime and incidents, once all so far is written.
func (p peer) answers(w storage.Window) (analysis.FleetUptime, []analysis.Incident) {
	p.t.Helper()
	eventually(p.t, "the audit is written", func() bool { return p.audit.Health().Queued == 0 })
	audit := analysis.Of(p.opts.Store)
	uptime, err := audit.FleetUptime(p.t.Context(), analysis.FleetQuery{Window: w})
	require.NoError(p.t, err)
	incidents, err := audit.Incidents(p.t.Context(), analysis.IncidentQuery{Window: w, Group: "site"})
	require.NoError(p.t, err)
	return uptime, incidents
}

// untilNow returns a window that has ended by the time it returns.
func untilNow(since time.Time) storage.Window {
	time.Sleep(5 * time.Millisecond)
	defer time.Sleep(5 * time.Millisecond)
	return storage.Window{Since: since, Until: time.Now()}
}

func TestASleeperThatCutsItsPowerIsOnlyAsleep(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b, start := onStore(t, nil, Rule{ClientID: "*", Group: "site", WakeEvery: time.Hour}), time.Now()
		ids := []string{"a", "b", "c"}
		for range 6 {
			for _, id := range ids {
				b.connect(hello{ID: id}) // which the next takes over
				b.connect(hello{ID: id}).Reset()
			}
			b.await(storage.Sleeping, ids...)
		}
		for _, d := range b.Devices() {
			assert.Equal(t, storage.EndConnectionLost, d.Reason)
			assert.Equal(t, d.LastSeenAt, d.Since)
			assert.False(t, d.Flapping || d.RivalAddr != "", "%+v", d)
		}
		uptime, incidents := b.answers(untilNow(start))
		assert.InDelta(t, 1, uptime.Share, 0)
		assert.Empty(t, incidents)
	})
}

func TestEachOutageOnOneConnectionStays(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b, start := onStore(t, nil, Rule{ClientID: "*", Group: "site", WakeEvery: time.Second}), time.Now()
		ids := []string{"a", "b", "c"}
		clients := []*client{b.connect(hello{ID: "a"}), b.connect(hello{ID: "b"}), b.connect(hello{ID: "c"})}
		var during storage.Window
		var then analysis.FleetUptime
		for _, lasts := range []time.Duration{outage.Jitter * time.Millisecond, 0} { // or they would be one incident
			b.await(storage.Overdue, ids...)
			time.Sleep(lasts)
			during = untilNow(start)
			then, _ = b.answers(during)
			for _, c := range clients {
				require.NoError(t, c.Ping())
			}
		}
		whole := untilNow(start)
		b.requireOpen("a")
		require.NoError(t, b.SetRules(nil))

		now, _ := b.answers(during)
		assert.Equal(t, then, now)
		uptime, incidents := b.answers(whole)
		assert.Equal(t, 6, uptime.Outages)
		require.Len(t, incidents, 2)
		assert.NotEqual(t, incidents[0].ID, incidents[1].ID)
		assert.Equal(t, []int{3, 3}, []int{incidents[0].Returned, incidents[1].Returned})
	})
}

func TestAHalfOpenSleeperIsAwaitedAcrossARestart(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		store, rule := openStore(t), Rule{ClientID: "*", WakeEvery: time.Second}
		b := onStore(t, store, rule)
		b.connect(hello{ID: "d"})
		b.stop()
		onStore(t, store, rule).await(storage.Overdue, "d")
	})
}

func TestAHalfOpenSleeperIsOverdueAtEveryBroker(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, Rule{ClientID: "*", WakeEvery: time.Second})
		c := a.connect(hello{ID: "d"})
		b.await(storage.Overdue, "d")
		stop := keepSending(t, c, 100*time.Millisecond, ping)
		b.await(storage.Online, "d")
		stop()
		b.await(storage.Overdue, "d")
		require.NoError(t, b.Forget("d"))
		a.await("", "d")
		assert.Equal(t, storage.EndKicked, a.ended("d").EndReason)
	})
}

func TestThePastSurvivesChangesToTheFleet(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		store, site, ignore := openStore(t), Rule{ClientID: "*", Group: "site"}, Rule{ClientID: "*", Ignore: true}
		b, start := onStore(t, store, site), time.Now()
		b.connect(hello{ID: "stays"})
		for _, id := range []string{"a", "b", "c"} {
			b.connect(hello{ID: id}).Reset()
		}
		b.await(storage.Offline, "a", "b", "c")
		past := untilNow(start)
		uptime, incidents := b.answers(past)
		require.Equal(t, 3, uptime.Outages)
		require.Len(t, incidents, 1)
		unchangedBy := func(what string, err error) {
			require.NoError(t, err)
			u, i := b.answers(past)
			require.Equal(t, uptime, u, what)
			require.Equal(t, incidents, i, what)
		}

		unchangedBy("forgetting", b.Forget("a"))
		unchangedBy("regrouping", b.SetRules([]Rule{{ClientID: "*", Group: "other"}}))
		unchangedBy("ignoring", b.SetRules([]Rule{ignore}))
		require.Empty(t, b.Devices())
		unchangedBy("taking back", b.SetRules([]Rule{site}))
		require.Len(t, b.Devices(), 3)
		unchangedBy("ignoring again", b.SetRules([]Rule{ignore}))
		b.stop()

		b = onStore(t, store, site)
		unchangedBy("taking back at a start", nil)
		b.await(storage.Offline, "b", "c", "stays")
		require.Len(t, b.Devices(), 3)
		since, _ := b.answers(untilNow(time.Now()))
		assert.Equal(t, 3, since.Devices)
	})
}

func TestSleeperThatWokeWhileIgnoredComesBackAsleep(t *testing.T) {
	hourly := Rule{ClientID: "*", WakeEvery: time.Hour}
	onFakeClock(t, func(t *testing.T) {
		b := newBroker(t, withAudit(t, hourly))
		stateAfter := func(wait time.Duration) storage.State {
			time.Sleep(wait)
			d, err := b.Device("d")
			require.NoError(t, err)
			return d.State
		}
		disconnect(t, b.connect(hello{ID: "d"}))
		require.NoError(t, b.SetRules([]Rule{{ClientID: "d", Ignore: true}, hourly}))
		time.Sleep(time.Hour)
		disconnect(t, b.connect(hello{ID: "d"}))
		require.NoError(t, b.SetRules([]Rule{hourly}))
		assert.Equal(t, storage.Sleeping, stateAfter(89*time.Minute))
		assert.Equal(t, storage.Overdue, stateAfter(2*time.Minute))
	})
}

func TestIgnoredDevicesComeBackAtEveryBroker(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		a.connect(hello{ID: "stays"})
		leaves := a.connect(hello{ID: "leaves"})
		a.connect(hello{ID: "gone"}).Reset()
		b.await(storage.Offline, "gone")
		for _, p := range []peer{b, a} {
			require.NoError(t, p.SetRules([]Rule{{ClientID: "*", Ignore: true}}))
		}
		b.await("", "stays", "leaves", "gone")
		leaves.Reset()
		a.ended("leaves")
		eventually(t, "the audit is written", func() bool { return a.audit.Health().Queued == 0 })

		require.NoError(t, b.SetRules(nil))
		a.await(storage.Offline, "leaves", "gone")
		b.await("", "stays") // and not offline
		require.NoError(t, a.SetRules(nil))
		b.await(storage.Online, "stays")
	})
}

// After a crash, its peers count its sleep from that time.
func TestASharedAuditKnowsWhenAConnectedSleeperWasHeard(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a := newPeer(t, pgtest.URL(t), "a", Rule{ClientID: "*", WakeEvery: 2 * time.Second})
		keepSending(t, a.connect(hello{ID: "d"}), 100*time.Millisecond, ping)
		eventually(t, "its row follows its pings", func() bool {
			all := rows(t, a.opts.Store.Sessions(t.Context(), storage.SessionQuery{}))
			return len(all) == 1 && all[0].LastSeenAt.Sub(all[0].ConnectedAt) > time.Second
		})
	})
}

func TestASleeperThatTwoBrokersTakeBackIsAwaited(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		sleepers := Rule{ClientID: "*", WakeEvery: time.Hour}
		a, b := twoPeers(t, sleepers)
		a.connect(hello{ID: "d"}).Reset()
		b.await(storage.Sleeping, "d")
		require.NoError(t, a.SetRules([]Rule{{ClientID: "*", Ignore: true}}))
		b.await("", "d")

		sleepers.WakeEvery = 2 * time.Second
		require.NoError(t, a.SetRules([]Rule{sleepers}))
		require.NoError(t, b.SetRules([]Rule{sleepers}))
		a.await(storage.Overdue, "d")
		b.await(storage.Overdue, "d")
	})
}
