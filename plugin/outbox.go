package plugin

import (
	"encoding/binary"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// writeOverhead is charged against a socket's room for each write, to cover
	// TLS and WebSocket framing and the kernel's bookkeeping.
	writeOverhead = 256
	// highWater is the backlog at which messages start to queue, so that replies
	// can overtake them.
	highWater = 64 << 10
	// maxReplies bounds the backlog of a device that asks and never reads.
	maxReplies = 1 << 20
	// chunkSize is how much is written between two proofs of progress.
	chunkSize = 16 << 10
	// heardFactor lengthens the write timeout of a device that is still heard
	// from. TCP reopens its window in steps of up to 64 KiB, so one that reads
	// slowly looks stuck in between.
	heardFactor = 6
)

// An outbox writes to a connection without ever making its caller wait for the
// peer. While the socket has room it writes straight through, which is the
// usual case and costs nothing. Otherwise it queues, and for as long as it has
// a backlog a goroutine writes that out and the wheel watches its progress.
type outbox struct {
	session *session

	direct   atomic.Bool // a write straight through is under way
	closed   atomic.Bool
	limit    atomic.Int64                             // a time.Duration, see Options.WriteTimeout
	watch    atomic.Pointer[keepalive.Entry[watched]] // of the latest backlog
	progress atomic.Pointer[time.Time]                // when the last chunk went out

	mu          sync.Mutex
	taken       *sync.Cond // the backlog or the window has room, or the outbox is closed
	room        int        // what the socket is still known to take without blocking
	window      *window    // nil if the client takes any number of messages
	withholders int        // see withholdAcks
	acks        []byte     // that are being withheld
	backlog     []byte
	queue       queue // messages that wait for the backlog to fall below highWater
	replies     int   // bytes in backlog that are not PUBLISH packets
	flushing    bool
	abort       *time.Timer // runs from close until the connection is closed
}

func (o *outbox) init(s *session, cl *mqtt.Client) {
	o.session, o.window = s, takeWindow(cl)
}

// Most outboxes never have a waiter, so the first one makes the condition.
func (o *outbox) waitForRoom() {
	if o.taken == nil {
		o.taken = sync.NewCond(&o.mu)
	}
	o.taken.Wait()
}

func (o *outbox) madeRoom() {
	if o.taken != nil {
		o.taken.Broadcast()
	}
}

// write sends whole packets.
func (o *outbox) write(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed.Load():
	case o.window != nil || o.withholders > 0 || o.session.client.Properties.Props.MaximumPacketSize != 0:
		o.sendOrHold(p)
	default:
		o.send(p)
	}
}

func (o *outbox) send(p []byte) {
	if len(p) == 0 {
		return
	}
	if o.reserve(len(p)) {
		o.direct.Store(true)
		_, _ = o.session.conn.Conn.Write(p) // the reader finds out too
		o.direct.Store(false)
		return
	}
	for packet := range split(p) {
		switch {
		case packetType(packet) != packets.Publish:
			o.backlog = append(o.backlog, packet...)
			o.replies += len(packet)
		case len(o.backlog) < highWater:
			o.backlog = append(o.backlog, packet...)
		default:
			o.queue.push(packet)
		}
	}
	if o.replies > maxReplies {
		o.session.evict(storage.EndSlowConsumer)
	}
	o.startFlushing()
}

// reserve reports whether n bytes can be written now, in order and at once.
func (o *outbox) reserve(n int) bool {
	if o.flushing {
		return false
	}
	if n += writeOverhead; o.room < n {
		if o.room = o.session.sock.Room(); o.room < n {
			return false
		}
	}
	o.room -= n
	return true
}

// jammed reports whether a write straight through has blocked after all, which
// takes a tiny send buffer or a kernel that is short of memory.
func (o *outbox) jammed() bool { return o.direct.Load() && o.session.sock.Room() == 0 }

// congested reports whether a message would have to queue.
func (o *outbox) congested() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.backlog) >= highWater
}

// waitForPeer blocks while the outbox is congested.
func (o *outbox) waitForPeer() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.backlog) >= highWater && !o.closed.Load() {
		o.waitForRoom()
	}
}

// close sends the backlog and last, then closes the connection. A peer that
// does not take them within linger is reset.
func (o *outbox) close(last []byte) {
	if o.closed.Swap(true) {
		return
	}
	abort := time.AfterFunc(linger, o.session.sock.Abort) // which also frees a jammed mutex
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue.messages = nil
	o.session.intake.callNext()
	o.madeRoom()
	o.send(append(o.acks, last...))
	if o.reserve(0) { // closing TLS writes too
		_ = o.session.conn.Conn.Close()
		abort.Stop()
		return
	}
	o.abort = abort
	o.startFlushing()
}

func (o *outbox) startFlushing() {
	if !o.flushing {
		o.flushing, o.room = true, 0
		go o.flush()
	}
}

func (o *outbox) flush() {
	o.progress.Store(new(time.Now()))
	watch := o.session.hook.wheel.Watch(o, time.Duration(o.limit.Load()))
	o.watch.Store(watch)
	defer watch.Stop()
	for {
		batch, abort := o.take()
		for chunk := range slices.Chunk(batch, chunkSize) {
			_, _ = o.session.conn.Conn.Write(chunk)
			o.progress.Store(new(time.Now()))
		}
		if batch == nil {
			if abort != nil {
				_ = o.session.conn.Conn.Close()
				abort.Stop()
			}
			return
		}
	}
}

// take returns the backlog, and starts the next from the queue. When there is
// none, flushing is over.
func (o *outbox) take() (batch []byte, abort *time.Timer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch, o.backlog, o.replies = o.backlog, nil, 0
	o.flushing = batch != nil
	for len(o.queue.messages) > 0 && len(o.backlog) < highWater {
		o.backlog = append(o.backlog, o.queue.pop()...)
	}
	o.madeRoom()
	return batch, o.abort
}

func (o *outbox) setLimit(limit time.Duration) {
	o.limit.Store(int64(limit))
	if watch := o.watch.Load(); watch != nil {
		watch.SetTimeout(limit)
	}
}

func (o *outbox) recheck(time.Duration) time.Duration {
	stuck := o.session.sock.OutboundSilence(time.Since(*o.progress.Load()))
	if stuck/heardFactor < time.Duration(o.limit.Load()) {
		return min(stuck, time.Since(o.session.lease.LastSeen()))
	}
	return stuck
}

func (o *outbox) expire(time.Duration) { o.session.evict(storage.EndSlowConsumer) }

func packetType(packet []byte) byte { return packet[0] >> 4 }

// split yields the MQTT packets in p; mochi gathers small ones into one write.
func split(p []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(p) > 0 {
			remaining, width := binary.Uvarint(p[1:]) // the same encoding as MQTT's
			n := min(1+max(width, 0)+int(remaining), len(p))
			if !yield(p[:n]) {
				return
			}
			p = p[n:]
		}
	}
}
