package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// fleet returns the collector of listed devices, which are dealt out to the groups.
func fleet(t testing.TB, devices, groups int) *Collector {
	inv, err := inventory.New(func(yield func(inventory.Device) bool) {
		for i := 0; i < devices && yield(inventory.Device{ClientID: fmt.Sprint("d", i), Group: fmt.Sprintf("g%06d", groups-1-i%groups)}); i++ {
		}
	})
	require.NoError(t, err)
	server, hook := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}), new(plugin.Hook)
	require.NoError(t, server.AddHook(hook, &plugin.Options{Server: server, Inventory: inv, Presence: &plugin.Presence{ACL: new(auth.AllowHook)}}))
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return New(hook)
}

func TestTheSmallestGroupsAreAddedUp(t *testing.T) {
	c := fleet(t, maxGroups+101, maxGroups+100) // the last group by name has two devices
	assert.Equal(t, (maxGroups+2)*len(storage.States()), testutil.CollectAndCount(c, "keepwatch_group_devices"))
	kept := largest(c.hook.GroupCounts())
	assert.Equal(t, stateCounts{storage.NeverSeen: 2}, kept["g000599"])
	assert.Equal(t, stateCounts{storage.NeverSeen: 100}, kept[otherGroups])

	odd := map[string]stateCounts{"\xff": {storage.Online: 1}, otherGroups: {storage.Online: 2}, "": {storage.Stale: 4}}
	assert.Equal(t, map[string]stateCounts{otherGroups: {storage.Online: 3}, "": {storage.Stale: 4}}, largest(odd))
}

func TestIncidentsAreCountedOnlyWhenTheyMayHaveChanged(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var queries, open, delay atomic.Int64
		c := &Incidents{closed: t.Context(), lag: func() time.Duration { return 0 }, count: func(context.Context) (int, error) {
			queries.Add(1)
			time.Sleep(time.Duration(delay.Load()))
			if open.Load() < 0 {
				return 0, errors.New("the audit is away")
			}
			return int(open.Load()), nil
		}}
		scrapeAfter := func(wait time.Duration, want, wantQueries int) {
			t.Helper()
			time.Sleep(wait)
			began := time.Now()
			require.EqualValues(t, want, testutil.ToFloat64(c))
			require.LessOrEqual(t, time.Since(began), scrapeWait)
			require.EqualValues(t, wantQueries, queries.Load())
		}
		scrapeAfter(0, 0, 1)
		scrapeAfter(time.Hour, 0, 1)

		c.note(plugin.PresenceChanged{})
		scrapeAfter(0, 0, 2) // the audit does not have it yet
		open.Store(1)
		scrapeAfter(15*time.Second, 1, 3)
		scrapeAfter(15*time.Second, 1, 3)
		open.Store(0) // an operator has closed it
		scrapeAfter(recheckOpen, 0, 4)

		open.Store(2)
		delay.Store(int64(time.Second))
		c.note(plugin.PresenceChanged{})
		scrapeAfter(0, 0, 5)
		scrapeAfter(15*time.Second, 2, 5) // a slow count is followed by a rest

		open.Store(-1)
		delay.Store(0)
		time.Sleep(recheckOpen)
		assert.Zero(t, testutil.CollectAndCount(c))
	})
}

func BenchmarkScrape(b *testing.B) {
	for _, groups := range []int{100, 100_000} {
		b.Run(fmt.Sprint("100000 devices in ", groups, " groups"), func(b *testing.B) {
			registry := prometheus.NewRegistry()
			registry.MustRegister(fleet(b, 100_000, groups))
			for b.Loop() {
				_, err := registry.Gather()
				require.NoError(b, err)
			}
		})
	}
}
