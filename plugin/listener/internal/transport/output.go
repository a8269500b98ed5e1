package transport

import (
	"slices"
	"sync"
	"time"
)

const (
	// chunkSize is the most that goes into the layers at a time, and so the most of a
	// shared payload that is ever copied.
	chunkSize = 32 << 10
	// shareFrom is the size from which a payload is sent from where it lies.
	shareFrom = 8 << 10

	// Linger is how long a peer has to take its last packets.
	Linger = 200 * time.Millisecond
)

type state byte

const (
	layered state = 1 << iota // the handshake is over
	sealed                    // nothing more may be queued
	closing                   // the socket closes once it has taken the rest
	parting                   // the layers have said their goodbyes
	closed
)

// An output is what waits to be sent: the parts, and then the tail.
type output struct {
	parts []part
	tail  []byte
	taken int // of the tail
	size  int // of all that waits
	own   int // the same, without shared payloads
}

type part struct {
	bytes  []byte
	shared bool
}

var outputs = sync.Pool{New: func() any { return &output{tail: make([]byte, 0, 512)} }}

// Queue adds whole packets to what Flush sends: first what build appends, and then
// a payload that must never change. It returns how many bytes that made.
func (c *Conn) Queue(build func([]byte) []byte, payload []byte) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queue(build, payload)
}

func (c *Conn) queue(build func([]byte) []byte, payload []byte) int {
	if c.state&sealed != 0 {
		return 0
	}
	if c.out == nil {
		c.out = outputs.Get().(*output)
	}
	o := c.out
	before := len(o.tail)
	o.tail = build(o.tail)
	if len(payload) < shareFrom {
		o.tail, payload = append(o.tail, payload...), nil
	}
	added := len(o.tail) - before
	o.own += added
	o.size += added + len(payload)
	if payload != nil {
		if len(o.tail) > o.taken {
			o.parts = append(o.parts, part{bytes: o.tail[o.taken:]})
		}
		o.parts = append(o.parts, part{payload, true})
		o.tail, o.taken = o.tail[len(o.tail):], 0
	}
	return added + len(payload)
}

// Bytes returns what [Conn.Queue] needs to add p.
func Bytes(p []byte) func([]byte) []byte { return func(b []byte) []byte { return append(b, p...) } }

func (o *output) next() []byte {
	if len(o.parts) > 0 {
		return o.parts[0].bytes
	}
	return o.tail[o.taken:]
}

func (o *output) advance(n int) {
	o.size -= n
	if len(o.parts) == 0 {
		o.own -= n
		o.taken += n
		if o.taken > chunkSize && o.taken > len(o.tail)/2 { // or a peer that is always behind would grow it for ever
			o.tail, o.taken = slices.Delete(o.tail, 0, o.taken), 0
		}
		return
	}
	first := &o.parts[0]
	first.bytes = first.bytes[n:]
	if !first.shared {
		o.own -= n
	}
	if len(first.bytes) == 0 {
		o.parts[0], o.parts = part{}, o.parts[1:]
	}
}

// A Backlog is how things stand after a flush.
type Backlog struct {
	Blocked bool // the peer has not taken everything
	Moved   bool // it has taken something
	Bytes   int  // that wait, apart from large payloads
	Shared  int  // the bytes of those
}

// Flush sends what the socket takes.
func (c *Conn) Flush() Backlog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flush()
}

func (c *Conn) flush() (b Backlog) {
	if c.state&closed != 0 {
		return b
	}
	b.Moved, b.Blocked = c.send()
	if c.out != nil {
		b.Bytes, b.Shared = c.out.own, c.out.size-c.out.own
	}
	if c.state&closing != 0 && !b.Blocked {
		c.finishClosing()
	}
	return b
}

func (c *Conn) send() (moved, blocked bool) {
	if c.layers != nil {
		n, done := c.layers.base.flush()
		moved, blocked = n > 0, !done
	}
	o := c.out
	for o != nil && o.size > 0 && !blocked {
		var n int
		n, blocked = c.put(o.next())
		o.advance(n)
		moved = moved || n > 0
	}
	if o != nil && o.size == 0 {
		c.out = nil
		if cap(o.tail) <= 4*chunkSize {
			*o = output{tail: o.tail[:0]}
			outputs.Put(o)
		}
	}
	return moved, blocked
}

// put returns how much of p has gone down, and whether the socket is full.
func (c *Conn) put(p []byte) (n int, full bool) {
	l := c.layers
	if l == nil {
		n = write(c.Socket, p)
		return n, n < len(p)
	}
	p = p[:min(len(p), chunkSize)]
	if l.frames != nil {
		writeFrame(l.top, binaryFrame, p)
	} else {
		_, _ = l.top.Write(p) // the reader finds out too
	}
	l.base.mu.Lock()
	defer l.base.mu.Unlock()
	return len(p), l.base.backlog != nil
}

func (c *Conn) pong(payload []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state&parting == 0 {
		writeFrame(c.layers.top, pongFrame, payload)
	}
}

// Seal queues the last packet, unless there has been one. Later ones are dropped.
func (c *Conn) Seal(last []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last != nil {
		c.queue(Bytes(last), nil)
	}
	c.state |= sealed
}

// Close closes the socket once it has taken what is queued, and reports whether it
// has. A peer that takes longer than [Linger] is reset. The socket's handler runs
// when there is more to do, and must then call Close again.
func (c *Conn) Close() (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.state&closing == 0
	c.state |= sealed | closing
	c.flush()
	done = c.state&closed != 0
	if first && !done {
		time.AfterFunc(Linger, c.abort)
	}
	return done
}

func (c *Conn) finishClosing() {
	if c.state&(layered|parting) == layered {
		c.state |= parting
		if c.layers.frames != nil { // or a browser would report an error
			writeFrame(c.layers.top, closeFrame, normalClosure)
		}
		if c.layers.secure != nil {
			_ = c.layers.secure.CloseWrite()
		}
	}
	c.discardUnread()
	_ = c.Socket.Close()
	if c.Socket.Flushed() {
		c.state |= closed
	}
}

// discardUnread spares the peer the reset that closing with bytes unread would
// send, which can overtake the last packet.
func (c *Conn) discardUnread() {
	const mostReads = 64
	for i := 0; i < mostReads && c.Socket.Unread(); i++ {
		buf := Buffers.Get().(*Buffer)
		_, err := c.Socket.Read(buf[:])
		Buffers.Put(buf)
		if err != nil {
			return
		}
	}
}

func (c *Conn) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state&closed == 0 {
		c.state, c.out = c.state|closed, nil
		c.Socket.Abort()
		c.Socket.Schedule()
	}
}

// A Buffer is borrowed from [Buffers] for one read or write.
type Buffer [64 << 10]byte

// Buffers are shared by all connections.
var Buffers = sync.Pool{New: func() any { return new(Buffer) }}
