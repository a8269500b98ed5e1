package dashboard_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
)

// waitInSight returns once the first element that matches selector is within the window.
func (p page) waitInSight(selector string) {
	p.Wait(fmt.Sprintf(`((box) => box?.top >= 0 && box.bottom <= innerHeight)(document.querySelector(%q)?.getBoundingClientRect())`, selector))
}

func TestOnAPhoneWhatWasAskedForComesIntoSight(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(h *history) {
		for word := range groups {
			h.outage(word, 15, time.Minute)
		}
	})
	p := open(t, s.url)
	p.Do(chromedp.EmulateViewport(390, 700))
	p.waitLoaded()

	p.press(".tiles", "Offline")
	p.waitInSight(".fleet tbody tr")
	p.press(".fleet", "Next")
	p.WaitText(".fleet .pager", "26–50")
	p.waitInSight(".fleet tbody tr")

	p.press("main", "Offline only")
	assert.Equal(t, "#/", p.fragment())

	// A page that is being left does not touch the address of the next.
	p.Wait(`(location.hash = "#/incidents") && !document.querySelector(".tile").click()`)
	assert.Equal(t, "#/incidents", p.fragment())
}
