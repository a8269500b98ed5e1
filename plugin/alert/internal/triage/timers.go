package triage

import (
	"container/heap"
	"time"
)

// A timer is the one deadline of a problem or a ticket.
type timer struct {
	at    time.Time
	slot  int // its index in the heap plus one, or 0 if it is not set
	owner ringer
}

type ringer interface {
	ring(k *Desk, now time.Time)
}

// timers is a heap, with the earliest first.
type timers []*timer

func (h *timers) set(t *timer, at time.Time) {
	t.at = at
	if t.slot == 0 {
		heap.Push(h, t)
	} else {
		heap.Fix(h, t.slot-1)
	}
}

func (h *timers) stop(t *timer) {
	if t.slot != 0 {
		heap.Remove(h, t.slot-1)
	}
}

func (h *timers) ringing(now time.Time) bool { return len(*h) > 0 && !(*h)[0].at.After(now) }
func (h *timers) pop() ringer                { return heap.Pop(h).(*timer).owner }

func (h *timers) Len() int           { return len(*h) }
func (h *timers) Less(i, j int) bool { return (*h)[i].at.Before((*h)[j].at) }

func (h *timers) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].slot, all[j].slot = i+1, j+1
}

func (h *timers) Push(x any) {
	t := x.(*timer)
	*h = append(*h, t)
	t.slot = len(*h)
}

func (h *timers) Pop() any {
	all, last := *h, len(*h)-1
	t := all[last]
	all[last], t.slot, *h = nil, 0, all[:last]
	return t
}
