package analysis

import (
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
)

// CrashLapse is the time after which a broker that has not been replaced counts as retired.
const CrashLapse = 24 * time.Hour

// A Crash is a run of a broker that ended without a stop.
type Crash struct {
	Run      int64
	Node     string
	Incident string // its id
	At       time.Time
	// OverAt is when a broker with its name next started, or as many ran as before, or
	// [CrashLapse] had passed. It is zero until then.
	OverAt time.Time
}

// Crashes returns the crashes as of now, oldest first, and the ids of the runs that go on.
// A run counts as crashed only once another has closed it out.
func (a Audit) Crashes(ctx context.Context, now time.Time) (crashes []Crash, running []int64, err error) {
	defer a.source().Explain(&err, "crashes")
	runs, err := a.store.Runs(ctx)
	for i, restart := range brokerrun.Restarts(runs) {
		r := runs[i]
		switch {
		case r.Stopped || r.Restored:
		case !r.ClosedOut:
			running = append(running, r.ID)
		default:
			c := Crash{Run: r.ID, Node: r.Node, Incident: fmt.Sprint("run-", r.ID), At: r.Alive}
			over := min(restart, replacedAt(runs, r), r.Alive.Add(CrashLapse).UnixMilli())
			if over <= now.UnixMilli() {
				c.OverAt = time.UnixMilli(max(over, r.To())).UTC()
			}
			crashes = append(crashes, c)
		}
	}
	return crashes, running, err
}

// replacedAt returns when as many brokers ran again as before one died, or brokerrun.Forever.
func replacedAt(runs []brokerrun.Record, dead brokerrun.Record) int64 {
	runningAt := func(at int64) (n int) {
		for _, r := range runs {
			if r.ID != dead.ID && r.From() <= at && at <= r.To() {
				n++
			}
		}
		return n
	}
	others := runningAt(dead.To())
	for _, r := range runs {
		if r.From() > dead.To() && runningAt(r.From()) > others {
			return r.From()
		}
	}
	return brokerrun.Forever
}
