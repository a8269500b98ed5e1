package lock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Locker grants locks: a [Manager], or a client of one in another process.
type Locker interface {
	Acquire(context.Context, Request) (Grant, error)
	Renew(context.Context, Grant) (Grant, error)
	Release(context.Context, Grant) error
}

// Hold acquires a lock, runs work while it sends the heartbeats, and releases
// the lock when work returns.
//
// If heartbeats stop getting through, work's context is cancelled a fifth of the
// time to live before the lock can be someone else's. If the lock is revoked,
// that happens at the next heartbeat. Either way its cause, and Hold's error,
// wrap [ErrLost]. When ctx ends, the heartbeats go on until work has returned.
func Hold(ctx context.Context, locker Locker, r Request, work func(context.Context, Grant) error) error {
	asked := time.Now()
	g, err := locker.Acquire(ctx, r)
	if err != nil {
		return err
	}
	unstoppable := context.WithoutCancel(ctx)
	defer func() {
		// If this fails, the lock expires by itself.
		ctx, cancel := context.WithTimeout(unstoppable, min(g.TTL, stepTimeout))
		defer cancel()
		_ = locker.Release(ctx, g)
	}()
	// All that is known of the grant is that it came after the request.
	if time.Since(asked) > g.TTL/10 {
		asked = time.Now()
		if _, err := locker.Renew(ctx, g); err != nil {
			return err
		}
	}

	held, lose := context.WithCancelCause(unstoppable)
	beaten := make(chan struct{})
	defer func() { lose(nil); <-beaten }()
	go func() {
		defer close(beaten)
		lose(beat(held, locker, g, asked))
	}()

	working, stop := context.WithCancelCause(held)
	defer stop(nil)
	defer context.AfterFunc(ctx, func() { stop(context.Cause(ctx)) })()
	if time.Since(asked) >= safeFor(g) {
		<-held.Done() // too late to start
		return context.Cause(held)
	}
	err = work(working, g)
	return errors.Join(context.Cause(held), err)
}

// safeFor is how long after it asked for a heartbeat a holder may count on it.
func safeFor(g Grant) time.Duration { return g.TTL * 4 / 5 }

// beat renews g until ctx ends or the grant is lost, which it reports. The last
// heartbeat that is known to have counted was asked for at asked.
func beat(ctx context.Context, locker Locker, g Grant, asked time.Time) error {
	var failure error
	for pause := g.TTL / 3; ; {
		safe, cancel := context.WithDeadline(ctx, asked.Add(safeFor(g)))
		answer := make(chan error, 1)
		var sent time.Time
		// A Locker may overrun its context, and the holder must not wait for that.
		send := time.AfterFunc(pause, func() {
			sent = time.Now()
			_, err := locker.Renew(safe, g)
			answer <- err
		})
		select {
		case failure = <-answer:
			cancel()
		case <-safe.Done():
			cancel()
			send.Stop()
			return errors.Join(fmt.Errorf("lock %q: no heartbeat got through in time, so it is %w", g.Name, ErrLost), failure)
		}
		switch {
		case failure == nil:
			asked, pause = sent, g.TTL/3-time.Since(sent)
		case errors.Is(failure, ErrLost):
			return failure
		default:
			pause = g.TTL / 20
		}
	}
}
