package poll

import (
	"runtime"
	"sync"
	"time"
)

// One goroutine, the leader, waits for a loop's sockets and runs their handlers
// itself, since handing each to another would cost more than a ping does. But a
// handler may block, in some hook. So a watchdog looks in while the loop is busy.
// If the leader is still in the same handler, it is left there and a new one
// starts. For a while after that, each handler gets a goroutine.

const (
	// watchEvery is how long a handler may keep the loop, give or take as much again.
	watchEvery = 5 * time.Millisecond
	// waryFor is how long after the last slow handler each gets a goroutine.
	waryFor = 100 * time.Millisecond
)

// A Poller runs the handlers of the sockets that [Native] listeners accept. The
// zero value is ready, and starts nothing until it is first used.
type Poller struct {
	mu    sync.Mutex
	loops []*loop
	next  int
}

// loop returns each of the poller's loops in turn.
func (p *Poller) loop() (*loop, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The other half of the processors is for the audit, the wheel and the collector.
	for len(p.loops) < max(1, runtime.GOMAXPROCS(0)/2) {
		e, err := newEpoll()
		if err != nil {
			return nil, err
		}
		l := &loop{epoll: e}
		p.loops = append(p.loops, l)
		go l.lead(0)
	}
	p.next++
	return p.loops[p.next%len(p.loops)], nil
}

// Close stops the poller. Close its listeners and sockets first.
func (p *Poller) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.loops {
		l.close()
	}
}

type loop struct {
	epoll *epoll

	mu      sync.Mutex
	files   []*file // by descriptor
	ready   []*file // whose handlers are to run, from head on
	head    int
	waiting bool // the leader is, or is about to be, and has not been woken
	closed  bool

	leader    int  // counts them; any other goroutine gives up at its next step
	running   bool // the leader is in a handler
	steps     int  // counts handlers
	watched   int  // steps, when the watchdog last looked
	watchdog  *time.Timer
	watching  bool
	waryUntil time.Time // zero unless handlers get goroutines
}

func (l *loop) lead(me int) {
	var events events
	for {
		round, wary, ok := l.await(&events)
		if !ok {
			l.epoll.close()
			return
		}
		for f := l.step(me, round > 0); f != nil; f = l.step(me, round > 0) {
			if wary {
				go l.runTimed(f)
			} else {
				f.handler.Run()
			}
			round--
		}
		if !l.leads(me) {
			return
		}
		if wary {
			runtime.Gosched() // or goroutines would pile up faster than they run
		}
	}
}

// await takes in what the kernel has to say, waiting if there is nothing else to
// do. It returns how many handlers to run before asking again.
func (l *loop) await(buf *events) (round int, wary, ok bool) {
	l.mu.Lock()
	l.waiting = l.head == len(l.ready) && !l.closed
	block := l.waiting
	l.mu.Unlock()

	fired := l.epoll.wait(buf, block)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = false
	for _, e := range fired {
		// The descriptor may have been closed since, and even be another socket's.
		if int(e.Fd) < len(l.files) && l.files[e.Fd] != nil {
			l.files[e.Fd].announce(e.Events)
			l.push(l.files[e.Fd])
		}
	}
	if !l.waryUntil.IsZero() && time.Now().After(l.waryUntil) {
		l.waryUntil = time.Time{}
	}
	round, wary = len(l.ready)-l.head, !l.waryUntil.IsZero()
	if wary {
		round = min(round, len(buf))
	}
	return round, wary, !l.closed
}

// step notes that the last handler has returned, and returns the next if wanted.
func (l *loop) step(me int, wanted bool) *file {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leader != me {
		return nil
	}
	l.running = wanted
	if !wanted {
		return nil
	}
	f := l.ready[l.head]
	l.ready[l.head], f.scheduled = nil, false
	l.head++
	l.steps++
	l.watch()
	return f
}

func (l *loop) leads(me int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leader == me
}

// push needs l.mu.
func (l *loop) push(f *file) {
	if f.scheduled {
		return
	}
	if l.head > len(l.ready)/2 {
		n := copy(l.ready, l.ready[l.head:])
		clear(l.ready[l.head:])
		l.ready, l.head = l.ready[:n], 0
	}
	f.scheduled, l.ready = true, append(l.ready, f)
}

func (l *loop) schedule(f *file) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.push(f)
	l.wake()
}

// wake needs l.mu.
func (l *loop) wake() {
	if l.waiting {
		l.waiting = false
		l.epoll.wake()
	}
}

// watch has the watchdog look in soon. It needs l.mu.
func (l *loop) watch() {
	switch {
	case l.watching:
	case l.watchdog == nil:
		l.watchdog = time.AfterFunc(watchEvery, l.lookIn)
	default:
		l.watchdog.Reset(watchEvery)
	}
	l.watching = true
}

func (l *loop) lookIn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watching = false
	switch {
	case l.steps != l.watched:
		l.watched = l.steps
		l.watch()
	case l.running:
		l.leader++
		l.running, l.waryUntil = false, time.Now().Add(waryFor)
		go l.lead(l.leader)
	}
}

func (l *loop) runTimed(f *file) {
	start := time.Now()
	f.handler.Run()
	if time.Since(start) > watchEvery {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waryUntil = time.Now().Add(waryFor)
	}
}

func (l *loop) add(f *file) error {
	l.mu.Lock()
	for f.fd >= len(l.files) {
		l.files = append(l.files, nil)
	}
	l.files[f.fd] = f
	l.mu.Unlock()
	return l.epoll.add(f.fd)
}

// forget comes before the descriptor is closed.
func (l *loop) forget(f *file) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.fd < len(l.files) {
		l.files[f.fd] = nil
	}
}

func (l *loop) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wake()
}
