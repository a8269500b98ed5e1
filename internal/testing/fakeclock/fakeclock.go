// Package fakeclock runs tests in a bubble of testing/synctest.
package fakeclock

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var (
	mu      sync.Mutex
	bubbles int
)

// Test is synctest.Test on one processor. In Go 1.26 a bubble's timers share one context
// of the race detector, which can crash if two of them fire at once.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	count(1)
	defer count(-1)
	synctest.Test(t, test)
}

func count(change int) {
	mu.Lock()
	defer mu.Unlock()
	bubbles += change
	if bubbles > 0 {
		runtime.GOMAXPROCS(1)
	} else {
		runtime.SetDefaultGOMAXPROCS()
	}
}
