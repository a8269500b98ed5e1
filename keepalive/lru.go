package keepalive

import (
	"container/list"
	"sync"
	"time"
)

// An LRU keeps values in the order in which they were last touched, so those
// that have been idle longest are found without a search. Every operation takes
// constant time per value. The zero LRU is empty and safe for concurrent use.
type LRU[T any] struct {
	mu    sync.Mutex
	order list.List // of *Item[T], oldest first
}

// An Item is one value in an [LRU].
type Item[T any] struct {
	lru   *LRU[T]
	elem  *list.Element // nil once it has left
	seen  time.Time
	value T
}

// Add puts value in the list as if it had just been touched.
func (l *LRU[T]) Add(value T) *Item[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	it := &Item[T]{lru: l, seen: time.Now(), value: value}
	it.elem = l.order.PushBack(it)
	return it
}

// Len returns the number of values in the list.
func (l *LRU[T]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.order.Len()
}

// Sweep removes and returns the values that have been idle for longer than
// idle, oldest first.
func (l *LRU[T]) Sweep(idle time.Duration) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	var swept []T
	now := time.Now()
	for it := l.oldest(); it != nil && now.Sub(it.seen) > idle; it = l.oldest() {
		it.remove()
		swept = append(swept, it.value)
	}
	return swept
}

// EvictOldest removes and returns the value that has been idle longest, if
// there is any.
func (l *LRU[T]) EvictOldest() (value T, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	it := l.oldest()
	if it == nil {
		return value, false
	}
	it.remove()
	return it.value, true
}

func (l *LRU[T]) oldest() *Item[T] {
	if front := l.order.Front(); front != nil {
		return front.Value.(*Item[T])
	}
	return nil
}

// Touch makes the item the newest. It returns false if the item had already
// been swept, evicted or removed.
func (it *Item[T]) Touch() bool {
	it.lru.mu.Lock()
	defer it.lru.mu.Unlock()
	if it.elem == nil {
		return false
	}
	it.seen = time.Now()
	it.lru.order.MoveToBack(it.elem)
	return true
}

// Remove takes the item out of its list. It returns false if the item had
// already been swept, evicted or removed.
func (it *Item[T]) Remove() bool {
	it.lru.mu.Lock()
	defer it.lru.mu.Unlock()
	if it.elem == nil {
		return false
	}
	it.remove()
	return true
}

func (it *Item[T]) remove() {
	it.lru.order.Remove(it.elem)
	it.elem = nil
}
