package keepalive

import (
	"math/bits"
	"time"
)

const (
	tick = time.Millisecond // the width of a slot on level 0

	slotBits      = 6 // so that a level's occupancy is one word
	slotsPerLevel = 1 << slotBits
	levels        = 7 // 64^7 ms is 139 years
)

// slots files entries by the time at which they next need a look. It knows
// nothing of touches, clocks or locks.
//
// Each level is a ring of 64 slots, each 64 times as wide as those below. An
// entry goes to the lowest level whose ring reaches its time, and comes out at
// the start of its slot: early on the upper levels, so that it can be filed
// again more finely, but never late. A bitmap per level finds the next occupied
// slot, so empty time costs nothing.
type slots[T any] struct {
	cursor   int64 // in ticks; no occupied slot starts before it
	occupied [levels]uint64
	lists    [levels * slotsPerLevel]struct {
		head *Entry[T]
		len  int
	}
}

// unfiled is the slot of an entry that is in none.
const unfiled = -1

// file puts e where pop will find it by the first tick at or after at, taking
// it from any slot it was in.
func (s *slots[T]) file(e *Entry[T], at instant) {
	s.remove(e)

	when, cursor := max(int64((at+tick-1)/tick), s.cursor), s.cursor
	level := 0
	for ; when-cursor >= slotsPerLevel; level++ {
		when, cursor = when>>slotBits, cursor>>slotBits
	}
	index := int(when % slotsPerLevel)
	s.occupied[level] |= 1 << index

	e.slot = int16(level*slotsPerLevel + index)
	list := &s.lists[e.slot]
	e.next = list.head
	if e.next != nil {
		e.next.prev = e
	}
	list.head = e
	list.len++
}

func (s *slots[T]) remove(e *Entry[T]) {
	if e.slot == unfiled {
		return
	}
	list := &s.lists[e.slot]
	if e.prev != nil {
		e.prev.next = e.next
	} else {
		list.head = e.next
	}
	if e.next != nil {
		e.next.prev = e.prev
	}
	list.len--
	if list.len == 0 {
		s.occupied[e.slot/slotsPerLevel] &^= 1 << (e.slot % slotsPerLevel)
	}
	e.next, e.prev, e.slot = nil, nil, unfiled
}

// first returns the occupied slot that starts soonest, and its start in ticks.
// The slot is unfiled if all are empty.
func (s *slots[T]) first() (slot int, start int64) {
	slot = unfiled
	for level, occupied := range s.occupied {
		if occupied == 0 {
			continue
		}
		shift := level * slotBits
		cursor := s.cursor >> shift
		n := cursor + int64(bits.TrailingZeros64(bits.RotateLeft64(occupied, -int(cursor%slotsPerLevel))))
		if slot == unfiled || n<<shift < start {
			slot, start = level*slotsPerLevel+int(n%slotsPerLevel), n<<shift
		}
	}
	return slot, start
}

// next returns when pop will next have an entry, if ever.
func (s *slots[T]) next() (instant, bool) {
	slot, start := s.first()
	return instant(start) * tick, slot != unfiled
}

// pop removes and returns an entry whose slot has started by now, or nil.
func (s *slots[T]) pop(now instant) *Entry[T] {
	slot, start := s.first()
	if slot == unfiled || instant(start)*tick > now {
		s.cursor = int64(now / tick)
		return nil
	}
	s.cursor = start
	e := s.lists[slot].head
	s.remove(e)
	return e
}
