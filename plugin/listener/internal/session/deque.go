package session

import "slices"

// A deque is a list that is mostly taken from at the front.
type deque struct {
	items []Delivery
	head  int
}

func (d *deque) all() []Delivery { return d.items[d.head:] }
func (d *deque) len() int        { return len(d.items) - d.head }

func (d *deque) push(item Delivery) {
	if len(d.items) == cap(d.items) && d.head > len(d.items)/2 {
		d.items, d.head = slices.Delete(d.items, 0, d.head), 0
	}
	d.items = append(d.items, item)
}

func (d *deque) remove(i int) {
	all := d.all()
	copy(all[1:], all[:i])
	all[0] = Delivery{}
	d.head++
}

// truncate keeps the first n items.
func (d *deque) truncate(n int) {
	clear(d.all()[n:])
	d.items = d.items[:d.head+n]
}

// reset readies an empty deque for another session, unless it has grown large.
func (d *deque) reset() deque {
	const keep = 256
	if cap(d.items) > keep {
		return deque{}
	}
	return deque{items: d.items[:0]}
}

func (d *deque) index(id uint16) int {
	all := d.all()
	for i := range all {
		if all[i].PacketID == id {
			return i
		}
	}
	return -1
}
