package storage

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

const (
	// maxRenewals keeps the checkpoint of a large fleet from holding up the
	// events that share a batch with it, or wait for the next.
	maxRenewals = 10_000
	// talliesPerBatch does the same for a storm of refusals.
	talliesPerBatch = 2500

	// maxTallies is how many may wait. The largest takes about 1 KB.
	maxTallies = 200_000

	// maxQueueBytes bounds the queue when devices send huge names. At the
	// default size it leaves over 500 bytes a record, four times the usual.
	maxQueueBytes = 256 << 20
)

// A batch is the records that one transaction writes.
type batch struct {
	sessions map[int64]stmt.Row // the latest state of each, by id
	renewals map[int64]renewal  // likewise; written after sessions
	ended    []int64            // the ids of those sessions that have ended
	swept    []int64            // see sweeper
	timeouts []stmt.Row
	records  []record // in the order of the calls
	notices  []stmt.Row
	devices  map[string]deviceRow // the latest state of each, by client id

	over  *brokerrun.Record // to close out; such a batch has nothing else
	sieve *sieve            // nil unless the database has refused the batch as a whole

	opened  time.Time
	events  int // all but the updates
	bytes   int // of those
	updates int // renewals, device states and tallies

	sealed bool // the writer has it; only the writer may look at its rows
	last   bool // the run stops with it
}

// A record is a row that needs no special care, and the statement that writes it.
type record struct {
	insert *stmt.Insert
	row    stmt.Row
}

// byRisingID returns sessions in the cheapest order to insert.
func byRisingID(sessions map[int64]stmt.Row) []stmt.Row {
	rows := make([]stmt.Row, 0, len(sessions))
	for _, id := range slices.Sorted(maps.Keys(sessions)) {
		rows = append(rows, sessions[id])
	}
	return rows
}

// recordRows returns the rows of the records, and their statements in the order
// in which each first came.
func (b *batch) recordRows() (inserts []*stmt.Insert, rows map[*stmt.Insert][]stmt.Row) {
	rows = map[*stmt.Insert][]stmt.Row{}
	for _, r := range b.records {
		if rows[r.insert] == nil {
			inserts = append(inserts, r.insert)
		}
		rows[r.insert] = append(rows[r.insert], r.row)
	}
	return inserts, rows
}

// A queue holds records until they are written. It is safe for concurrent use,
// by any number of producers and one writer.
//
// Events wait in order, in batches, and are lost once there are limit of them.
// Renewals and device states wait apart and do not count against the limit:
// there is at most one for each connection or device. Tallies wait apart too, and
// have a limit of their own, so that a storm of refusals costs no session its record.
type queue struct {
	limit  int
	traits *Traits
	wake   chan struct{} // holds a token if there may be work for the writer

	mu          sync.Mutex
	batches     []*batch                   // oldest first; each stays until it is written
	events      int                        // in batches
	bytes       int                        // in batches
	renewals    updates[int64, renewal]    // by session id
	awaitingEnd map[int64]stmt.Row         // enforced timeouts, until their session's end joins them
	devices     updates[string, deviceRow] // by client id
	tallies     updates[int64, record]     // by serial
	seq         int64
	lost        int64
	closed      bool
}

func newQueue(limit int, traits *Traits) *queue {
	return &queue{
		limit:       limit,
		traits:      traits,
		wake:        make(chan struct{}, 1),
		renewals:    newUpdates[int64, renewal](min(maxRenewals, traits.MaxBatch)),
		awaitingEnd: map[int64]stmt.Row{},
		devices:     newUpdates[string, deviceRow](traits.MaxBatch),
		tallies:     newUpdates[int64, record](talliesPerBatch),
	}
}

func (q *queue) began(id int64, session stmt.Row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.admit(session)
	if b != nil {
		b.sessions[id] = session
	}
}

func (q *queue) renewed(id int64, state renewal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.renewals.put(id, state)
		q.signal()
	}
}

func (q *queue) device(clientID string, seq int64, state deviceRow) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.devices.put(clientID, state)
		q.seq = max(q.seq, seq)
		q.signal()
	}
}

func (q *queue) tally(serial int64, state record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, waiting := q.tallies.rows[serial]
	if q.closed || !waiting && len(q.tallies.rows) >= maxTallies {
		q.lost++
		return
	}
	q.tallies.put(serial, state)
	q.signal()
}

func (q *queue) timedOut(sessionID int64, timeout stmt.Row, enforced bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if enforced && !q.closed && q.awaitingEnd[sessionID] == nil {
		q.awaitingEnd[sessionID] = timeout
		return
	}
	q.addTimeout(timeout)
}

func (q *queue) addTimeout(timeout stmt.Row) {
	b := q.admit(timeout)
	if b != nil {
		b.timeouts = append(b.timeouts, timeout)
	}
}

// ended queues the end of a session together with the timeout that caused it,
// if one did, so that neither a crash nor a full queue can part the two.
func (q *queue) ended(id int64, session stmt.Row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	rows := append(make([]stmt.Row, 0, 2), session)
	if timeout, ok := q.awaitingEnd[id]; ok {
		rows = append(rows, timeout)
	}
	delete(q.awaitingEnd, id)
	delete(q.renewals.rows, id)
	b := q.admit(rows...)
	if b != nil {
		b.sessions[id] = session
		b.ended = append(b.ended, id)
		b.timeouts = append(b.timeouts, rows[1:]...)
	}
}

func (q *queue) add(insert *stmt.Insert, row stmt.Row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.admit(row)
	if b != nil {
		b.records = append(b.records, record{insert, row})
	}
}

func (q *queue) noticed(notice stmt.Row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.admit(notice)
	if b != nil {
		b.notices = append(b.notices, notice)
	}
}

// admit makes room for events and returns the batch to put them in, or counts
// them as lost and returns nil.
func (q *queue) admit(events ...stmt.Row) *batch {
	if q.closed || q.events >= q.limit || q.bytes >= maxQueueBytes {
		q.lost += int64(len(events))
		return nil
	}
	n := len(q.batches)
	if n == 0 || q.batches[n-1].sealed || q.batches[n-1].events >= q.traits.MaxBatch {
		q.openBatch()
	}
	b := q.batches[len(q.batches)-1]
	for _, r := range events {
		b.events++
		q.events++
		b.bytes += cap(r)
		q.bytes += cap(r)
	}
	q.signal()
	return b
}

func (q *queue) openBatch() {
	q.batches = append(q.batches, &batch{sessions: map[int64]stmt.Row{}, opened: time.Now()})
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// close admits no more records. The queue's last batch will say that it is.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(q.awaitingEnd)) {
		q.addTimeout(q.awaitingEnd[id])
	}
	clear(q.awaitingEnd)
	q.closed = true
}

// next seals and returns the oldest batch, which may be empty, and reports
// whether it left records behind. The writer must call done before next again.
func (q *queue) next() (b *batch, backlog bool) {
	q.renewals.plan(&q.mu)
	q.devices.plan(&q.mu)
	q.tallies.plan(&q.mu)

	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-q.wake: // answered by this call
	default:
	}
	if len(q.batches) == 0 {
		q.openBatch()
	}
	b = q.batches[0]
	b.sealed = true
	if len(q.batches) == 1 { // or these could overtake their session's beginning
		b.renewals = q.renewals.take()
		b.updates = len(b.renewals) + q.moveTallies(b)
	}
	if len(q.batches) == 1 || q.traits.DevicesFirst {
		b.devices = q.devices.take()
		b.updates += len(b.devices)
	}
	backlog = len(q.batches) > 1 || q.waitingUpdates() > 0
	b.last = q.closed && !backlog
	return b, backlog
}

// moveTallies adds tallies to b in the order in which they began, and returns how many.
func (q *queue) moveTallies(b *batch) int {
	moved := q.tallies.take()
	for _, serial := range slices.Sorted(maps.Keys(moved)) {
		b.records = append(b.records, moved[serial])
	}
	return len(moved)
}

func (q *queue) waitingUpdates() int {
	return len(q.renewals.rows) + len(q.devices.rows) + len(q.tallies.rows)
}

// done removes the batch that next returned.
func (q *queue) done() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.events -= q.batches[0].events
	q.bytes -= q.batches[0].bytes
	q.batches = slices.Delete(q.batches, 0, 1)
}

// lastSeq returns the highest change number given out so far.
func (q *queue) lastSeq() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.seq
}

// health returns what the queue knows of Health.
func (q *queue) health() Health {
	q.mu.Lock()
	defer q.mu.Unlock()
	h := Health{Queued: q.waitingUpdates() + len(q.awaitingEnd), Lost: q.lost}
	for _, b := range q.batches {
		if n := b.events + b.updates; n > 0 {
			h.Queued += n
			h.Lag = max(h.Lag, time.Since(b.opened))
		}
	}
	return h
}
