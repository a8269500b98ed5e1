package lock

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

// retryExpiry is how soon an expiry is tried again if the store refused it.
const retryExpiry = 200 * time.Millisecond

// timers are how a manager that has its store to itself finds what has expired.
type timers struct {
	wheel  *keepalive.Wheel[deadline] // nil until a lock is held
	byName map[string]timer
}

// watchHeld starts the timers of the locks that a manager finds.
func (m *Manager) watchHeld(ctx context.Context) error {
	held, err := m.store.List(ctx, Query{})
	for _, l := range held {
		m.watch(l.Name, l.ExpiresAt, l.TTL)
	}
	m.stats.Held = len(held)
	return err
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
	if old, ok := m.timers.byName[name]; ok {
		if old.due.Equal(due) {
			return
		}
		old.entry.Stop()
		delete(m.timers.byName, name)
	}
	if due.IsZero() {
		return
	}
	if m.timers.wheel == nil {
		m.timers.byName = map[string]timer{}
		m.timers.wheel = keepalive.NewWheel(keepalive.Options[deadline]{OnExpire: func(batch []keepalive.Expiry[deadline]) {
			for _, x := range batch {
				m.submit(context.Background(), m.expiry(x.Value))
			}
		}})
	}
	m.timers.byName[name] = timer{due, m.timers.wheel.Watch(deadline{name, due}, max(left, time.Millisecond))}
}

func (m *Manager) expiry(d deadline) *op {
	return &op{
		name: d.name,
		rule: func(tx *Tx) (Grant, error) { tx.expire(d.name, d.due); return Grant{}, nil },
		then: func(err error) {
			if t, ok := m.timers.byName[d.name]; ok && t.due.Equal(d.due) {
				delete(m.timers.byName, d.name) // if the lock is still held, watch sets another
				if err != nil {
					m.watch(d.name, d.due, retryExpiry)
				}
			}
		},
	}
}
