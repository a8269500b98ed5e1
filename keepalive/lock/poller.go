package lock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// On a shared store a heartbeat, a release or a grant can come through any manager.
// So none keeps timers. Each polls the store, wakes those of its waiters that
// have been granted a lock, and expires whatever is overdue.

const (
	pollEvery        = 100 * time.Millisecond
	pollEveryWaiting = 25 * time.Millisecond
	// pollShare keeps polls of very many locks to a tenth of the time.
	pollShare = 10

	// A manager that has just started, or has had no answer from the store for
	// outageAfter longer than usual, cannot tell whether holders had a chance to be
	// heard. It gives each its time to live again, but at most maxGrace, or frequent
	// outages would keep a long lock for ever.
	outageAfter = 500 * time.Millisecond
	maxGrace    = time.Minute
)

// A poller is the mode of a manager whose store is shared.
type poller struct {
	manager *Manager
	store   SharedStore
	timer   *time.Timer

	steady   time.Time     // since when the store has kept answering
	answer   time.Time     // the last; zero after a failure
	usual    time.Duration // between two answers
	polled   time.Time
	pollTook time.Duration
	pollErr  error

	count     int       // of held locks
	abandoned []Request // that gave up while the store was away
}

func (p *poller) due() <-chan time.Time {
	every := pollEvery
	if len(p.manager.lines) > 0 {
		every = pollEveryWaiting
	}
	p.timer.Reset(min(max(every, pollShare*p.pollTook), outageAfter/2) - time.Since(p.polled))
	return p.timer.C
}

func (p *poller) answered() {
	now := time.Now()
	gap := now.Sub(p.answer)
	if gap > outageAfter+2*p.usual {
		p.steady = now
	}
	if !p.answer.IsZero() {
		p.usual += (min(gap, stepTimeout) - p.usual) / 8
	}
	p.answer = now
}

func (p *poller) failed()   { p.answer = time.Time{} }
func (p *poller) held() int { return p.count }
func (p *poller) stop()     { p.timer.Stop() }

// outage returns why the last poll failed, if it did. Until one succeeds, requests
// are refused at once rather than each after its own wait.
func (p *poller) outage() error { return p.pollErr }

func (p *poller) stored(tx *Tx) {
	for _, stored := range tx.Locks {
		p.manager.wake(stored.Grant) // which another manager may have made
	}
}

func (p *poller) mayBeInLine(r Request, err error) {
	if errors.Is(err, ErrUnavailable) {
		p.abandoned = append(p.abandoned, r)
	}
}

// expirableTTL returns the longest time to live whose holder has had its chance.
func (p *poller) expirableTTL() time.Duration {
	if steady := time.Since(p.steady); steady < maxGrace {
		return steady
	}
	return MaxTTL
}

func (p *poller) poll() {
	m, names := p.manager, map[string]bool{}
	for t := range m.lines {
		names[t.name] = true
	}
	began := time.Now()
	result, err := p.store.Poll(m.closing, slices.Collect(maps.Keys(names)), p.expirableTTL())
	p.polled, p.pollTook, p.pollErr = time.Now(), time.Since(began), err
	if err != nil {
		p.failed()
		return
	}
	p.answered()
	p.count = result.Count

	placed := make(map[ticket]bool, len(m.lines))
	for _, held := range result.Held {
		m.wake(held.Grant)
		for _, w := range held.Waiters {
			placed[ticket{held.Name, w.Claimant, w.RequestID}] = true
		}
	}
	m.count(new(Tx), nil)
	for ops := range slices.Chunk(slices.Concat(p.departures(), p.returns(placed), p.expiries(result.Overdue)), maxBatch) {
		for _, o := range ops {
			o.ctx, o.done = context.Background(), make(chan struct{})
		}
		m.step(ops)
	}
}

func (p *poller) expiries(overdue []Grant) (ops []*op) {
	for _, g := range overdue {
		ops = append(ops, &op{name: g.Name, rule: func(tx *Tx) (Grant, error) {
			if g.TTL <= p.expirableTTL() { // the poll, or the wait for this step, may have ended an outage
				tx.expire(g.Name, g.ExpiresAt)
			}
			return Grant{}, nil
		}})
	}
	return ops
}

// departures take out of line the requests that could not leave it at the time.
func (p *poller) departures() (ops []*op) {
	m := p.manager
	for _, r := range p.abandoned {
		ops = append(ops, &op{
			name: r.Name,
			rule: func(tx *Tx) (Grant, error) {
				if m.lines[ticket{r.Name, r.Claimant, r.ID}] == nil { // or it has been repeated
					tx.leave(r)
				}
				return Grant{}, nil
			},
			then: func(err error) { p.mayBeInLine(r, err) },
		})
	}
	p.abandoned = nil
	return ops
}

// returns put back in line the waiters that lost their place, because the others
// took this manager for dead.
func (p *poller) returns(placed map[ticket]bool) (ops []*op) {
	for t, waiting := range p.manager.lines {
		r := waiting.request
		r.Wait = time.Until(waiting.until)
		if !placed[t] && r.Wait > 0 {
			ops = append(ops, &op{name: r.Name, rule: func(tx *Tx) (Grant, error) { return tx.acquire(r) }})
		}
	}
	return ops
}
