// Package browsertest starts a headless Chromium for a test.
package browsertest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// patience bounds each step, so that a page that never gets there fails its
// test instead of hanging it.
const patience = 30 * time.Second

// A Tab is one page of a browser. Its methods fail the test if they cannot do
// their job.
type Tab struct {
	t     testing.TB
	ctx   context.Context
	close func()
}

// Open starts the chromium on PATH, which lasts until the test ends. An
// exception that a page does not catch fails the test.
func Open(t testing.TB) *Tab {
	t.Helper()
	opts := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testtool.Need(t, "chromium", "chromium")),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it does not start otherwise
	})
	// The test's own context would end before the cleanup can close the browser.
	ctx, release := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), opts...)
	t.Cleanup(release)
	return open(ctx, t)
}

// NewTab opens another tab in the browser that [Open] started.
func (tab *Tab) NewTab() *Tab {
	tab.t.Helper()
	return open(tab.ctx, tab.t)
}

// Close closes the tab, and those that were opened from it.
func (tab *Tab) Close() { tab.close() }

func open(parent context.Context, t testing.TB) *Tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(parent)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx), "start chromium")

	watching, stop := context.WithCancel(ctx)
	messages, done := chromedp.Console(watching), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil && m.IsException() {
				t.Errorf("the page threw: %s", m)
			}
		}
	}()
	t.Cleanup(func() { stop(); <-done })
	return &Tab{t, ctx, cancel}
}

// run carries out an action and returns its result.
func run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(tab.t, err)
	return result
}

// Eval returns the value of a JavaScript expression, awaited if it is a promise.
func Eval[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	return run(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Do carries out steps, in order.
func (tab *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	run(tab, chromedp.Steps(steps...))
}

// Wait returns once a JavaScript expression is truthy. Unlike [chromedp.Poll],
// it works on a page whose Content-Security-Policy forbids eval.
func (tab *Tab) Wait(expression string) {
	tab.t.Helper()
	for deadline := time.Now().Add(patience); !Eval[bool](tab, "Boolean("+expression+")"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tab.t.Fatalf("never true: %s\nthe page reads:\n%s", expression, Eval[string](tab, "document.body.innerText"))
		}
	}
}

// WaitText returns once the first element that matches selector shows text.
func (tab *Tab) WaitText(selector, text string) {
	tab.t.Helper()
	tab.Wait(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}

// Screenshot saves the whole page as name.png among the test's artifacts. It does
// nothing unless go test was given -artifacts, and so keeps them.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	if flag.Lookup("test.artifacts").Value.String() != "true" {
		return
	}
	png := run(tab, chromedp.FullScreenshot(100))
	require.NoError(tab.t, os.WriteFile(filepath.Join(tab.t.ArtifactDir(), name+".png"), png, 0o600))
}
