// Package intern makes handles for values that many devices share.
//
// [unique.Make] waits whenever the collector is about to finish marking, which can take
// tens of milliseconds. That is too long for a connect, or for whoever holds the
// timeline's mutex, so the handles that are in use are kept at hand.
package intern

import (
	"sync"
	"unique"
)

// maxCached handles are kept. A cache that is full starts afresh.
const maxCached = 4096

// A Cache is safe for concurrent use. The zero value is empty.
type Cache[T comparable] struct {
	mu      sync.Mutex
	handles map[T]unique.Handle[T]
}

// Make is [unique.Make].
func (c *Cache[T]) Make(v T) unique.Handle[T] {
	c.mu.Lock()
	h, cached := c.handles[v]
	c.mu.Unlock()
	if cached {
		return h
	}

	h = unique.Make(v)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handles == nil || len(c.handles) == maxCached {
		c.handles = map[T]unique.Handle[T]{}
	}
	c.handles[h.Value()] = h // whose strings are no part of a larger one
	return h
}
