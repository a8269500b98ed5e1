package lock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

// One goroutine takes all the requests that have come while it was busy, and
// makes them one step of the store. So concurrent callers share a disk flush.

const (
	maxBatch = 1024
	// stepPatience bounds one step of the store.
	stepPatience = 5 * time.Second
	// retryExpiry is how soon an expiry is tried again if the store refused it.
	retryExpiry = 200 * time.Millisecond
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
	if !m.submit(ctx, o) {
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
			if m.wheel != nil {
				m.wheel.Close()
			}
			return
		case o := <-m.ops:
			batch = append(batch[:0], o)
		}
		for len(batch) < maxBatch && len(m.ops) > 0 {
			batch = append(batch, <-m.ops)
		}
		m.step(batch)
		clear(batch)
	}
}

func (m *Manager) step(batch []*op) {
	names := make([]string, len(batch))
	for i, o := range batch {
		names[i] = o.name
	}
	slices.Sort(names)

	ctx, cancel := context.WithTimeout(context.Background(), stepPatience)
	defer cancel()
	var tx *Tx
	err := m.store.Update(ctx, slices.Compact(names), func(given *Tx) {
		tx = given
		for _, o := range batch {
			if o.err = o.ctx.Err(); o.err == nil {
				o.grant, o.err = o.rule(tx)
			}
		}
	})
	if err != nil {
		tx = new(Tx)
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
	for name, l := range tx.Locks {
		m.watch(name, l.ExpiresAt, l.ExpiresAt.Sub(tx.Now))
	}
	for _, g := range tx.Granted {
		t := ticket{g.Name, g.Claimant, g.RequestID}
		if waiting := m.lines[t]; waiting != nil {
			waiting.grant = g
			close(waiting.granted)
			delete(m.lines, t)
		}
	}
	m.count(tx, err)
	for _, o := range batch {
		close(o.done)
	}
}

func (m *Manager) count(tx *Tx, failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Held, m.stats.Waiting = len(m.timers), len(m.lines)
	m.stats.Granted += int64(len(tx.Granted))
	for _, end := range tx.Ended {
		m.stats.Ended[end.Reason]++
	}
	if failure != nil {
		m.stats.Failures++
	}
}

// A deadline is what the wheel holds for a lock.
type deadline struct {
	name string
	due  time.Time // by the store's clock
}

type timer struct {
	due   time.Time
	entry *keepalive.Entry[deadline]
}

// watch has a lock that is due then expire after left; due is zero for a free
// one. It runs once the step is durable, so a slow disk costs the holder nothing.
func (m *Manager) watch(name string, due time.Time, left time.Duration) {
	if old, ok := m.timers[name]; ok {
		if old.due.Equal(due) {
			return
		}
		old.entry.Stop()
		delete(m.timers, name)
	}
	if due.IsZero() {
		return
	}
	if m.wheel == nil {
		m.wheel = keepalive.NewWheel(keepalive.Options[deadline]{OnExpire: func(batch []keepalive.Expiry[deadline]) {
			for _, x := range batch {
				m.submit(context.Background(), m.expiry(x.Value))
			}
		}})
	}
	m.timers[name] = timer{due, m.wheel.Watch(deadline{name, due}, max(left, time.Millisecond))}
}

func (m *Manager) expiry(d deadline) *op {
	return &op{
		name: d.name,
		rule: func(tx *Tx) (Grant, error) { tx.expire(d.name, d.due); return Grant{}, nil },
		then: func(err error) {
			if t, ok := m.timers[d.name]; ok && t.due.Equal(d.due) {
				delete(m.timers, d.name) // if the lock is still held, watch sets another
				if err != nil {
					m.watch(d.name, d.due, retryExpiry)
				}
			}
		},
	}
}
