package dashboard_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/storage"
)

// To see the screenshots: go test -artifacts -outputdir DIR ./plugin/dashboard

const fits = `document.documentElement.scrollWidth <= document.documentElement.clientWidth`

func open(t testing.TB, url string) *browsertest.Tab {
	tab := browsertest.Open(t)
	tab.Do(chromedp.EmulateViewport(1280, 1010), chromedp.Navigate(url))
	return tab
}

func command[P, R any](cmd cdp.Command[P, R], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, cmd, params)
		return err
	})
}

func scheme(name string) chromedp.Action[chromedp.Void] {
	return command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
	})
}

func press(tab *browsertest.Tab, label string) {
	// A button that is still hidden has its text, but takes no focus.
	tab.Wait(fmt.Sprintf(`[...document.querySelectorAll("button")].find((b) =>
		b.innerText.startsWith(%q) && !b.focus() && document.activeElement === b)`, label))
	tab.Do(chromedp.KeyEvent(kb.Enter))
}

func waitRows(tab *browsertest.Tab, n int) {
	tab.Wait(fmt.Sprintf(`document.querySelectorAll("tbody tr").length === %d`, n))
}

func TestFleet(t *testing.T) {
	s := newFleet(t)
	tab := open(t, s.url)
	is := func(expression string) bool { return browsertest.Eval[bool](tab, expression) }

	for state, n := range map[string]string{"online": "124", "stale": "2", "sleeping": "11", "overdue": "1", "offline": "4"} {
		tab.Wait(fmt.Sprintf(`document.querySelector("[data-state=%s] .figure")?.innerText === %q`, state, n))
	}
	tab.WaitText(".fleet tbody tr", "Stale")
	tab.Do(chromedp.Reload()) // now that the audit has caught up
	tab.WaitText(".incidents .open", "12 devices in north-field went silent")
	tab.WaitText("#audit", "Audit lag")
	tab.Wait(`document.querySelector(".strip .broker_down") && document.querySelector(".chart .bar:not([height='0'])")`)
	tab.Screenshot("fleet")
	assert.False(t, is(`document.querySelector(".broker, #node strong") !== null`), "there can be no other broker")

	press(tab, "Next")
	tab.WaitText(".card-foot", "26–50")
	press(tab, "24 hours")
	tab.WaitText(".note", "by 15 minutes")
	press(tab, "Next")
	tab.WaitText(".card-foot", "51–75") // the chart's range has left the page alone
	press(tab, "Problems only")
	waitRows(tab, 7)
	tab.Do(scheme("dark"))
	tab.Screenshot("fleet-dark")
	tab.Do(scheme("light"), chromedp.EmulateViewport(360, 1400))
	assert.True(t, is(fits), "the fleet fits a phone")
	tab.Screenshot("fleet-phone")
	press(tab, "Offline")
	waitRows(tab, 4)

	tab.Do(chromedp.KeyEvent("/" + kb.Backspace + "MP-03")) // unlike a keyboard, chromedp types the slash as well
	waitRows(tab, 1)
	tab.Do(chromedp.KeyEvent("\t\t" + kb.Enter))
	tab.WaitText(".why", "11 others in north-field went silent")
	assert.True(t, is(fits), "a device fits a phone")
	tab.Screenshot("device-phone")

	india := command(emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Kolkata"})
	tab.Do(chromedp.EmulateViewport(1280, 1010), india, chromedp.Reload())
	tab.WaitText(".why", "UTC+05:30")
	tab.WaitText("tbody", "GMT+5:30")
	tab.Screenshot("device")
	press(tab, "Times in")
	tab.WaitText(".why", "UTC.")

	tab.Wait(`!history.back()`)
	tab.Wait(`document.querySelector("#search")?.value === "MP-03"`)

	tab.Wait(`location.hash = "#/device?id=pump-3"`)
	tab.WaitText(".empty", "Did you mean pump-03")
	tab.Screenshot("unknown")
}

func TestSeveralBrokers(t *testing.T) {
	const far = "<b>keepwatch-7d9f8b6c5-x2x4q.eu-west"
	url := pgtest.URL(t)
	a, b, gone := sharedSite(t, url, "edge-a"), sharedSite(t, url, far), sharedSite(t, url, "edge-c")
	a.connect("meter-001")
	gone.connect("pump-01")
	gone.connect("meter-002")
	require.NoError(t, gone.hook.Stop())
	b.connect("meter-002")

	tab := open(t, a.url)
	tab.WaitText("#node", "Broker edge-a")
	tab.WaitText(".incidents", "Broker edge-c was stopped")
	tab.WaitText(".fleet tbody tr:nth-child(2) .broker", "edge-a")
	tab.WaitText(".fleet tbody tr:nth-child(3) .broker", far)
	tab.WaitText(".fleet tbody tr:nth-child(3)", "≤")
	tab.Wait(`document.querySelector(".fleet").innerText.match(/≤/g)?.length === 1`)
	tab.Screenshot("shared")
	tab.Do(chromedp.EmulateViewport(1000, 800))
	tab.Screenshot("shared-tablet")
	tab.Do(chromedp.EmulateViewport(360, 1300))
	assert.True(t, browsertest.Eval[bool](tab, fits), "the fleet fits a phone")
	tab.Screenshot("shared-phone")

	tab.Do(chromedp.Navigate(b.url + "#/device?id=meter-002"))
	tab.WaitText(".facts", far)
	tab.WaitText("tbody tr:nth-child(2) .broker", "edge-c")
	assert.True(t, browsertest.Eval[bool](tab, fits), "a device fits a phone")
	tab.Screenshot("shared-device-phone")
	tab.Do(chromedp.EmulateViewport(1280, 800))
	tab.Screenshot("shared-device")
}

func TestFirstDeviceWithMarkupInItsID(t *testing.T) {
	const id = `<img src=x onerror="document.title='run'">/../%2F?a=b&c#` + "\u202e"
	const shown = `<img src=x onerror="document.title='run'">/../%2F?a=b&c#\u{202e}`
	s := newSite(t, nil)
	tab := open(t, s.url)
	tab.WaitText(".fleet", "No devices yet")
	tab.WaitText(".chart", "No timeouts")
	tab.Screenshot("empty")

	s.connect(id)
	tab.WaitText(".fleet a", shown)
	tab.Do(chromedp.Click(".fleet a"))
	tab.WaitText("h1", shown)
	tab.WaitText(".why", "<img src=x")
	tab.Screenshot("markup")
	assert.Zero(t, browsertest.Eval[int](tab, `document.querySelectorAll("main img").length`))
	assert.Equal(t, "TypeError", browsertest.Eval[string](tab, `try { document.body.innerHTML = "<b>" } catch (e) { e.name }`),
		"the policy forbids parsing markup")
	assert.True(t, browsertest.Eval[bool](tab, `performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))
}

func TestLocks(t *testing.T) {
	s := newSite(t, nil)
	tab := open(t, s.url)
	const hidden = `document.querySelector(".locks")?.hidden`
	tab.WaitText(".fleet", "No devices yet")
	tab.Wait(hidden)

	acquire := func(name, owner string) (lock.Grant, error) {
		who := lock.Claimant{Identity: "token:jobs", Owner: owner}
		return s.locks.Acquire(t.Context(), lock.Request{Name: name, Claimant: who, TTL: time.Hour, Wait: time.Hour})
	}
	for i := range 11 {
		_, err := acquire(fmt.Sprintf("group/site-%02d", i), fmt.Sprint("controller-", i))
		require.NoError(t, err)
	}
	var waiters sync.WaitGroup
	t.Cleanup(waiters.Wait)
	for _, owner := range []string{"<b>ann", "bo"} {
		waiters.Go(func() { _, _ = acquire("group/site-00", owner) })
	}
	for _, text := range []string{"group/site-00", "controller-0", "token:jobs", "<b>ann", "bo"} {
		tab.WaitText(".locks tbody tr", text)
	}
	tab.WaitText(".locks", "The first 10 locks")
	tab.Screenshot("locks")

	tab.Do(chromedp.Click(".locks input"), chromedp.KeyEvent("group/site-1"))
	tab.WaitText(".locks tbody tr", "controller-10")
	tab.Do(chromedp.KeyEvent("x"))
	tab.WaitText(".locks", "No held lock")
}

func TestTokenAndLostLink(t *testing.T) {
	const secret = "0123456789abcdef"
	s := newSite(t, nil)
	require.NoError(t, s.guard.SetTokens([]api.Token{{Name: "wall", Role: api.ReadOnly, Secret: secret}}))
	s.connect("gw-07")
	tab := open(t, s.url)
	tab.WaitText("h1", "needs a token")
	tab.Do(chromedp.KeyEvent("wrong" + kb.Enter))
	tab.WaitText(".refused", "did not accept")
	tab.Screenshot("sign-in")
	tab.Do(chromedp.KeyEvent(secret + kb.Enter))
	tab.WaitText(".fleet", "gw-07")

	s.unplugged.Store(true)
	tab.WaitText("#trouble", "not answering")
	tab.WaitText(".fleet", "gw-07")
	tab.Screenshot("disconnected")
	s.unplugged.Store(false)
	tab.WaitText("#link", "Live")

	press(tab, "Sign out")
	tab.WaitText("h1", "needs a token")
	assert.NotContains(t, browsertest.Eval[string](tab, "document.body.innerText"), "gw-07")
}

func TestUnsavedMQTTStateIsShown(t *testing.T) {
	s := newSite(t, nil)
	s.diskFull.Store(true)
	tab := open(t, s.url)
	tab.WaitText("#trouble", "MQTT state cannot be saved")
	tab.WaitText("#trouble", "disk full")
}

func TestPageFromElsewhereCannotAct(t *testing.T) {
	s := newSite(t, nil)
	device := s.connect("gw-07")
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>hello") }))
	t.Cleanup(elsewhere.Close)
	tab := open(t, elsewhere.URL)

	attempt := func(route, options string) string {
		return browsertest.Eval[string](tab, fmt.Sprintf(`fetch(%q, %s).then((r) => r.text(), () => "")`, s.url+"api/v1/"+route, options))
	}
	assert.Empty(t, attempt("devices", `{}`))
	assert.Empty(t, attempt("kick", `{method: "POST", mode: "no-cors", body: '{"client_id":"gw-07"}'}`))
	assert.NoError(t, device.Ping())
}

// BenchmarkLargeFleet times what a user waits for, at 100,000 devices.
func BenchmarkLargeFleet(b *testing.B) {
	s := newSite(b, func(h *history) {
		for i := range 100_000 {
			reason, ago := storage.EndDisconnect, time.Duration(i)*800*time.Millisecond
			if i%20 == 0 {
				reason = storage.EndTimeout
			}
			h.session(fmt.Sprintf("meter-%06d", i), 25*time.Hour, ago, reason, storage.Offline)
		}
	})
	tab := open(b, s.url)
	step := func(name string, do func(i int)) {
		const rounds = 10
		start := time.Now()
		for i := range rounds {
			do(i)
		}
		b.ReportMetric(float64(time.Since(start).Milliseconds())/rounds, name+"-ms")
	}
	for b.Loop() {
		step("load", func(int) { tab.Do(chromedp.Navigate(s.url)); waitRows(tab, 25) })
		tab.Wait(`!new PerformanceObserver((l) => window.janks += l.getEntries().length).observe({type: "longtask"}) && !(window.janks = 0)`)
		step("page", func(i int) { press(tab, "Next"); tab.WaitText(".card-foot", fmt.Sprintf("%d–", 26+25*i)) })
		step("search", func(i int) {
			id := fmt.Sprintf("%06d", 99_990+i)
			tab.Wait(fmt.Sprintf(`(search.value = %q) && search.dispatchEvent(new Event("input"))`, id))
			tab.WaitText("tbody", id)
		})
		b.ReportMetric(browsertest.Eval[float64](tab, "janks"), "long-tasks")
		b.ReportMetric(browsertest.Eval[float64](tab, "performance.memory.usedJSHeapSize / 1e6"), "heap-MB")
	}
}
