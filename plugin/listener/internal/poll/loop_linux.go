package poll

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// One goroutine, the leader, waits for a loop's sockets and runs their handlers
// itself, since handing each to another would cost more than a ping does. But a
// handler may block, in some hook. So a watchdog looks in while the loop is busy.
// If the leader is still in the same handler, it is left there and a new one
// starts. If handlers keep being slow, each gets a goroutine until they are not.

const (
	// watchEvery is how long a handler may keep the loop, give or take as much again.
	watchEvery = 5 * time.Millisecond
	// Handlers are slow if they take this long on average.
	slowHandler = 250 * time.Microsecond
	// slowLooks in a row find that they keep being slow. Fewer may have been bad luck.
	slowLooks = 3
	// judgeEvery is how often handlers that get goroutines are judged again.
	judgeEvery = 100 * time.Millisecond

	// newcomersPerRound sockets have their first turn in a round. That turn is a login, and
	// a ping should not wait for a whole fleet's.
	newcomersPerRound = 64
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

	mu        sync.Mutex
	files     []*file // by descriptor
	ready     []*file // whose handlers are to run, from head on
	head      int
	newcomers []*file // that have yet to be ready for the first time
	waiting   bool    // the leader is, or is about to be, and has not been woken
	closed    bool

	leader   int  // counts them; any other goroutine gives up at its next step
	running  bool // the leader is in a handler
	steps    int  // counts handlers
	watched  int  // steps, when the watchdog last looked
	watchdog *time.Timer
	watching bool
	slow     int    // looks in a row
	trial    *trial // nil unless handlers get goroutines
}

// A trial is a time in which handlers get goroutines, and are timed.
type trial struct {
	until          time.Time
	started, ended atomic.Int64
	took           atomic.Int64 // a time.Duration, by those that have ended
}

func newTrial() *trial { return &trial{until: time.Now().Add(judgeEvery)} }

func (t *trial) run(f *file) {
	start := time.Now()
	t.started.Add(1)
	f.handler.Run()
	t.took.Add(int64(time.Since(start)))
	t.ended.Add(1)
}

// next returns the trial that is to follow, or nil if handlers are quick again.
func (t *trial) next() *trial {
	if time.Now().Before(t.until) {
		return t
	}
	started := t.started.Load()
	took := time.Duration(t.took.Load()) + time.Duration(started-t.ended.Load())*watchEvery
	if took > time.Duration(started)*slowHandler {
		return newTrial()
	}
	return nil
}

func (l *loop) lead(me int) {
	var events events
	for {
		round, trial, ok := l.await(&events)
		if !ok {
			l.epoll.close()
			return
		}
		for f := l.step(me, round > 0); f != nil; f = l.step(me, round > 0) {
			if trial != nil {
				go trial.run(f)
			} else {
				f.handler.Run()
			}
			round--
		}
		if !l.leads(me) {
			return
		}
		if trial != nil {
			runtime.Gosched() // or goroutines would pile up faster than they run
		}
	}
}

// await takes in what the kernel has to say, waiting if there is nothing else to
// do. It returns how many handlers to run before asking again.
func (l *loop) await(buf *events) (round int, t *trial, ok bool) {
	l.mu.Lock()
	l.waiting = l.head == len(l.ready) && len(l.newcomers) == 0 && !l.closed
	block := l.waiting
	l.mu.Unlock()

	for more := true; more; block = false {
		happened := l.epoll.wait(buf, block)
		l.announce(happened)
		more = len(happened) == len(buf)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.admitNewcomers()
	round = len(l.ready) - l.head
	if l.trial != nil {
		l.trial, round = l.trial.next(), min(round, len(buf))
	}
	return round, l.trial, !l.closed
}

func (l *loop) announce(happened []unix.EpollEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = false
	for _, e := range happened {
		// The descriptor may have been closed since, and even be another socket's.
		if int(e.Fd) < len(l.files) && l.files[e.Fd] != nil {
			l.files[e.Fd].announce(e.Events)
			l.push(l.files[e.Fd])
		}
	}
}

// admitNewcomers needs l.mu.
func (l *loop) admitNewcomers() {
	admitted := l.newcomers[:min(len(l.newcomers), newcomersPerRound)]
	for _, f := range admitted {
		f.admitted, f.scheduled = true, false
		l.push(f)
	}
	l.newcomers = slices.Delete(l.newcomers, 0, len(admitted))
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
	f.scheduled = true
	if !f.admitted {
		l.newcomers = append(l.newcomers, f)
		return
	}
	if l.head > len(l.ready)/2 {
		n := copy(l.ready, l.ready[l.head:])
		clear(l.ready[l.head:])
		l.ready, l.head = l.ready[:n], 0
	}
	l.ready = append(l.ready, f)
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
	steps := l.steps - l.watched
	l.watching, l.watched = false, l.steps
	l.slow++
	if !l.running || time.Duration(steps)*slowHandler > watchEvery {
		l.slow = 0
	}
	if l.slow >= slowLooks && l.trial == nil {
		l.trial = newTrial()
	}
	if l.running && (steps == 0 || l.slow >= slowLooks) {
		l.leader++
		l.running = false
		go l.lead(l.leader)
	}
	if l.running || l.slow > 0 { // or else the next step calls it back
		l.watch()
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
