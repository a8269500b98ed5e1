package outbox

import (
	"errors"
	"time"
)

const (
	firstRetry = 500 * time.Millisecond

	// Retries are under 10 s apart while the failure is young, and
	// then under a minute.
	youngFor   = 10 * time.Minute
	youngRetry = 8 * time.Second
	oldRetry   = 50 * time.Second

	// maxRetryAfter is the longest that a receiver can ask to be left alone.
	maxRetryAfter = 5 * time.Minute
)

// A retry spaces the rounds of one spell of failures. Its zero value is before the first.
type retry struct {
	since time.Time
	pause time.Duration
}

func (r *retry) next() time.Duration {
	if r.since.IsZero() {
		r.since = time.Now()
	}
	longest := youngRetry
	if time.Since(r.since) > youngFor {
		longest = oldRetry
	}
	r.pause = min(max(2*r.pause, firstRetry), longest)
	return r.pause
}

// retryAfter returns how long the receiver has asked to be left alone, if it has.
func retryAfter(err error) time.Duration {
	if busy, ok := errors.AsType[*BusyError](err); ok {
		return min(busy.RetryAfter, maxRetryAfter)
	}
	return 0
}
