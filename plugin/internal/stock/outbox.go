package stock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

const (
	// writeOverhead is charged against a socket's room for each write, to cover TLS
	// and WebSocket framing and the kernel's bookkeeping.
	writeOverhead = 256
	// highWater is the backlog at which the writer waits, so that messages stay in
	// mochi's queue and replies can overtake them.
	highWater = 64 << 10
	// maxReplies bounds the backlog of a client that asks and never reads.
	maxReplies = 1 << 20
	// chunkSize is how much is written between two proofs of progress.
	chunkSize = 16 << 10
)

// An outbox writes to a connection without making its caller wait for the peer. While
// the socket has room it writes straight through, which is the usual case. Otherwise it
// keeps a backlog, which a goroutine writes out while the wheel watches its progress.
type outbox struct {
	conn   *Conn
	window *window // nil if the client takes any number of messages

	connackSent atomic.Bool
	direct      atomic.Bool // a write straight through is under way
	closed      atomic.Bool

	mu       sync.Mutex
	flushing bool
	room     int       // what the socket is still known to take without blocking
	drained  sync.Cond // the backlog has been taken, or the outbox is closed
	early    []byte    // what mochi wrote before CONNACK
	backlog  []byte
	replies  int         // bytes in backlog that are not PUBLISH packets
	abort    *time.Timer // runs from close until the connection is closed

	progress progress
}

func (o *outbox) init(c *Conn, w *window) {
	o.conn, o.progress.conn, o.window, o.drained.L = c, c, w, &o.mu
}

// write sends whole packets.
func (o *outbox) write(p []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed.Load():
	case !o.connackSent.Load():
		o.sendConnackFirst(p)
	default:
		o.sendWithinWindow(p)
	}
}

// sendConnackFirst holds back the messages that reach a resuming session before its
// CONNACK has been written [MQTT-3.2.0-1].
func (o *outbox) sendConnackFirst(p []byte) {
	for packet := range split(p) {
		if packetType(packet) == packets.Connack {
			o.connackSent.Store(true)
			o.send(packet)
		} else {
			o.early = append(o.early, packet...)
		}
	}
	if o.connackSent.Load() {
		o.sendWithinWindow(o.early)
		o.early = nil
	}
}

func (o *outbox) sendWithinWindow(p []byte) {
	if o.window == nil {
		o.send(p)
		return
	}
	from, to := 0, 0 // the run of packets that may go
	for packet := range split(p) {
		admitted := o.window.admit(packet)
		if !admitted {
			o.send(p[from:to])
			from = to + len(packet)
		}
		to += len(packet)
	}
	o.send(p[from:to])
	// mochi bounds the messages in flight, unless they expire or the client
	// acknowledges what it has not been sent.
	if len(o.window.held) > 2*int(o.conn.adapter.server.Options.Capabilities.MaximumInflight) {
		o.conn.End(link.ErrSlowConsumer)
	}
}

// acknowledged frees a message's place in the window.
func (o *outbox) acknowledged(id uint16) {
	if o.window == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed.Load() {
		o.send(o.window.release(id))
	}
}

func (o *outbox) send(p []byte) {
	if len(p) == 0 {
		return
	}
	fits := o.reserve(len(p))
	if fits {
		o.direct.Store(true)
		_, _ = o.conn.Conn.Write(p) // the reader finds out too
		o.direct.Store(false)
		return
	}
	o.backlog = append(o.backlog, p...)
	for packet := range split(p) {
		if packetType(packet) != packets.Publish {
			o.replies += len(packet)
		}
	}
	if o.replies > maxReplies {
		o.conn.End(link.ErrSlowConsumer)
	}
	o.startFlushing()
}

// reserve reports whether n bytes can be written now, in order and at once.
func (o *outbox) reserve(n int) bool {
	if o.flushing {
		return false
	}
	n += writeOverhead
	if o.room < n {
		o.room = o.conn.socket.Room()
	}
	if o.room < n {
		return false
	}
	o.room -= n
	return true
}

// jammed reports whether a write straight through has blocked after all, which takes
// a tiny send buffer or a kernel that is short of memory.
func (o *outbox) jammed() bool { return o.direct.Load() && o.conn.socket.Room() == 0 }

// waitForRoom blocks while the backlog is above highWater.
func (o *outbox) waitForRoom() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.backlog) >= highWater && !o.closed.Load() {
		o.drained.Wait()
	}
}

// close sends the backlog and last, then closes the connection. A peer that does not
// take them within linger is reset.
func (o *outbox) close(last []byte) {
	already := o.closed.Swap(true)
	if already {
		return
	}
	abort := time.AfterFunc(linger, o.conn.socket.Abort) // which also frees a jammed mutex
	o.mu.Lock()
	defer o.mu.Unlock()
	o.drained.Broadcast()
	o.send(last)
	fits := o.reserve(0) // closing TLS writes too
	if fits {
		_ = o.conn.Conn.Close()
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
	defer o.progress.watch().Stop()
	batch, abort := o.take()
	for batch != nil {
		for chunk := range slices.Chunk(batch, chunkSize) {
			_, _ = o.conn.Conn.Write(chunk)
			o.progress.note()
		}
		batch, abort = o.take()
	}
	if abort != nil {
		_ = o.conn.Conn.Close()
		abort.Stop()
	}
}

// take returns the backlog. When there is none, flushing is over.
func (o *outbox) take() (batch []byte, abort *time.Timer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch, o.backlog, o.replies = o.backlog, nil, 0
	o.flushing = batch != nil
	o.drained.Broadcast()
	return batch, o.abort
}

// progress ends a client that takes nothing of its backlog within the write timeout.
type progress struct {
	conn    *Conn
	timeout atomic.Int64                   // a time.Duration
	entry   atomic.Pointer[timeline.Entry] // of the latest backlog
	last    atomic.Pointer[time.Time]      // when the last chunk went out
}

func (p *progress) note() { p.last.Store(new(time.Now())) }

func (p *progress) watch() *timeline.Entry {
	p.note()
	entry := p.conn.adapter.wheel.Watch(p, time.Duration(p.timeout.Load()))
	p.entry.Store(entry)
	return entry
}

func (p *progress) setTimeout(timeout time.Duration) {
	p.timeout.Store(int64(timeout))
	if entry := p.entry.Load(); entry != nil {
		entry.SetTimeout(timeout)
	}
}

func (p *progress) Recheck(time.Duration) time.Duration {
	sinceProgress := p.conn.socket.OutboundSilence(time.Since(*p.last.Load()))
	return link.StuckFor(sinceProgress, p.conn.reader.sinceReady(), time.Duration(p.timeout.Load()))
}

func (p *progress) Expire(time.Duration) { p.conn.End(link.ErrSlowConsumer) }
