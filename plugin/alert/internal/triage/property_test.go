package triage

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/storage"
)

// Whatever a fleet does, with restarts and mutes in between: what lasts is covered by
// exactly one alert, an alert has a problem that lasted, and each is resolved once.
func TestEachLastingProblemHasOneAlert(t *testing.T) {
	var fleet []string
	for _, prefix := range []string{"depot-", "plant-", "lone", "gw/", "plant-gw/"} {
		fleet = append(fleet, numbered(prefix, 1, 7)...)
	}
	fleet = append(fleet, "gw", "plant-gw")
	some := rapid.Custom(func(t *rapid.T) []string {
		from := rapid.IntRange(0, len(fleet)-1).Draw(t, "from")
		return fleet[from:rapid.IntRange(from+1, len(fleet)).Draw(t, "to")]
	})

	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.connect(fleet...)
		where := func(away bool) []string {
			return slices.DeleteFunc(slices.Clone(some.Draw(t, "devices")), func(id string) bool { return isAway(w.devices[id]) != away })
		}
		pass := func(d time.Duration) {
			before := len(w.alerts)
			w.pass(d)
			for _, a := range w.alerts[before:] {
				lasted := func(id string) bool { return isAway(w.devices[id]) && a.FiredAt.Sub(w.devices[id].Since) >= holdDown }
				repeated := func(id string) bool { // a straggler's time counts from when it was first told
					return slices.ContainsFunc(w.alerts[:a.ID-1], func(b storage.Alert) bool { return slices.Contains(b.Devices, id) })
				}
				require.True(t, slices.ContainsFunc(a.Devices, lasted) || slices.ContainsFunc(a.Devices, repeated), "too soon: %s", a.Text)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"time out": func(t *rapid.T) {
				w.timeOut(w.now.Add(-rapid.SampledFrom([]time.Duration{second, minute, hour}).Draw(t, "silence")), where(false)...)
			},
			"leave": func(t *rapid.T) {
				w.leave(rapid.SampledFrom([]storage.EndReason{lost, storage.EndDisconnect, storage.EndGateway}).Draw(t, "reason"), where(false)...)
			},
			"connect": func(*rapid.T) { w.connect(where(true)...) },
			"wait": func(t *rapid.T) {
				pass(rapid.SampledFrom([]time.Duration{second / 10, second, minute, holdDown, 5 * minute}).Draw(t, "time"))
			},
			"restart": func(*rapid.T) { w.restart(5 * second) },
			"sync":    func(*rapid.T) { w.Sync(w.all(), w.now) },
			"mute": func(*rapid.T) {
				w.muted["plant"] = !w.muted["plant"]
				w.Unmuted(w.now)
			},
			"check": func(t *rapid.T) {
				pass(2*holdDown + 2*stormWindow + second)
				for id, d := range w.devices {
					if isAway(d) && !w.muted[d.Group] {
						require.Equal(t, 1, w.coverage(id), id)
					}
				}
			},
		})

		w.connect(fleet...)
		w.pass(3 * hour)
		require.Empty(t, w.open())
		require.Empty(t, w.problems)
		require.Empty(t, w.absentAt)
		require.Zero(t, w.Next())
	})
}

// coverage counts the open alerts that list a device and still wait for it.
func (w *world) coverage(id string) (n int) {
	for _, a := range w.open() {
		if _, waits := w.tickets[a.ID].covered[w.problems[subject{absent, id}]]; waits && slices.Contains(a.Devices, id) {
			n++
		}
	}
	return n
}

// BenchmarkHundredSites has 100,000 devices time out within a minute, and come back.
func BenchmarkHundredSites(b *testing.B) {
	sites := numbered("site", 1, 100)
	var slowest time.Duration
	var alerts int
	for b.Loop() {
		w := newWorld(b)
		for i := range 1000 {
			for _, site := range sites {
				w.timeOut(epoch, numbered(site+"-", i, i)...)
			}
			w.pass(60 * time.Millisecond)
		}
		for range 200 {
			start := time.Now()
			w.pass(second)
			slowest = max(slowest, time.Since(start))
		}
		for id := range w.devices {
			w.connect(id)
		}
		w.pass(second)
		require.Empty(b, w.open())
		alerts = len(w.alerts)
	}
	b.ReportMetric(float64(alerts), "alerts")
	b.ReportMetric(float64(slowest.Milliseconds()), "ms/slowest-tick")
}
