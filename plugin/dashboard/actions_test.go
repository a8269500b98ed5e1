package dashboard_test

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnAdminActs(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(h *history) { h.outage("pump", 4, time.Hour) })
	require.NoError(t, s.guard.SetTokens(tokens))
	device := s.connect("gw-07")
	p := open(t, s.url+"#/device?id=gw-07")
	p.signIn(adminToken)
	act := func(within, verb, outcome string) {
		p.press(within, verb)
		p.press("dialog", verb)
		p.WaitText("#outcome", outcome)
	}

	p.press("main", "Kick")
	p.WaitText("dialog", "Kick gw-07?")
	p.Do(chromedp.KeyEvent(kb.Enter)) // the focus is on Cancel
	p.waitCount("dialog", 0)
	require.NoError(t, device.Ping())

	s.hinder("kick", away)
	p.press("main", "Kick")
	p.press("dialog", "Kick")
	p.WaitText("dialog", "may or may not have been done")
	s.mend()
	p.press("dialog", "Kick")
	p.WaitText("#outcome", "Kicked gw-07.")
	p.WaitText(".state", "Offline")

	// The device comes back while the question is open.
	p.press("main", "Forget")
	p.WaitText("dialog", "Forget gw-07?")
	s.connect("gw-07")
	p.press("dialog", "Forget")
	p.WaitText("dialog", "Not done.")
	p.press("dialog", "Cancel")

	p.press("main", "Mute")
	p.enter("dialog input", "<b>firmware")
	p.checkWidths(t, "mute")
	p.press("dialog", "Mute")
	p.WaitText("#outcome", "Muted gw-07 until")
	assert.True(t, s.hook.Muted("gw-07", ""))
	p.visit("#/?group=north-field")
	act("main", "Mute", "Muted the group north-field until")
	p.WaitText(".fleet tbody tr", "Muted")
	p.visit("#/alerts")
	p.WaitText(".mutes", "<b>firmware")
	act(".mutes", "Unmute", "Ended the mute of the group north-field.")
	p.waitCount(".mutes tbody tr", 1)
	assert.False(t, s.hook.Muted("pump-000", "north-field"))

	p.visit("#/device?id=pump-000")
	act("main", "Forget", "Forgot pump-000.")
	p.visit("#/")
	p.press(".incidents", "4 devices")
	p.WaitText(".struck tbody", "Forgotten")

	// A reader sees no buttons.
	incident := p.fragment()
	p.press("header", "Sign out")
	p.signIn(readerToken)
	for _, fragment := range []string{"#/alerts", "#/device?id=gw-07", "#/?group=north-field", incident} {
		p.visit(fragment)
		p.waitLoaded()
		assert.Empty(t, p.texts(".action"), fragment)
	}

	p.press("header", "Sign out")
	p.signIn(adminToken)
	act("main", "Close", "Closed the incident.")
	p.WaitText(".facts", "token:ops")
	assert.Empty(t, p.texts(".action"))
}
