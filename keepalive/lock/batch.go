package lock

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// One goroutine takes all the requests that have come while it was busy, and
// makes them one step of the store. So concurrent callers share a disk flush.

const (
	maxBatch  = 1024
	maxYields = 4 // before one step
	// stepTimeout bounds one step of the store.
	stepTimeout = 5 * time.Second
)

var errClosed = fmt.Errorf("%w: the broker is stopping", ErrUnavailable)

// An op is one use of the rules.
type op struct {
	ctx  context.Context // if it has ended, the rule is not applied
	name string
	rule func(*Tx) (Grant, error)
	// then, if set, runs on the manager's goroutine once the outcome is final.
	then func(error)
	// A light op has nothing to make durable, so it is worth trying by itself
	// when a step has failed.
	light bool

	grant Grant
	err   error
	done  chan struct{}
}

// do has o applied. It waits for the outcome even if ctx ends, so that the
// caller always knows what it holds.
func (m *Manager) do(ctx context.Context, o *op) (Grant, error) {
	accepted := m.submit(ctx, o)
	if !accepted {
		return Grant{}, errClosed
	}
	select {
	case <-o.done:
	case <-m.stopped:
		select {
		case <-o.done:
		default:
			return Grant{}, errClosed
		}
	}
	return o.grant, o.err
}

type inLineKey struct{}

// WhenInLine returns a context with which a [Manager] calls f as soon as a request
// has its place among the others, which may be more than once. With it, a server
// can keep a client's requests in order without waiting for their answers.
func WhenInLine(ctx context.Context, f func()) context.Context {
	return context.WithValue(ctx, inLineKey{}, f)
}

func (m *Manager) submit(ctx context.Context, o *op) bool {
	o.ctx, o.done = ctx, make(chan struct{})
	select {
	case m.ops <- o:
		if inLine, ok := ctx.Value(inLineKey{}).(func()); ok {
			inLine()
		}
		return true
	case <-m.closing.Done():
		return false
	}
}

func (m *Manager) serve() {
	defer close(m.stopped)
	var batch []*op
	for {
		select {
		case <-m.closing.Done():
			m.mode.stop()
			return
		case <-m.mode.due():
			m.mode.poll()
			continue
		case o := <-m.ops:
			if len(batch) > 1 { // the last step had several callers
				m.letOthersJoin()
			}
			batch = append(batch[:0], o)
		}
		for len(batch) < maxBatch && len(m.ops) > 0 {
			batch = append(batch, <-m.ops)
		}
		m.step(batch)
		clear(batch)
	}
}

// letOthersJoin yields to callers that are ready to run, for as long as more come. The
// scheduler favours a goroutine that has just been woken, which would leave them a step
// of their own.
func (m *Manager) letOthersJoin() {
	for range maxYields {
		before := len(m.ops)
		runtime.Gosched()
		if len(m.ops) == before {
			return
		}
	}
}

// apply makes batch one step of the store.
func (m *Manager) apply(batch []*op) (tx *Tx, err error) {
	if err := m.mode.outage(); err != nil {
		return nil, err
	}
	names := make([]string, len(batch))
	for i, o := range batch {
		names[i] = o.name
	}
	slices.Sort(names)

	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	err = m.store.Update(ctx, slices.Compact(names), func(given *Tx) {
		tx = given
		m.mode.answered()
		for _, o := range batch {
			o.err = o.ctx.Err()
			if o.err == nil {
				o.grant, o.err = o.rule(tx)
			}
		}
	})
	return tx, err
}

func (m *Manager) step(batch []*op) {
	tx, err := m.apply(batch)
	if err != nil {
		tx = new(Tx)
		m.mode.failed()
		light := slices.DeleteFunc(slices.Clone(batch), func(o *op) bool { return !o.light })
		if 0 < len(light) && len(light) < len(batch) {
			m.step(light)
			batch = slices.DeleteFunc(batch, func(o *op) bool { return o.light })
		}
	}

	for _, o := range batch {
		if err != nil {
			o.grant, o.err = Grant{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		if o.then != nil {
			o.then(o.err)
		}
	}
	for _, g := range tx.Granted {
		m.wake(g)
	}
	m.mode.stored(tx)
	m.count(tx, err)
	for _, o := range batch {
		close(o.done)
	}
}

// wake answers the calls that wait for g, if any do.
func (m *Manager) wake(g Grant) {
	t := ticket{g.Name, g.Claimant, g.RequestID}
	if waiting := m.lines[t]; waiting != nil {
		waiting.grant = g
		close(waiting.granted)
		delete(m.lines, t)
	}
}

func (m *Manager) count(tx *Tx, failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Held, m.stats.Waiting = m.mode.held(), len(m.lines)
	m.stats.Granted += int64(len(tx.Granted))
	for _, end := range tx.Ended {
		m.stats.Ended[end.Reason]++
	}
	if failure != nil {
		m.stats.Failures++
	}
}
