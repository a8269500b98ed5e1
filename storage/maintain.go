package storage

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/when"
)

// maintenanceInterval is the longest time between rounds of maintenance.
const maintenanceInterval = time.Hour

// maintain applies the retention and tidies, now and then at intervals, until ctx
// is done.
func (r *Run) maintain(ctx context.Context, retention time.Duration) {
	interval := maintenanceInterval
	if retention > 0 {
		interval = min(max(retention/10, time.Second), interval)
	}
	for ctx.Err() == nil {
		if retention > 0 {
			r.applyRetention(ctx, retention, interval)
		}
		r.tidy(ctx)
		clock.Sleep(ctx, interval)
	}
}

func (r *Run) applyRetention(ctx context.Context, retention, retryIn time.Duration) {
	before := r.Now().Add(-retention)
	n, err := r.store.Prune(ctx, before, nil)
	if n != (Pruned{}) {
		r.log.Info("deleted records that are older than the retention", "retention", when.Format(retention), "before", before.UTC(),
			"sessions", n.Sessions, "timeouts", n.Timeouts, "stalls", n.Stalls, "runs", n.Runs, "lock_grants", n.Grants, "others", n.Others)
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("cannot apply the audit's retention; will try again", "err", err, "in", retryIn)
	}
}

func (r *Run) tidy(ctx context.Context) {
	if err := r.mode.Tidy(ctx); err != nil && ctx.Err() == nil {
		r.log.Warn("cannot tidy the audit; queries may be slower", "err", err)
	}
}
