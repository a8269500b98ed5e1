package dashboard_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/storage"
)

// To see the screenshots: go test -artifacts -outputdir DIR ./plugin/dashboard

// spills lists the text of whatever is cut off, or reaches out of its box.
const spills = `[...document.querySelectorAll("html, .card, .panel > div, .tile, .site, td")]
	.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.tagName + " " + e.innerText.slice(0, 40))`

// checkWidths looks at the page in widths from a small phone's to a desktop's.
func (p page) checkWidths(t *testing.T, name string) {
	t.Helper()
	for _, width := range []int64{320, 390, 860, 1024, 1920} {
		p.Do(chromedp.EmulateViewport(width, 900))
		assert.Empty(t, browsertest.Eval[[]string](p.Tab, spills), "%s at %d px", name, width)
		for _, scheme := range []string{"dark", "light"} {
			p.Do(media("screen", scheme))
			p.Screenshot(fmt.Sprintf("%s-%d-%s", name, width, scheme))
		}
	}
}

// unnamed lists the controls that a screen reader could not announce.
const unnamed = `[...document.querySelectorAll("a, button, input, select, [role=img]")]
	.filter((e) => !e.ariaLabel && !e.labels?.length && !e.textContent.trim()).map((e) => e.outerHTML)`

func TestEveryPageFitsEveryWidth(t *testing.T) {
	t.Parallel()
	s := newFleet(t)
	_, err := s.hook.Mute(t.Context(), storage.MuteRequest{MuteTarget: storage.MuteTarget{Group: "orchard"}, For: time.Hour, Reason: "New batteries"})
	require.NoError(t, err)
	p := open(t, s.url)
	check := func(name string) {
		p.waitLoaded()
		p.checkWidths(t, name)
		assert.Empty(t, browsertest.Eval[[]string](p.Tab, unnamed), name)
		assert.Len(t, p.texts("h1"), 1, name)
	}
	p.WaitText(".fleet", "Stale")
	check("fleet")
	p.press(".incidents", "12 devices")
	p.WaitText("h1", "Incident")
	check("incident")
	for name, fragment := range map[string]string{
		"group": "#/?ungrouped=true", "device": "#/device?id=pump-03", "incidents": "#/incidents",
		"alerts": "#/alerts", "refusals": "#/refusals", "advice": "#/advice", "report": "#/report",
	} {
		p.visit(fragment)
		check(name)
	}

	p.Do(chromedp.EmulateViewport(320, 900))
	p.visit("#/?state=offline")
	p.WaitText(".fleet tbody tr:first-child", "Timeout")
	p.WaitText(".fleet tbody tr:last-child", "Said goodbye")
}
