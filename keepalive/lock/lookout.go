package lock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// On a shared store a heartbeat, a release or a grant can come through any manager.
// So none keeps timers. Each looks at the store, wakes those of its waiters that
// have been granted a lock, and expires whatever is overdue.

const (
	lookEvery        = 100 * time.Millisecond
	lookEveryWaiting = 25 * time.Millisecond
	// lookShare keeps looks at very many locks to a tenth of the time.
	lookShare = 10

	// A manager that has just started, or has had no answer from the store for
	// outageAfter longer than usual, cannot tell whether holders had a chance to be
	// heard. It gives each its time to live again, but at most maxGrace, or frequent
	// outages would keep a long lock for ever.
	outageAfter = 500 * time.Millisecond
	maxGrace    = time.Minute
)

// A lookout is a manager's part in a shared store. Without one, its methods do nothing.
type lookout struct {
	store SharedStore
	timer *time.Timer

	steady   time.Time     // since when the store has kept answering
	answer   time.Time     // the last; zero after a failure
	usual    time.Duration // between two answers
	looked   time.Time
	lookTook time.Duration
	lookErr  error

	held    int
	leavers []Request // that gave up while the store was away
}

func newLookout(store SharedStore) *lookout {
	return &lookout{store: store, timer: time.NewTimer(0)}
}

// due returns a channel that says when it is time for the next look.
func (l *lookout) due(waiters bool) <-chan time.Time {
	if l == nil {
		return nil
	}
	every := lookEvery
	if waiters {
		every = lookEveryWaiting
	}
	l.timer.Reset(min(max(every, lookShare*l.lookTook), outageAfter/2) - time.Since(l.looked))
	return l.timer.C
}

func (l *lookout) answered() {
	if l != nil {
		now := time.Now()
		gap := now.Sub(l.answer)
		if gap > outageAfter+2*l.usual {
			l.steady = now
		}
		if !l.answer.IsZero() {
			l.usual += (min(gap, stepPatience) - l.usual) / 8
		}
		l.answer = now
	}
}

func (l *lookout) failed() {
	if l != nil {
		l.answer = time.Time{}
	}
}

// mayBeInLine notes a request that nobody waits for, if err leaves that in doubt.
func (l *lookout) mayBeInLine(r Request, err error) {
	if l != nil && errors.Is(err, ErrUnavailable) {
		l.leavers = append(l.leavers, r)
	}
}

// outage returns why the last look failed, if it did. Until one succeeds, requests
// are refused at once rather than each after its own wait.
func (l *lookout) outage() error {
	if l == nil {
		return nil
	}
	return l.lookErr
}

// ripe returns the longest time to live whose holder has had its chance.
func (l *lookout) ripe() time.Duration {
	if steady := time.Since(l.steady); steady < maxGrace {
		return steady
	}
	return MaxTTL
}

func (m *Manager) look() {
	l, names := m.lookout, map[string]bool{}
	for t := range m.lines {
		names[t.name] = true
	}
	began := time.Now()
	sight, err := l.store.Look(m.closing, slices.Collect(maps.Keys(names)), l.ripe())
	l.looked, l.lookTook, l.lookErr = time.Now(), time.Since(began), err
	if err != nil {
		l.failed()
		return
	}
	l.answered()
	l.held = sight.Count

	placed := make(map[ticket]bool, len(m.lines))
	for _, held := range sight.Held {
		m.wake(held.Grant)
		for _, w := range held.Waiters {
			placed[ticket{held.Name, w.Claimant, w.RequestID}] = true
		}
	}
	m.count(new(Tx), nil)
	for ops := range slices.Chunk(slices.Concat(m.departures(), m.returns(placed), l.expiries(sight.Overdue)), maxBatch) {
		for _, o := range ops {
			o.ctx, o.done = context.Background(), make(chan struct{})
		}
		m.step(ops)
	}
}

func (l *lookout) expiries(overdue []Grant) (ops []*op) {
	for _, g := range overdue {
		ops = append(ops, &op{name: g.Name, rule: func(tx *Tx) (Grant, error) {
			if g.TTL <= l.ripe() { // the look, or the wait for this step, may have ended an outage
				tx.expire(g.Name, g.ExpiresAt)
			}
			return Grant{}, nil
		}})
	}
	return ops
}

// departures take out of line the requests that could not leave it at the time.
func (m *Manager) departures() (ops []*op) {
	l := m.lookout
	for _, r := range l.leavers {
		ops = append(ops, &op{
			name: r.Name,
			rule: func(tx *Tx) (Grant, error) {
				if m.lines[ticket{r.Name, r.Claimant, r.ID}] == nil { // or it has been repeated
					tx.leave(r)
				}
				return Grant{}, nil
			},
			then: func(err error) { l.mayBeInLine(r, err) },
		})
	}
	l.leavers = nil
	return ops
}

// returns put back in line the waiters that lost their place, because the others
// took this manager for dead.
func (m *Manager) returns(placed map[ticket]bool) (ops []*op) {
	for t, waiting := range m.lines {
		r := waiting.request
		if r.Wait = time.Until(waiting.until); !placed[t] && r.Wait > 0 {
			ops = append(ops, &op{name: r.Name, rule: func(tx *Tx) (Grant, error) { return tx.acquire(r) }})
		}
	}
	return ops
}
