package lock

import (
	"context"
	"time"
)

// A mode is how a manager learns that a lock has expired, or has gone to one of its
// waiters: by timers if it has its store to itself, and by a poller if it shares it.
// Only the manager's goroutine calls these methods.
type mode interface {
	// due returns a channel that says when to call poll, or nil for never.
	due() <-chan time.Time
	poll()

	// outage returns an error while a step is not worth trying.
	outage() error
	// answered and failed say how the store took a step.
	answered()
	failed()
	// stored is given each step once it is durable.
	stored(*Tx)
	// mayBeInLine notes a request that nobody waits for, if err leaves it in doubt
	// whether the store still has it in line.
	mayBeInLine(r Request, err error)

	// held returns how many locks are held.
	held() int
	stop()
}

func newMode(ctx context.Context, m *Manager) (mode, error) {
	if shared, ok := m.store.(SharedStore); ok {
		return &poller{manager: m, store: shared, timer: time.NewTimer(0)}, nil
	}
	return startTimers(ctx, m)
}
