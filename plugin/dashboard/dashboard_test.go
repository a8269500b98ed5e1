package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

func TestFleet(t *testing.T) {
	t.Parallel()
	s := newFleet(t)
	p := open(t, s.url)
	for state, n := range map[string]int{"online": 128, "stale": 2, "sleeping": 11, "overdue": 1, "offline": 5, "never_seen": 1} {
		p.waitTile(state, n)
	}
	p.WaitText(".incidents .open", "12 devices in north-field went silent")
	p.WaitText(".incidents .open", "pump-03 (Borehole pump)")
	p.Wait(`document.querySelector(".strip .broker_down") && document.querySelector(".chart .bar:not([height='0'])")`)
	assert.False(t, p.is(`document.querySelector(".broker, #node strong")`), "there can be no other broker")

	// Sites lead to their devices.
	p.WaitText(".site", "12 devices, 4 problems")
	p.press(".sites", "depot")
	p.waitTile("stale", 2)
	p.waitRows(3)
	p.WaitText(".fleet", "Main valve")
	p.press("main", "← All sites")
	p.press(".sites", "In no group")
	p.waitRows(5)
	p.WaitText(".fleet", "through hub")
	p.press(".fleet", "hub")
	p.WaitText(".stack .fleet", "hub/door")

	// The address holds the page of the list, and what was typed.
	p.visit("#/")
	p.search("METER")
	p.press(".fleet", "Next")
	p.WaitText(".fleet .pager", "26–50")
	p.press(".fleet", "meter-030")
	p.WaitText(".why", "meter-030")
	for _, disturb := range []func(){
		func() { p.Wait(`!history.back()`) },
		func() { p.Do(chromedp.Reload()) },
		func() { p.press("header", "Times in") },
		func() { p.press("main", "24 hours"); p.WaitText(".note", "by 15 minutes") },
	} {
		disturb()
		p.WaitText(".fleet .pager", "26–50")
		p.WaitText(".fleet tbody tr", "meter-025")
		assert.True(t, p.is(`search.value === "METER"`))
	}
	p.press(".fleet", "Previous")
	p.WaitText(".fleet .pager", "1–25")

	// An address that was written by hand.
	p.visit("#/?problems=false&state=Offline")
	p.waitRows(5)
	assert.Equal(t, []string{"Offline", "Offline only", "1 hour"}, p.texts(`[aria-pressed=true] .badge, [aria-pressed=true]:not(.tile)`))
	p.press("main", "Problems only")
	p.waitRows(4)
	p.Do(chromedp.KeyEvent("/"))
	assert.True(t, p.is(`document.activeElement === search`))

	for fragment, texts := range map[string][]string{
		"#/?state=gone":             {"want one of online"},
		"#/?group=harbor":           {"Did you mean harbour"},
		"#/nowhere":                 {"No such page"},
		"#/incident?id=0":           {"Not a known incident"},
		"#/device?id=pump-3":        {"Did you mean pump-03"},
		"#/device?id=Borehole+pump": {"11 others in north-field went silent", "floor\ncellar", "4 are still missing", "Timeout"},
		"#/device?id=valve-1":       {"Never seen", "No sessions"},
		"#/device?id=valve-9":       {"refused"},
		"#/refusals":                {"valve-9", "Wrong user or password", "21"},
		"#/advice":                  {urnA, "Set the keepalive to 10 s"},
		"#/alerts":                  {"webhook: firing, failing after 7 attempts", "status 502", "When it was resolved: meter-007 is back", "webhook: resolved, delivered"},
	} {
		p.visit(fragment)
		for _, text := range texts {
			p.WaitText("main", text)
		}
	}
	p.visit("#/alerts?only=open")
	p.waitCount(".alerts tbody tr", 1)
}

func TestTheLargestOutageStaysInView(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(h *history) {
		h.outage("meter", 130, 26*time.Hour)
		h.outage("pump", 3, 20*time.Minute)
		h.outage("cam", 3, 10*time.Minute)
	})
	// The banner's own turn, every 10 s, never comes. So it must follow the counts.
	p := open(t, s.url, command(cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{
		Source: `{ const later = setTimeout; setTimeout = (f, delay) => delay === 10000 ? 0 : later(f, delay) }`,
	}))
	p.WaitText(".incidents .open", "130 devices in harbour")
	p.waitCount(".incidents .open", 3)

	s.connect("meter-000")
	p.waitTile("online", 1)
	p.press(".incidents", "126 more")
	p.WaitText(".struck tbody tr", "meter-001")
	assert.NotContains(t, p.text(), "pump-")
	p.press(".struck", "Returned")
	p.waitCount(".struck tbody tr", 1)
	p.WaitText(".struck tbody tr", "meter-000")
}

func TestIDsAreTextAndCanBeToldApart(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='run'">/../%2F?a=b&c#`
	long := strings.Repeat("x", 200)
	s := newSite(t, nil)
	p := open(t, s.url)
	p.WaitText(".fleet", "mosquitto_sub -h "+strings.Replace(s.mqtt, ":", " -p ", 1))
	p.WaitText(".chart", "No timeouts")

	shown := map[string]string{
		markup + "\u202e": markup + `\u{202e}`, "a b": "a b", "a  b": "a␣␣b", " a b": "␣a b", "   ": "␣␣␣", "a\u00a0b": `a\u{a0}b`,
		"a␣␣b": `a\u{2423}\u{2423}b`, "Датчик": "Датчик", long + "1" + long: "", long + "2" + long: "",
		"caf\u00e9": "caf\u00e9", "cafe\u0301": `cafe\u{301}`, "gw": "gw", "gw\ufe0f": `gw\u{fe0f}`, "\u212a": `\u{212a}`, "नमस्ते": "नमस्ते",
	}
	for id := range shown {
		s.connect(id)
	}
	p.waitRows(len(shown))
	distinct := map[string]bool{}
	for _, text := range p.texts(".fleet tbody a") {
		distinct[text] = true
	}
	assert.Len(t, distinct, len(shown))
	for id, text := range shown {
		assert.True(t, text == "" || distinct[text], "%q is shown as %q", id, text)
	}

	for typed, text := range map[string]string{"датчик": "Датчик", "   ": "␣␣␣", "<img ": markup} {
		p.search(typed)
		p.waitRows(1)
		p.press(".fleet", text)
		p.WaitText("h1", text)
		p.WaitText(".state", "Online")
		assert.False(t, p.is(`document.querySelector("main img")`))
		p.visit("#/")
		p.waitRows(len(shown))
	}
	assert.Equal(t, []string{"נמל 7", "שער-1"}, browsertest.Eval[[]string](p.Tab, `import("./parts.js").then(({ sentence }) =>
		[...sentence('נמל 7: 4 devices went silent: Gate ("שער-1"), 3 more.').querySelectorAll("bdi")].map((name) => name.textContent))`),
		"a name that is written from right to left keeps its place")
	assert.Equal(t, "TypeError", browsertest.Eval[string](p.Tab, `try { document.body.innerHTML = "<b>" } catch (e) { e.name }`),
		"the policy forbids parsing markup")
	assert.True(t, p.is(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))
}

func TestSeveralBrokers(t *testing.T) {
	t.Parallel()
	const far = "<b>keepwatch-7d9f8b6c5-x2x4q.eu-west"
	database := pgtest.URL(t)
	a, b, gone := sharedSite(t, database, "edge-a"), sharedSite(t, database, far), sharedSite(t, database, "edge-c")
	a.connect("meter-001")
	gone.connect("pump-01")
	gone.connect("meter-002")
	require.NoError(t, gone.hook.Stop())
	b.connect("meter-002")

	p := open(t, a.url)
	p.WaitText("#node", "Broker edge-a")
	p.WaitText(".fleet tbody tr:nth-child(2) .broker", "edge-a")
	p.WaitText(".fleet tbody tr:nth-child(3) .broker", far)
	p.WaitText(".fleet tbody tr:nth-child(3)", "≤")
	p.Wait(`document.querySelector(".fleet").innerText.match(/≤/g)?.length === 1`)
	p.WaitText(".incidents", "Broker edge-c was stopped")
	p.checkWidths(t, "shared")

	p.visit("#/device?id=meter-002")
	p.WaitText(".facts", far)
	p.WaitText(".sessions tbody tr:nth-child(2) .broker", "edge-c")
	p.checkWidths(t, "shared-device")
	p.press("main", "Kick")
	p.press("dialog", "Kick")
	p.WaitText(".sessions tbody tr", "Kicked")
}

func TestLocks(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	p := open(t, s.url)
	p.waitLoaded()
	assert.False(t, p.is(`document.querySelector(".locks").checkVisibility() || document.querySelector(".sites").checkVisibility()`))

	const prefix = "controllers/europe-west/group/site-"
	acquire := func(name, owner string) (lock.Grant, error) {
		who := lock.Claimant{Identity: "token:jobs", Owner: owner}
		return s.hook.Locks().Acquire(t.Context(), lock.Request{Name: prefix + name, Claimant: who, TTL: time.Hour, Wait: time.Hour})
	}
	for i := range 11 {
		_, err := acquire(fmt.Sprintf("%02d", i), fmt.Sprint("controller-", i))
		require.NoError(t, err)
	}
	var waiters sync.WaitGroup
	t.Cleanup(waiters.Wait)
	for _, owner := range []string{"<b>ann", "bo"} {
		waiters.Go(func() { _, _ = acquire("00", owner) })
	}
	for _, text := range []string{prefix + "00", "controller-0", "token:jobs", "<b>ann", "bo"} {
		p.WaitText(".locks tbody tr", text)
	}
	p.checkWidths(t, "locks")
	p.press(".locks", "Next")
	p.WaitText(".locks tbody tr", "controller-10")

	p.enter(".locks input", prefix+"03")
	p.WaitText(".locks tbody tr", "controller-3")
	p.Do(chromedp.KeyEvent("x" + kb.Tab))
	p.WaitText(".locks", "No held lock")
	p.Do(chromedp.Reload())
	p.WaitText(".locks", "No held lock")
}

func TestPageFromElsewhereCannotAct(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	device := s.connect("gw-07")
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>hello") }))
	t.Cleanup(elsewhere.Close)
	p := open(t, elsewhere.URL)

	attempt := func(route, options string) string {
		return browsertest.Eval[string](p.Tab, fmt.Sprintf(`fetch(%q, %s).then((r) => r.text(), () => "")`, s.url+"api/v1/"+route, options))
	}
	assert.Empty(t, attempt("devices", `{}`))
	assert.Empty(t, attempt("kick", `{method: "POST", mode: "no-cors", body: '{"client_id":"gw-07"}'}`))
	assert.NoError(t, device.Ping())
}
