// Package timeline puts everything that happens to sessions and devices in one
// order. A [Timeline] is the mutex that does so, with the wheel, the clock and the
// stream of events that leases, presence and feeds share.
//
// # The order of locks
//
// The timeline's mutex comes first. Whoever holds it may take the wheel's, the
// audit queue's, a subscriber's, or a connection's through the methods of link.Conn
// that do not block. Nobody who holds one of those takes the timeline's.
//
// Nothing blocks, logs or calls the embedder's code while holding it, and an
// ordinary packet does not take it. In the packages that share it, an exported
// method whose name ends in Locked needs it held, and the others take it themselves.
package timeline

import (
	"log/slog"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/storage"
)

// A Timeline orders the events of one hook.
type Timeline struct {
	sync.Mutex
	Events *event.Stream // guarded by the mutex
	Clock  WallClock     // guarded by the mutex

	Wheel *Wheel
	Log   *slog.Logger
}

// A Wheel holds every deadline of a hook.
type Wheel = keepalive.Wheel[Watched]

// An Entry is one deadline on a [Wheel].
type Entry = keepalive.Entry[Watched]

// Watched is anything on the wheel. Its methods run on the wheel's goroutine,
// without the mutex, and must not block.
type Watched interface {
	// Recheck returns the true silence, given the time since the last touch.
	Recheck(silence time.Duration) time.Duration
	// Expire is called once the true silence has reached the limit.
	Expire(limit time.Duration)
}

// New starts a timeline whose events go to audit, unless that is nil. Close its
// wheel to stop it.
func New(audit *storage.Run, log *slog.Logger) *Timeline {
	t := &Timeline{Events: event.NewStream(audit, log), Clock: WallClock{Source: time.Now}, Log: log}
	if audit != nil {
		t.Clock.Source = audit.Now
	}
	t.Clock.Now()
	t.Wheel = keepalive.NewWheel(keepalive.Options[Watched]{Recheck: Watched.Recheck, OnStall: t.stalled, OnExpire: expire})
	return t
}

func expire(batch []keepalive.Expiry[Watched]) {
	for _, x := range batch {
		x.Value.Expire(x.Timeout)
	}
}

func (t *Timeline) stalled(d time.Duration) {
	// A log can block, and this is the wheel's goroutine.
	go t.Log.Warn("the broker did not run for a while; timeouts are held back", "duration", d.Round(time.Millisecond))
	t.Lock()
	defer t.Unlock()
	t.Events.Emit(event.Stalled{Stall: storage.Stall{EndedAt: t.Clock.Date(t.Clock.Now()), Duration: d}})
}
