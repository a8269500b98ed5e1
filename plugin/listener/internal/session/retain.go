package session

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/route"
)

type retained struct {
	*Message
	order  uint64
	id     int64 // of its record, or 0
	expiry alarm
}

func retainedSize(m *Message) int {
	return m.size() + len(m.Topic) + route.NodeSize*topic.Levels(m.Topic)
}

// A Change is what Retain did. Those that mochi knows have its values.
type Change int64

// The results of Retain.
const (
	Cleared   Change = -1
	Unchanged Change = 0
	Stored    Change = 1
	NoRoom    Change = 2 // and what the topic had is cleared, since it is out of date
)

// Retain makes m its topic's retained message, or clears that if m has no payload
// [MQTT-3.3.1-5] [MQTT-3.3.1-6]. The acknowledgement has to wait for the batch.
func (st *Store) Retain(m *Message) (Change, Batch) {
	st.mu.Lock()
	defer st.mu.Unlock()
	change := Unchanged
	old := st.retained.Get(m.Topic)
	if old != nil {
		st.unretain(old)
		change = Cleared
	}
	switch {
	case len(m.Payload) == 0:
	case !ownTopic(m.Topic) && (st.retainedCount >= st.limits.RetainedMessages || st.retainedBytes+retainedSize(m) > st.limits.RetainedBytes):
		change = NoRoom
	default:
		return Stored, st.saveRetained(m.Topic, old, st.retain(m))
	}
	if old != nil {
		st.retained.Delete(m.Topic)
	}
	return change, st.saveRetained(m.Topic, old, nil)
}

func (st *Store) retain(m *Message) *retained {
	st.retains++
	r := &retained{Message: m, order: st.retains}
	st.retained.Set(m.Topic, r)
	st.countRetained(m, 1)
	if m.Expires != 0 {
		r.expiry.set(st, time.UnixMilli(m.Expires), func() { st.expireRetained(r) })
	}
	return r
}

// unretain takes r out of the accounts. The caller takes it out of the tree.
func (st *Store) unretain(r *retained) {
	r.replaced = true
	r.expiry.stop()
	st.countRetained(r.Message, -1)
}

func (st *Store) countRetained(m *Message, sign int) {
	if !ownTopic(m.Topic) {
		st.retainedCount += sign
		st.retainedBytes += sign * retainedSize(m)
	}
	atomic.StoreInt64(&st.info.Retained, int64(st.retainedCount))
}

func (st *Store) expireRetained(r *retained) {
	st.mu.Lock()
	current := !r.replaced
	if current {
		st.unretain(r)
		st.retained.Delete(r.Topic)
		st.saveRetained(r.Topic, r, nil)
	}
	st.mu.Unlock()
	if current {
		st.observer.RetainedExpired(r.Topic)
	}
}

// Retained returns the retained messages that match a filter.
func (st *Store) Retained(filter string) Snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.retained.AppendTopics(nil, filter)
}

// A Snapshot is some of the messages that were retained at one moment.
type Snapshot []*retained

// Messages yields those that have not expired since, oldest first.
func (s Snapshot) Messages(yield func(*Message) bool) {
	slices.SortFunc(s, func(a, b *retained) int { return cmp.Compare(a.order, b.order) })
	for _, r := range s {
		if !r.expired() && !yield(r.Message) {
			return
		}
	}
}
