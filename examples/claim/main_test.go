package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

func TestTwoTabs(t *testing.T) {
	locks, err := lock.NewManager(t.Context(), lock.NewMemory(nil, nil, 0))
	require.NoError(t, err)
	t.Cleanup(locks.Close)
	h := site(locks)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "depot/re") { // whoever claims it is cut off
			panic(http.ErrAbortHandler)
		}
		h.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	claim := func(tab *browsertest.Tab, owner, group string) {
		tab.WaitText(group, "Free")
		tab.Wait(fmt.Sprintf(`(owner.value = %q) && !document.querySelector("%s button").click()`, owner, group))
		tab.WaitText(group, "Yours")
	}

	bo := browsertest.Open(t)
	ann := bo.NewTab()
	ann.Do(chromedp.Navigate(web.URL))
	bo.Do(chromedp.Navigate(web.URL))
	claim(ann, "<b>Ann", "#harbour")
	claim(bo, "Bo", "#depot")
	bo.WaitText("#harbour", "Taken by <b>Ann")
	bo.Wait(`document.querySelector("#harbour button").disabled`)
	ann.WaitText("#depot", "Taken by Bo")
	ann.Screenshot("two-claims")

	bo.WaitText("#notice", "You lost your claim")
	ann.WaitText("#depot", "Free")
	ann.WaitText("#harbour", "Yours") // the older claim, kept by its heartbeats

	ann.Close()
	claim(bo, "Bo", "#harbour")
	assert.Equal(t, map[lock.EndReason]int64{lock.Expired: 1, lock.Released: 1}, locks.Stats().Ended)
}
