package lock

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Store keeps locks for a [Manager].
type Store interface {
	// Update calls step with the named locks and keeps what it does, as one
	// step. If it returns nil, every grant and end is durable. It may start over
	// with a new Tx if nothing has been kept of the last. A Manager makes
	// one call at a time, and names each lock once, in order.
	Update(ctx context.Context, names []string, step func(*Tx)) error

	// List returns the held locks that match q, in order of name.
	List(ctx context.Context, q Query) ([]Lock, error)
}

// A SharedStore is a [Store] that other managers use too, all by its clock.
type SharedStore interface {
	Store

	// Poll reads what others' steps may have left for this manager to do. It holds
	// none of them up, and gives up by itself within a few seconds.
	Poll(ctx context.Context, names []string, maxTTL time.Duration) (PollResult, error)
}

// A PollResult is what [SharedStore.Poll] found.
type PollResult struct {
	Held    []Lock  // those among the names
	Overdue []Grant // of any name, with at most maxTTL to live; if they are very many, the first few thousand
	Count   int     // of all that are held, perhaps some seconds ago
}

// A Query selects locks. The zero Query selects all.
type Query struct {
	Prefix string
	After  string // only names that sort after this; for paging
	Limit  int    // 0 is all
}

// A Journal makes the grants and ends of a step durable, or fails.
type Journal func(context.Context, *Tx) error

// memory is the store of a single process. Only grants and ends need to outlive
// it, so a heartbeat costs no write.
type memory struct {
	journal   Journal
	lastToken int64

	mu    sync.RWMutex // Update alone writes
	locks map[string]Lock
}

// NewMemory returns a store for one Manager that decides in memory and writes to
// journal. It starts with the grants that were held when the journal was last
// written, each with its whole time to live, and with tokens above lastToken.
//
// With a nil journal nothing is durable, and tokens start again with the process.
func NewMemory(journal Journal, held []Grant, lastToken int64) Store {
	m := &memory{journal: journal, lastToken: lastToken, locks: make(map[string]Lock, len(held))}
	for _, g := range held {
		g.ExpiresAt = time.Now().Add(g.TTL)
		m.locks[g.Name] = Lock{Grant: g}
	}
	return m
}

func (m *memory) Update(ctx context.Context, names []string, step func(*Tx)) error {
	tx := &Tx{
		Now:       time.Now(),
		NextToken: func() int64 { m.lastToken++; return m.lastToken },
		Locks:     make(map[string]*Lock, len(names)),
	}
	for _, name := range names {
		tx.Locks[name] = new(m.locks[name])
	}
	step(tx)
	if m.journal != nil {
		if err := m.journal(ctx, tx); err != nil {
			return err
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for name, l := range tx.Locks {
		if l.Token == 0 {
			delete(m.locks, name)
		} else {
			m.locks[name] = *l
		}
	}
	return nil
}

func (m *memory) List(_ context.Context, q Query) ([]Lock, error) {
	// Only names are gathered and sorted, to keep Update waiting no longer.
	var names []string
	m.mu.RLock()
	for name := range m.locks {
		if strings.HasPrefix(name, q.Prefix) && name > q.After {
			names = append(names, name)
		}
	}
	m.mu.RUnlock()
	slices.Sort(names)

	limit := cmp.Or(q.Limit, len(names))
	found := make([]Lock, 0, min(limit, len(names)))
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, name := range names {
		if l, ok := m.locks[name]; ok && len(found) < limit {
			found = append(found, l)
		}
	}
	return found, nil
}
