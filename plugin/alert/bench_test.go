package alert_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

// BenchmarkHoldDown measures how long after its hold-down an alert reaches its receiver,
// having been written to SQLite.
func BenchmarkHoldDown(b *testing.B) {
	const holdDown = 200 * time.Millisecond
	p := newPhone()
	var worst time.Duration
	for b.Loop() {
		broker := start(b, plugin.Options{Store: open(b, newFile(b))}, p.gets(alert.Entry{For: holdDown}))
		broker.lose("a")
		worst = max(worst, time.Since(p.next(b, "a is offline").Since)-holdDown)
		broker.stop()
	}
	b.ReportMetric(float64(worst.Milliseconds()), "ms-late")
}

// BenchmarkHundredSites has 100,000 connections of 100 sites time out at one instant.
func BenchmarkHundredSites(b *testing.B) {
	for _, alerts := range []bool{false, true} {
		b.Run(fmt.Sprint("alerts=", alerts), func(b *testing.B) {
			for b.Loop() {
				hundredSites(b, alerts)
			}
		})
	}
}

func hundredSites(b *testing.B, alerts bool) {
	const sites, devices, holdDown = 100, 100_000, 10 * time.Second
	p, hook := newPhone(), plugin.Options{Store: open(b, newFile(b))}
	for site := range sites {
		hook.Rules = append(hook.Rules, plugin.Rule{ClientID: fmt.Sprint(site, "-*"), Group: fmt.Sprint("site", site)})
	}
	var timedOut sync.WaitGroup
	var late time.Duration
	noticed := map[string]time.Time{} // the first timeout of each site
	timedOut.Add(devices)
	hook.OnEvent = func(e plugin.Event) {
		if e, ok := e.(plugin.Ended); ok && e.EndReason == storage.EndTimeout {
			late = max(late, e.EndedAt.Sub(e.ExpiresAt()))
			if noticed[e.Group].IsZero() {
				noticed[e.Group] = e.EndedAt
			}
			timedOut.Done()
		}
	}
	var opts alert.Options
	if alerts {
		opts = p.gets(alert.Entry{For: holdDown})
	}
	broker := start(b, hook, opts)
	defer broker.stop()
	for i := range devices {
		broker.connect(fmt.Sprint(i%sites, "-", i))
	}
	sessions := broker.Sessions()
	runtime.GC() // or the result says only whether a collection, of over a second, fell among the timeouts
	at := time.Now().Add(5 * time.Second)
	for _, s := range sessions {
		require.NoError(b, broker.SetTimeout(s.ClientID, at.Sub(s.LastSeenAt)))
	}
	timedOut.Wait()
	b.ReportMetric(float64(late.Milliseconds()), "ms-last-timeout-late")
	if !alerts {
		return
	}

	var alertLate time.Duration
	for range sites {
		a := p.next(b, "went silent together")
		alertLate = max(alertLate, time.Since(noticed[a.Group])-holdDown)
	}
	time.Sleep(holdDown + time.Second) // for the last to time out
	b.ReportMetric(float64(sites+len(p)), "alerts")
	told := 0
	for a, err := range hook.Store.Alerts(b.Context(), storage.AlertQuery{}) {
		require.NoError(b, err)
		told += len(a.Devices)
	}
	b.ReportMetric(float64(told), "devices-told")
	b.ReportMetric(float64(alertLate.Milliseconds()), "ms-last-alert-late")
}
