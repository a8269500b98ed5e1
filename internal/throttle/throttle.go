// Package throttle keeps lasting trouble from flooding a log.
package throttle

import (
	"sync"
	"time"
)

// A Throttle lets each kind of message through once in a while. It never forgets
// a kind, so kinds must be constants. The zero value is ready for concurrent use.
type Throttle struct {
	mu    sync.Mutex
	kinds map[string]repeats
}

type repeats struct {
	allowed time.Time
	skipped int
}

// Allow reports whether no message of this kind was allowed within the period,
// and if so, how many have been skipped since the last that was.
func (t *Throttle) Allow(kind string, period time.Duration) (skipped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kinds == nil {
		t.kinds = make(map[string]repeats)
	}
	r := t.kinds[kind]
	if time.Since(r.allowed) < period {
		t.kinds[kind] = repeats{r.allowed, r.skipped + 1}
		return 0, false
	}
	t.kinds[kind] = repeats{allowed: time.Now()}
	return r.skipped, true
}
