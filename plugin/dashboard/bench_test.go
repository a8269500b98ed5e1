//go:build unix

package dashboard_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/storage"
)

// cpuTime is that of the broker and the test, without the browser's.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkLargeFleet times what a user waits for, and what an open page costs, with
// 100,000 devices in 1,000 groups. One in twenty has timed out, and so have five whole groups.
func BenchmarkLargeFleet(b *testing.B) {
	s := newSite(b, func(h *history) {
		for i := range 100_000 {
			reason, ago, group := storage.EndDisconnect, time.Duration(i)*800*time.Millisecond, i%1000
			if group < 5 {
				reason, ago = storage.EndTimeout, time.Duration(group+1)*time.Hour
			} else if i%21 == 0 {
				reason = storage.EndTimeout
			}
			h.session(fmt.Sprintf("unit-%06d", i), 25*time.Hour, ago, reason, storage.Offline, func(s *storage.Session) {
				s.Group = fmt.Sprintf("site-%03d", group)
			})
		}
	})
	p := open(b, s.url)
	p.waitLoaded()
	step := func(name string, do func(i int)) {
		const rounds = 5
		start := time.Now()
		for i := range rounds {
			do(i)
		}
		b.ReportMetric(float64(time.Since(start).Milliseconds())/rounds, name+"-ms")
	}
	// watch leaves the page open for a while, in which change is called twice a second.
	watch := func(name string, change func(i int)) {
		const ticks, tick = 60, 500 * time.Millisecond
		start, used := time.Now(), cpuTime(b)
		for i := range ticks {
			change(i)
			time.Sleep(tick)
		}
		b.ReportMetric(100*float64(cpuTime(b)-used)/float64(time.Since(start)), name+"-cpu-%")
	}
	for b.Loop() {
		step("first-view", func(int) { p.Do(chromedp.Navigate(s.url)); p.waitRows(25) })
		step("whole-view", func(int) { p.Do(chromedp.Navigate(s.url)); p.waitRows(25); p.waitLoaded() })
		b.ReportMetric(browsertest.Eval[float64](p.Tab, `document.querySelectorAll("*").length`), "elements")
		b.ReportMetric(browsertest.Eval[float64](p.Tab, `import("./redraw.js").then(({ redraw }) => {
			const start = performance.now();
			for (let i = 0; i < 50; i++) redraw(), document.body.offsetHeight;
			return (performance.now() - start) / 50;
		})`), "redraw-ms")
		watch("quiet", func(int) {})
		watch("changing", func(i int) { s.connect(fmt.Sprintf("unit-%06d", 50_000+i)) })
		b.Log(browsertest.Eval[string](p.Tab, `Object.entries(Object.groupBy(performance.getEntriesByType("resource").filter((r) => r.initiatorType === "fetch"),
			(r) => new URL(r.name).pathname)).map(([path, all]) => path + ": " + all.length + " requests, the quickest in " +
			Math.round(Math.min(...all.map((r) => r.duration))) + " ms").join("\n")`))
		step("page", func(i int) { p.press(".fleet", "Next"); p.WaitText(".fleet .pager", fmt.Sprintf("%d–", 26+25*i)) })
		step("search", func(i int) {
			id := fmt.Sprintf("%06d", 99_990+i)
			p.enter("#search", id)
			p.WaitText(".fleet tbody", id)
		})
		step("report", func(int) { p.visit("#/report"); p.waitCount(".report tbody tr", 1000); p.visit("#/alerts") })
		b.ReportMetric(browsertest.Eval[float64](p.Tab, "performance.memory.usedJSHeapSize / 1e6"), "heap-MB")
	}
}
