package dashboard_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/keepwatch/keepwatch/internal/testing/browsertest"
)

// A page is the dashboard in a browser.
type page struct{ *browsertest.Tab }

func open(t testing.TB, url string, first ...chromedp.Action[chromedp.Void]) page {
	tab := browsertest.Open(t)
	tab.Do(append(first, chromedp.EmulateViewport(1280, 1010), chromedp.Navigate(url))...)
	return page{tab}
}

func command[P, R any](cmd cdp.Command[P, R], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, cmd, params)
		return err
	})
}

func media(kind, scheme string) chromedp.Action[chromedp.Void] {
	return command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Media: kind, Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
}

func inZone(name string) chromedp.Action[chromedp.Void] {
	return command(emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: name})
}

// press focuses the first link or button within a selector whose text starts with label,
// and presses Enter. So whatever a test does can be done with a keyboard.
func (p page) press(within, label string) {
	// A control that is hidden, or behind a dialog, has its text but takes no focus.
	p.Wait(fmt.Sprintf(`[...document.querySelectorAll(%q)].find((c) =>
		c.innerText.startsWith(%q) && c.ariaDisabled !== "true" && !c.focus() && document.activeElement === c)`, within+" :is(a, button)", label))
	p.Do(chromedp.KeyEvent(kb.Enter))
}

// enter replaces the text of an input, by typing.
func (p page) enter(selector, text string) {
	p.Wait(fmt.Sprintf(`[...document.querySelectorAll(%q)].find((i) => !i.focus() && !i.select() && document.activeElement === i)`, selector))
	p.Do(chromedp.KeyEvent(text))
}

// search returns once the list of devices answers all of text.
func (p page) search(text string) {
	p.enter("#search", text)
	p.Wait(fmt.Sprintf(`new URLSearchParams(location.hash.split("?")[1]).get("search") === %q`, text))
	p.Wait(`document.querySelector(".fleet > .panel").matches("[data-state=current]:not([aria-busy])")`)
}

// visit returns once the page at a fragment of the address has replaced the last.
func (p page) visit(fragment string) {
	p.Wait(`document.querySelector("main h1")`)
	browsertest.Eval[bool](p.Tab, fmt.Sprintf(
		`new Promise((done) => { addEventListener("hashchange", () => done(true)); location.hash = %q })`, fragment))
}

func (p page) waitCount(selector string, n int) {
	p.Wait(fmt.Sprintf(`document.querySelectorAll(%q).length === %d`, selector, n))
}

func (p page) waitRows(n int) { p.waitCount(".fleet tbody tr", n) }

func (p page) waitTile(state string, n int) {
	p.Wait(fmt.Sprintf(`document.querySelector(".tile[data-state=%s] .figure")?.innerText === "%d"`, state, n))
}

// waitLoaded returns once every panel has its answer.
func (p page) waitLoaded() {
	p.Wait(`document.querySelector(".panel") && !document.querySelector(".panel:is(:not([data-state=current]), [aria-busy])")`)
}

func (p page) is(expression string) bool {
	return browsertest.Eval[bool](p.Tab, "Boolean("+expression+")")
}

func (p page) texts(selector string) []string {
	return browsertest.Eval[[]string](p.Tab, fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText)`, selector))
}

func (p page) text() string {
	return browsertest.Eval[string](p.Tab, "document.title + document.body.textContent")
}

func (p page) fragment() string { return browsertest.Eval[string](p.Tab, "location.hash") }
