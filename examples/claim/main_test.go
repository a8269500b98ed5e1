package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// A server serves the site, and can restart.
type server struct {
	t     *testing.T
	locks atomic.Pointer[lock.Manager]
}

func newServer(t *testing.T) *server {
	t.Parallel()
	s := &server{t: t}
	s.restart()
	return s
}

func (s *server) restart() {
	locks, err := newLocks(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(locks.Close)
	s.locks.Store(locks)
}

// A link carries a request to the server, by calling pass. The answer leaves when it returns.
type link func(r *http.Request, pass func())

func direct(_ *http.Request, pass func()) { pass() }

func cut() { panic(http.ErrAbortHandler) }

// visit loads the page in a tab that reaches the server over a link of its own.
func (s *server) visit(tab *browsertest.Tab, over link) *browsertest.Tab {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		over(r, func() { site(s.locks.Load()).ServeHTTP(w, r) })
	}))
	s.t.Cleanup(web.Close)
	tab.Do(chromedp.Navigate(web.URL))
	return tab
}

func click(tab *browsertest.Tab, owner, group string) {
	tab.Wait(fmt.Sprintf(`((button) => !button.disabled && (owner.value = %q) && !button.click())(document.querySelector("%s button"))`, owner, group))
}

func claim(tab *browsertest.Tab, owner, group string) {
	tab.WaitText(group, "Free")
	click(tab, owner, group)
	tab.WaitText(group, "Yours")
}

func TestTwoTabs(t *testing.T) {
	s := newServer(t)
	var away atomic.Bool
	bo := s.visit(browsertest.Open(t), func(_ *http.Request, pass func()) {
		if away.Load() {
			cut()
		}
		pass()
	})
	ann := s.visit(bo.NewTab(), direct)
	claim(ann, "<b>Ann", "#harbour")
	claim(bo, "Bo", "#depot")
	bo.WaitText("#harbour", "Taken by <b>Ann")
	bo.Wait(`document.querySelector("#harbour button").disabled`)
	ann.WaitText("#depot", "Taken by Bo")

	away.Store(true)
	bo.Wait(`!away.hidden`)
	bo.WaitText("#harbour", "Unknown")
	bo.WaitText("#notice", "You lost your claim")
	bo.WaitText("#depot", "Unknown")
	ann.WaitText("#depot", "Free")
	ann.WaitText("#harbour", "Yours") // the older claim, kept by its heartbeats

	away.Store(false)
	ann.Close()
	claim(bo, "Bo", "#harbour")
	bo.Wait(`away.hidden`)
	assert.Equal(t, map[lock.EndReason]int64{lock.Expired: 1, lock.Released: 1}, s.locks.Load().Stats().Ended)
}

func TestARestartIsNoticedWithoutAHeartbeat(t *testing.T) {
	s := newServer(t)
	var away atomic.Bool
	released := make(chan struct{})
	onRelease := sync.OnceFunc(func() { close(released) })
	first := s.visit(browsertest.Open(t), func(r *http.Request, pass func()) {
		if strings.HasSuffix(r.URL.Path, "/release") {
			defer onRelease()
		} else if away.Load() || strings.HasSuffix(r.URL.Path, "/renew") {
			cut()
		}
		pass()
	})
	second := s.visit(first.NewTab(), direct)
	claim(first, "Ann", "#depot")
	away.Store(true)
	s.restart()
	claim(second, "Ann", "#depot")
	away.Store(false)
	first.WaitText("#notice", "You lost your claim.")
	<-released
	assert.Empty(t, s.locks.Load().Stats().Ended, "giving up the old grant does not end the new one")
	first.WaitText("#depot", "Taken by Ann")
	second.WaitText("#depot", "Yours")
}

func TestAnAnswerThatIsLostOrSlowStillGivesTheClaim(t *testing.T) {
	s := newServer(t)
	var tries atomic.Int32
	tab := s.visit(browsertest.Open(t), func(r *http.Request, pass func()) {
		pass()
		if !strings.HasSuffix(r.URL.Path, "/acquire") {
			return
		}
		if tries.Add(1) <= 2 { // the browser itself may repeat one
			cut()
		}
		time.Sleep(2400 * time.Millisecond)
	})
	claim(tab, "Ann", "#depot")
	assert.Empty(t, browsertest.Eval[string](tab, "notice.textContent"))
	assert.Empty(t, s.locks.Load().Stats().Ended)
}

func TestADoubleClickIsOneClaim(t *testing.T) {
	s := newServer(t)
	tab := s.visit(browsertest.Open(t), direct)
	tab.WaitText("#depot", "Free")
	// Both clicks happen now, but the page gets the second only once it has the grant.
	tab.Wait(`(window.clicks = [0, 1].map(() => new MouseEvent("click"))) && depot.lastChild.dispatchEvent(clicks[0])`)
	tab.WaitText("#depot", "Yours")
	tab.Wait(`depot.lastChild.dispatchEvent(clicks[1])`)
	assert.Equal(t, "Release", browsertest.Eval[string](tab, "depot.lastChild.textContent"))
}

func TestOnAPhoneANameIsNeededAndKept(t *testing.T) {
	s := newServer(t)
	tab := s.visit(browsertest.Open(t), direct)
	tab.Do(chromedp.EmulateViewport(320, 640))
	click(tab, "   ", "#depot")
	assert.Contains(t, browsertest.Eval[string](tab, "depot.innerText"), "Free")

	tab.Wait(`(owner.value = "Ann") && owner.dispatchEvent(new Event("input"))`)
	tab.Do(chromedp.Reload())
	tab.Wait(`owner.value === "Ann"`)
	claim(tab, "Ann", "#depot")
	assert.Greater(t, browsertest.Eval[int](tab, "depot.children[1].offsetWidth"), 200)
	assert.Equal(t, 320, browsertest.Eval[int](tab, "document.documentElement.scrollWidth"))
	tab.Screenshot("phone")
}
