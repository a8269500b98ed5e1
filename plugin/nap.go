package plugin

import (
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/system"
)

// Every second, mochi copies its table of clients twice and its retained messages
// once, to look for what has expired. For an idle fleet that is nearly all the
// processor time and garbage there is. The same goroutine calls OnSysInfoTick, so
// while nothing can expire, the hook keeps it there.

// napFor is also Mosquitto's interval between updates of $SYS.
const napFor = 10 * time.Second

type nap struct {
	started   atomic.Bool   // the first tick, which comes from Serve itself, is past
	busyUntil atomic.Int64  // Unix seconds, which is how mochi counts
	wake      chan struct{} // holds a token once busyUntil has moved
}

// expectExpiry keeps mochi's sweeps going until something that lasts this many
// seconds from now has been swept. With 0 there is no such thing.
func (n *nap) expectExpiry(seconds uint32) {
	if seconds == 0 {
		return
	}
	const lateness = 3 // mochi rounds up, and sweeps once a second
	until := time.Now().Unix() + int64(seconds) + lateness
	for old := n.busyUntil.Load(); old < until; old = n.busyUntil.Load() {
		if n.busyUntil.CompareAndSwap(old, until) {
			select {
			case n.wake <- struct{}{}:
			default:
			}
		}
	}
}

// OnSysInfoTick holds mochi's sweeps back under [Options.LazySweeps].
func (h *Hook) OnSysInfoTick(*system.Info) {
	if !h.nap.started.Load() || time.Now().Unix() <= h.nap.busyUntil.Load() {
		return
	}
	select {
	case <-time.After(napFor):
	case <-h.nap.wake:
	case <-h.quit:
	}
}
