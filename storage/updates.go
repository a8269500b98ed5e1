package storage

import (
	"cmp"
	"slices"
	"sync"
)

// updates are rows that wait apart from the events, the latest for each key. If they are
// too many for a batch, they are taken in passes, by rising key. Otherwise each batch
// would rewrite nearly every page that any of them is on.
type updates[K cmp.Ordered, R renewal | deviceRow | record] struct {
	perBatch int

	// These are guarded by the queue's mutex.
	rows  map[K]R
	fresh []K // the keys that have come since this pass began

	pass []K // the keys still to be taken; only the writer uses it
}

func newUpdates[K cmp.Ordered, R renewal | deviceRow | record](perBatch int) updates[K, R] {
	return updates[K, R]{perBatch: perBatch, rows: map[K]R{}}
}

func (u *updates[K, R]) put(key K, row R) {
	before := len(u.rows)
	u.rows[key] = row
	if len(u.rows) > before {
		u.fresh = append(u.fresh, key)
	}
}

// plan begins a pass, if one is needed. It takes the queue's mutex itself, and sorts
// without it, since a timeout may be waiting for that.
func (u *updates[K, R]) plan(mu *sync.Mutex) {
	if len(u.pass) > 0 {
		return
	}
	mu.Lock()
	if len(u.rows) > u.perBatch {
		u.pass, u.fresh = u.fresh, nil
	}
	mu.Unlock()
	slices.Sort(u.pass)
}

// take removes and returns the rows for one batch.
func (u *updates[K, R]) take() map[K]R {
	if len(u.rows) <= u.perBatch {
		all := u.rows
		u.rows, u.fresh, u.pass = make(map[K]R, len(all)), nil, nil // as many again may come
		return all
	}
	some := make(map[K]R, u.perBatch)
	for ; len(some) < u.perBatch && len(u.pass) > 0; u.pass = u.pass[1:] {
		if r, ok := u.rows[u.pass[0]]; ok {
			some[u.pass[0]] = r
			delete(u.rows, u.pass[0])
		}
	}
	return some
}
