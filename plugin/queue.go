package plugin

import (
	"cmp"
	"slices"
	"sync/atomic"
)

const defaultPendingWrites = 1000

// maxPending is [Options.MaxPendingWrites], or its default.
func (h *Hook) maxPending() int {
	return cmp.Or(h.opts.MaxPendingWrites, max(defaultPendingWrites, int(h.Opts.Capabilities.MaximumClientWritesPending)))
}

// A queue holds the PUBLISH packets that wait for a slow client. It is guarded by
// its outbox's mutex, though the counts can be read without.
//
// Messages above QoS 0 have room of their own, since their publishers are slowed
// before that runs out, and the others' are not.
type queue struct {
	messages       [][]byte
	plain, assured atomic.Int32 // how many are at QoS 0, and above
}

func (q *queue) full(limit int) bool {
	return int(max(q.plain.Load(), q.assured.Load())) >= limit
}

func (q *queue) push(publish []byte) {
	q.messages = append(q.messages, slices.Clone(publish))
	q.count(publish, 1)
}

func (q *queue) pop() []byte {
	publish := q.messages[0]
	if q.messages[0], q.messages = nil, q.messages[1:]; len(q.messages) == 0 {
		q.messages = nil
	}
	q.count(publish, -1)
	return publish
}

func (q *queue) count(publish []byte, change int32) {
	const dupBit = 0b1000
	switch {
	case publish[0]&dupBit != 0: // resent as a session resumes; mochi bounds their number
	case packetID(publish) == 0:
		q.plain.Add(change)
	default:
		q.assured.Add(change)
	}
}
