package durable

// Changes bring a file from one consistent state to the next. Writing them twice
// does no harm. A record that changes many times is in them once, and one that has
// come and gone is not, so they stay as small as the state while a disk is failing.
type Changes struct {
	Sessions      Table[int64, Session]
	Subscriptions Table[SubscriptionKey, Subscription]
	Messages      Table[int64, Message]
	Deliveries    Table[int64, Delivery]
	Receipts      Table[Receipt, Receipt]
	Retained      Table[int64, Message]
	Wills         Table[int64, Will]

	// AliveUntil, unless 0, is a time by which there will be later changes. After a
	// crash, it is when the clients that were connected are taken to have left.
	AliveUntil int64
}

// Empty reports whether there is nothing to write.
func (c *Changes) Empty() bool {
	return c.AliveUntil == 0 &&
		len(c.Sessions)+len(c.Subscriptions)+len(c.Messages)+len(c.Deliveries)+len(c.Receipts)+len(c.Retained)+len(c.Wills) == 0
}

// A Table holds the changes to one kind of record, by key.
type Table[K comparable, R any] map[K]Change[R]

// A Change is a record to be written in place of any with its key.
type Change[R any] struct {
	Record *R   // nil if it is to be deleted
	fresh  bool // no earlier changes have written its key
}

// Insert adds a record whose key is not in use.
func (t *Table[K, R]) Insert(key K, record *R) {
	_, deleted := (*t)[key]
	t.set(key, Change[R]{record, !deleted})
}

// Update replaces a record.
func (t *Table[K, R]) Update(key K, record *R) { t.set(key, Change[R]{record, (*t)[key].fresh}) }

// Delete removes a record.
func (t *Table[K, R]) Delete(key K) {
	if (*t)[key].fresh {
		delete(*t, key)
	} else {
		t.set(key, Change[R]{})
	}
}

func (t *Table[K, R]) set(key K, c Change[R]) {
	if *t == nil {
		*t = Table[K, R]{}
	}
	(*t)[key] = c
}
