package lock

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A link is a Locker whose heartbeats can be made to fail or hang.
type link struct {
	Locker
	fault atomic.Pointer[func() error]
}

func (l *link) Renew(ctx context.Context, g Grant) (Grant, error) {
	if fault := l.fault.Load(); fault != nil {
		return Grant{}, (*fault)()
	}
	return l.Locker.Renew(ctx, g)
}

func TestHoldKeepsTheLockUntilWorkReturns(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.take("earlier")
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		flaky, failed := &link{Locker: b}, errors.New("work failed")
		err := Hold(ctx, flaky, request("ann", time.Minute), func(ctx context.Context, _ Grant) error {
			flaky.fault.Store(new(func() error { return ErrUnavailable }))
			time.Sleep(7 * time.Second)
			flaky.fault.Store(nil)
			<-ctx.Done()
			time.Sleep(25 * time.Second) // cleaning up
			return failed
		})
		assert.ErrorIs(t, err, failed)
		assert.NotErrorIs(t, err, ErrLost)
		b.requireEnds("earlier expired at 10", "ann released at 55")
	})
}

func TestHoldGivesUpBeforeTheLockCanBeAnothers(t *testing.T) {
	for name, fault := range map[string]func() error{
		"refused": func() error { return ErrUnavailable },
		"hanging": func() error { time.Sleep(time.Minute); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, func(t *testing.T, b *bench) {
				cut := &link{Locker: b}
				err := Hold(t.Context(), cut, request("ann", 0), func(ctx context.Context, _ Grant) error {
					time.Sleep(4 * time.Second)
					cut.fault.Store(&fault)
					next := b.wait(t.Context(), request("bob", time.Minute))
					<-ctx.Done()
					assert.ErrorIs(t, context.Cause(ctx), ErrLost)
					stopped := time.Now()
					assert.InDelta(t, ttl/5, (<-next).GrantedAt.Sub(stopped), float64(time.Millisecond))
					return nil
				})
				assert.ErrorIs(t, err, ErrLost)
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestHoldLearnsOfARevocation(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		start := time.Now()
		err := Hold(t.Context(), b, request("ann", 0), func(ctx context.Context, _ Grant) error {
			_, err := b.Revoke(ctx, "door", "admin")
			require.NoError(t, err)
			<-ctx.Done()
			return nil
		})
		assert.ErrorIs(t, err, ErrLost)
		assert.Equal(t, ttl/3, time.Since(start))
	})
}
