package outbox

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	firstRetry = 500 * time.Millisecond

	// With their jitter, retries are under 10 s apart while the failure is young, and
	// then under a minute.
	youngFor   = 10 * time.Minute
	youngRetry = 8 * time.Second
	oldRetry   = 50 * time.Second
	jitter     = 0.15

	// maxRetryAfter is the longest that a receiver can ask to be left alone.
	maxRetryAfter = 5 * time.Minute
)

// A retry spaces the rounds of one spell of failures. Its zero value is before the first.
type retry struct {
	since   time.Time
	backoff backoff.ExponentialBackOff
}

func (r *retry) next() time.Duration {
	if r.since.IsZero() {
		r.since = time.Now()
		r.backoff = backoff.ExponentialBackOff{InitialInterval: firstRetry, RandomizationFactor: jitter, Multiplier: 2, MaxInterval: youngRetry}
	}
	if time.Since(r.since) > youngFor {
		r.backoff.MaxInterval = oldRetry
	}
	return r.backoff.NextBackOff()
}

// retryAfter returns how long the receiver has asked to be left alone, if it has.
func retryAfter(err error) time.Duration {
	if busy, ok := errors.AsType[*BusyError](err); ok {
		return min(busy.RetryAfter, maxRetryAfter)
	}
	return 0
}
