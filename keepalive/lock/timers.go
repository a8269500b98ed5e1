package lock

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

// retryExpiry is how soon an expiry is tried again if the store refused it.
const retryExpiry = 200 * time.Millisecond

// timers are the mode of a manager that has its store to itself.
type timers struct {
	manager *Manager
	wheel   *keepalive.Wheel[deadline] // nil until a lock is held
	byName  map[string]timer
}

// startTimers starts those of the locks that a manager finds.
func startTimers(ctx context.Context, m *Manager) (*timers, error) {
	ts := &timers{manager: m, byName: map[string]timer{}}
	held, err := m.store.List(ctx, Query{})
	for _, l := range held {
		ts.watch(l.Name, l.ExpiresAt, l.TTL)
	}
	m.stats.Held = len(held)
	return ts, err
}

func (ts *timers) stored(tx *Tx) {
	for name, l := range tx.Locks {
		ts.watch(name, l.ExpiresAt, l.ExpiresAt.Sub(tx.Now))
	}
}

func (ts *timers) held() int { return len(ts.byName) }

func (ts *timers) stop() {
	if ts.wheel != nil {
		ts.wheel.Close()
	}
}

// Nobody else changes the store, so there is nothing to poll for and nothing in doubt.
func (*timers) due() <-chan time.Time      { return nil }
func (*timers) poll()                      {}
func (*timers) outage() error              { return nil }
func (*timers) answered()                  {}
func (*timers) failed()                    {}
func (*timers) mayBeInLine(Request, error) {}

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
func (ts *timers) watch(name string, due time.Time, left time.Duration) {
	if old, ok := ts.byName[name]; ok {
		if old.due.Equal(due) {
			return
		}
		old.entry.Stop()
		delete(ts.byName, name)
	}
	if due.IsZero() {
		return
	}
	if ts.wheel == nil {
		ts.wheel = keepalive.NewWheel(keepalive.Options[deadline]{OnExpire: func(batch []keepalive.Expiry[deadline]) {
			for _, x := range batch {
				ts.manager.submit(context.Background(), ts.expiry(x.Value))
			}
		}})
	}
	ts.byName[name] = timer{due, ts.wheel.Watch(deadline{name, due}, max(left, time.Millisecond))}
}

func (ts *timers) expiry(d deadline) *op {
	return &op{
		name: d.name,
		rule: func(tx *Tx) (Grant, error) { tx.expire(d.name, d.due); return Grant{}, nil },
		then: func(err error) {
			if t, ok := ts.byName[d.name]; ok && t.due.Equal(d.due) {
				delete(ts.byName, d.name) // if the lock is still held, watch sets another
				if err != nil {
					ts.watch(d.name, d.due, retryExpiry)
				}
			}
		},
	}
}
