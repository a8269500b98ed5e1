package outbox

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
)

type heartbeat struct {
	stop context.CancelFunc // nil if there is none
	err  error              // of the last call
}

// SetHeartbeat has p called now and at intervals, provided that well reports true and no
// receiver is failing: a broker that cannot tell anyone is not well. A nil p ends the calls.
func (o *Outbox) SetHeartbeat(p Pinger, every time.Duration, well func() bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.heartbeat.stop != nil {
		o.heartbeat.stop()
	}
	o.heartbeat = heartbeat{}
	if p == nil || o.isClosing() {
		return
	}
	ctx, stop := context.WithCancel(o.ctx)
	o.heartbeat.stop = stop
	o.others.Go(func() {
		for ctx.Err() == nil {
			pause := min(every, youngRetry)
			if well() && !o.Health().Failing() && o.ping(ctx, p) == nil {
				pause = every
			}
			clock.Sleep(ctx, pause)
		}
	})
}

func (o *Outbox) ping(ctx context.Context, p Pinger) error {
	err := Attempt(ctx, p.Ping)
	o.mu.Lock()
	defer o.mu.Unlock()
	if ctx.Err() == nil {
		if err != nil && o.heartbeat.err == nil {
			o.log.Warn("cannot call the heartbeat URL; will keep trying", "err", err)
		}
		o.heartbeat.err = err
	}
	return err
}
