package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

// A Manager serves the locks in a [Store]. It is safe for concurrent use.
//
// There is at most one grant of a name at a time. It lasts for its time to live
// after each heartbeat, and longer if this process was paused. Once it has
// expired it is lost for good. Waiters are served in the order in which they came.
type Manager struct {
	// OnRevoke, unless nil, is called with the arguments of each [Manager.Revoke] that
	// succeeds, before that returns. Set it before the first.
	OnRevoke func(ctx context.Context, g Grant, by string)

	store Store
	ops   chan *op

	closing context.Context
	close   context.CancelFunc
	stopped chan struct{}

	// Only the manager's goroutine uses these.
	lines map[ticket]*line
	mode  mode

	mu    sync.Mutex
	stats Stats
}

// A ticket identifies a request, and its repeats.
type ticket struct {
	name string
	Claimant
	id string
}

// A line joins the calls that wait with one ticket.
type line struct {
	request Request
	until   time.Time // when the last of them gives up
	calls   int
	granted chan struct{} // closed once grant is set
	grant   Grant
}

// NewManager starts a manager. Close it before the store.
func NewManager(ctx context.Context, store Store) (*Manager, error) {
	m := &Manager{
		store: store, ops: make(chan *op, maxBatch), stopped: make(chan struct{}),
		lines: map[ticket]*line{}, stats: Stats{Ended: map[EndReason]int64{}},
	}
	m.closing, m.close = context.WithCancel(context.Background())
	var err error
	m.mode, err = newMode(ctx, m)
	if err != nil {
		return nil, err
	}
	go m.serve()
	return m, nil
}

// Close turns the waiters away and stops the manager. Held locks stay held.
func (m *Manager) Close() {
	m.close()
	<-m.stopped
}

// Acquire takes a lock, waiting in line for up to r.Wait. If it stays held, the
// error is a [*HeldError]. A caller whose context ends leaves the line.
func (m *Manager) Acquire(ctx context.Context, r Request) (Grant, error) {
	if err := r.Validate(); err != nil {
		return Grant{}, err
	}
	repeatable := r.ID != ""
	if !repeatable {
		r.ID = rand.Text()
	}
	g, err := m.acquire(ctx, r)
	if err == nil && ctx.Err() != nil && !repeatable {
		// It was granted just as the caller left. A repeat could still claim it.
		_ = m.Release(context.WithoutCancel(ctx), g)
		return Grant{}, ctx.Err()
	}
	return g, err
}

func (m *Manager) acquire(ctx context.Context, r Request) (Grant, error) {
	t := ticket{r.Name, r.Claimant, r.ID}
	var waiting *line
	var asked bool
	g, err := m.do(ctx, &op{
		name: r.Name,
		rule: func(tx *Tx) (Grant, error) {
			if tx.Locks[r.Name].Token == 0 && m.mode.held() >= maxLocks {
				return Grant{}, fmt.Errorf("%w: %d locks are held", ErrLimit, maxLocks)
			}
			asked = true
			return tx.acquire(r)
		},
		then: func(err error) {
			if asked && r.Wait > 0 {
				m.mode.mayBeInLine(r, err) // a step can fail and yet take effect
			}
			if errors.Is(err, errQueued) {
				if m.lines[t] == nil {
					m.lines[t] = &line{request: r, granted: make(chan struct{})}
				}
				waiting = m.lines[t]
				waiting.calls++
				if until := time.Now().Add(r.Wait); until.After(waiting.until) {
					waiting.until = until
				}
			}
		},
	})
	if waiting == nil {
		return g, err
	}

	select {
	case <-waiting.granted:
		return waiting.grant, nil
	case <-m.stopped:
		return Grant{}, errClosed
	case <-time.After(r.Wait):
	case <-ctx.Done():
	}
	r.Wait = 0
	leave := sync.OnceValue(func() (last bool) {
		waiting.calls--
		if waiting.calls == 0 && m.lines[t] == waiting {
			delete(m.lines, t)
		}
		return waiting.calls == 0
	})
	return m.do(context.WithoutCancel(ctx), &op{
		name: r.Name, light: true,
		rule: func(tx *Tx) (Grant, error) {
			last := leave()
			if last {
				tx.leave(r)
			}
			if ctx.Err() != nil && !tx.Locks[r.Name].answers(r) {
				return Grant{}, ctx.Err()
			}
			return tx.acquire(r) // it may have been granted meanwhile
		},
		then: func(err error) {
			last := leave() // even if the store never ran the rule
			if last {
				m.mode.mayBeInLine(r, err)
			}
		},
	})
}

// Renew is the heartbeat of a grant, of which it needs the name, claimant and
// token. The error wraps [ErrLost] if the grant has ended, and [ErrNotHolder] if
// it is someone else's.
func (m *Manager) Renew(ctx context.Context, g Grant) (Grant, error) {
	if err := validateClaim(g); err != nil {
		return Grant{}, err
	}
	// The heartbeat came in time, even if its sender tires of waiting for the answer.
	return m.do(context.WithoutCancel(ctx), &op{name: g.Name, light: true, rule: func(tx *Tx) (Grant, error) { return tx.renew(g) }})
}

// Release ends a grant. It needs and fails as Renew does.
func (m *Manager) Release(ctx context.Context, g Grant) error { return m.ReleaseFor(ctx, g, Released) }

// ReleaseFor is Release with another reason for the history.
func (m *Manager) ReleaseFor(ctx context.Context, g Grant, reason EndReason) error {
	if err := validateClaim(g); err != nil {
		return err
	}
	_, err := m.do(ctx, &op{name: g.Name, rule: func(tx *Tx) (Grant, error) { return Grant{}, tx.release(g, reason) }})
	return err
}

// Revoke ends whatever grant a name has, and records who did. The holder learns
// of it only at its next heartbeat. A free name gives [ErrNotHeld].
func (m *Manager) Revoke(ctx context.Context, name, by string) (Grant, error) {
	if !plain(name) {
		return Grant{}, badText("name")
	}
	g, err := m.do(ctx, &op{name: name, rule: func(tx *Tx) (Grant, error) { return tx.revoke(name, by) }})
	if err == nil && m.OnRevoke != nil {
		m.OnRevoke(ctx, g, by)
	}
	return g, err
}

// List returns the held locks that match q, with their waiters, in order of name.
func (m *Manager) List(ctx context.Context, q Query) ([]Lock, error) {
	locks, err := m.store.List(ctx, q)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return locks, nil
}

// Stats are a manager's running figures. Held counts the locks of all managers
// of a shared store, and the rest is this one's own.
type Stats struct {
	Held, Waiting int
	Granted       int64
	Ended         map[EndReason]int64
	Failures      int64 // steps that the store refused
}

// Stats returns the manager's running figures.
func (m *Manager) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Ended = maps.Clone(stats.Ended)
	return stats
}
