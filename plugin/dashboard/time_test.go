package dashboard_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/storage"
)

func TestTimesAcrossDaylightSaving(t *testing.T) {
	t.Parallel()
	// Whenever this runs, one of the first two is on the other side of a change.
	went := []struct{ id, utc, local string }{
		{"summer", "2025-10-12 18:00:00", "2025-10-12 14:00:00"},
		{"winter", "2025-12-12 18:00:00", "2025-12-12 13:00:00"},
		{"before", "2025-11-02 05:30:00", "2025-11-02 01:30:00 -04:00"},
		{"after", "2025-11-02 06:30:00", "2025-11-02 01:30:00 -05:00"},
	}
	s := newSite(t, func(h *history) {
		for _, d := range went {
			at, err := time.Parse(time.DateTime, d.utc)
			require.NoError(t, err)
			h.session(d.id, h.now.Sub(at), h.now.Sub(at), storage.EndDisconnect, storage.Offline)
		}
	})
	p := open(t, s.url, inZone("America/New_York"))
	p.WaitText("#zone", "Times in America/New_York")
	for _, d := range went {
		p.visit("#/device?id=" + d.id)
		p.WaitText(".sessions td", d.local)
		p.WaitText(".why", d.local[:len(time.DateTime)]+" America/New_York")
	}
	p.press("header", "Times in")
	p.WaitText(".sessions td", "2025-11-02 06:30:00")
	p.WaitText(".why", "2025-11-02 06:30:00 UTC")
}

func TestWeeksOfHistoryAndTheReport(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	zone, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	november := time.Date(2025, 11, 1, 0, 0, 0, 0, zone) // has 721 hours
	s := newSite(t, func(h *history) {
		start := h.now.Sub(november)
		h.session("meter-1", start+day, 41*day, storage.EndDisconnect, storage.Offline)
		h.session("pump-1", start+day, start-721*time.Hour/2, storage.EndConnectionLost, storage.Offline)
		for from := 40 * day; from > 0; from -= 6 * time.Hour {
			h.session("meter-1", from, from-5*time.Hour, storage.EndTimeout, storage.Offline)
		}
	})
	require.NoError(t, s.guard.SetTokens(tokens))
	downloads := t.TempDir()
	p := open(t, s.url+"#/device?id=meter-1&range=30d", inZone(zone.String()),
		command(browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads}))
	p.signIn(readerToken)
	p.Wait(`document.querySelectorAll(".day .strip .down").length > 50`)
	p.WaitText(".stack .facts", "83.")
	p.press(".sessions", "Next")
	p.WaitText(".sessions .pager", "11–20")
	p.checkWidths(t, "weeks")

	p.visit("#/report?month=2025-11")
	p.WaitText(".report .facts", "2025-12-01 00:00:00")
	assert.Equal(t, []string{"harbour", "100%", "north-field", "50%"}, p.texts(".report td:is(:nth-child(1), :nth-child(3))"))

	s.hinder("group-uptime", away)
	p.press(".report", "Download CSV")
	p.WaitText(".report", "Not downloaded")
	s.mend()
	p.press(".report", "Download CSV")
	var csv []byte
	require.Eventually(t, func() bool {
		csv, _ = os.ReadFile(filepath.Join(downloads, "uptime-2025-11.csv"))
		return len(csv) > 0
	}, 30*time.Second, 20*time.Millisecond)
	assert.Contains(t, string(csv), "north-field,1,0.5")
	assert.Contains(t, string(csv), zone.String())

	const paper = 700 // A4, less its margins
	p.Do(chromedp.EmulateViewport(paper, 900), media("print", "dark"))
	assert.Empty(t, browsertest.Eval[[]string](p.Tab, spills))
	assert.False(t, p.is(`[...document.querySelectorAll("nav, main button")].some((e) => e.checkVisibility())`))
	assert.True(t, p.is(`getComputedStyle(document.body).backgroundColor === "rgb(255, 255, 255)"`))
	p.Screenshot("report-print")
}
