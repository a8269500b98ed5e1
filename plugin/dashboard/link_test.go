package dashboard_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/api"
)

const (
	readerToken = "reader-0123456789"
	adminToken  = "admin-0123456789"
	locksToken  = "locks-0123456789"
)

var tokens = []api.Token{
	{Name: "ops", Role: api.Admin, Secret: adminToken},
	{Name: "jobs", Role: api.Locks, Secret: locksToken},
	{Name: "wall", Role: api.ReadOnly, Secret: readerToken},
}

func (p page) signIn(token string) { p.enter("#token", token+kb.Enter) }

func TestSigningInAndOut(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	require.NoError(t, s.guard.SetTokens(tokens))
	s.connect("gw-07")
	p := open(t, s.url)
	for token, fault := range map[string]string{
		"wrong":                 "does not know that token",
		locksToken:              `"jobs" has the role locks`,
		"Bearer " + readerToken: `without "Bearer"`,
		"пароль":                "only ASCII",
	} {
		p.signIn(token)
		p.WaitText("#fault", fault)
	}
	p.checkWidths(t, "sign-in")

	p.signIn(readerToken)
	p.WaitText(".fleet", "gw-07")
	require.NoError(t, s.guard.SetTokens(tokens[:2]))
	p.WaitText("#fault", "Your token has been withdrawn")
	assert.NotContains(t, p.text(), "gw-07")

	p.signIn(adminToken)
	p.press(".fleet", "gw-07")
	p.WaitText(".why", "gw-07")
	s.hinder("", hung)
	p.press("header", "Sign out")
	assert.Equal(t, []string{"This broker needs a token"}, p.texts("h1"), "at once, and without the broker")
	assert.NotContains(t, p.text(), "gw-07")
	assert.True(t, p.is(`sessionStorage.length === 0`))

	p.enter("#token", "half")
	p.WaitText("#trouble", "not answering")
	assert.True(t, p.is(`token.value === "half"`), "typed text survives")
}

const (
	oldRows     = `document.querySelector(".fleet > .panel").dataset.state === "old"`
	currentRows = `document.querySelector(".fleet > .panel").dataset.state === "current"`
)

func TestABrokerThatIsAwayAndRestarts(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.connect("gw-07")
	p := open(t, s.url)
	p.Wait(`document.querySelector(".fleet .strip")`)

	// One route fails.
	s.hinder("timelines", away)
	s.connect("gw-08")
	p.WaitText(".history", "Could not read the last 24 hours")
	s.connect("gw-09")
	p.waitRows(3)
	p.Wait(currentRows + ` && trouble.hidden`)

	s.hinder("", away)
	p.WaitText("#trouble", "not answering")
	p.WaitText(".fleet .age", "Not current: the devices as of")
	p.waitRows(3)
	p.Screenshot("away")
	ages := p.texts(".fleet time")
	p.Wait(`(Date.now = ((real) => () => real() + 3600e3)(Date.now))`)
	p.press("header", "Times in")
	assert.Equal(t, ages, p.texts(".fleet time"), "an hour later, old rows claim no longer a silence")
	p.enter("#search", "08")
	p.WaitText(".fleet .age", "Could not read the devices")
	p.waitRows(0)

	require.NoError(t, s.server.Close())
	s.start()
	s.diskFull.Store(true)
	s.mend()
	p.WaitText("#link", "Live")
	p.waitRows(1)
	p.WaitText(".fleet tbody", "Shutdown")
	p.WaitText("#trouble", "MQTT state cannot be saved, so messages that need saving are not acknowledged: disk full")
	s.hookDown.Store(true)
	p.WaitText("#trouble", "The alerts of on-call have not reached webhook since")
	assert.True(t, p.is(`document.activeElement === search && search.value === "08"`))
}

func TestABrokerThatIsSlowOrHung(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.connect("gw-07")
	s.connect("gw-08")
	p := open(t, s.url)
	p.waitRows(2)

	release := make(chan struct{})
	s.hinder("devices", heldUntil(release))
	p.Wait(oldRows)
	p.WaitText("#link", "Live")
	p.enter("#search", "07")
	p.WaitText(".fleet", "Loading…")
	p.waitRows(0)
	p.Do(chromedp.KeyEvent(kb.Backspace + "8"))
	p.Wait(`location.hash === "#/?search=08"`)
	close(release)
	p.waitRows(1)
	assert.Equal(t, []string{"gw-08"}, p.texts(".fleet tbody a"), "the answer is to the latest question")

	s.hinder("", hung)
	p.WaitText("#trouble", "not answering. What you see is from")
	p.Wait(oldRows)
}
