package storage

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Brokers on a shared database never talk to each other. Each refreshes its own
// row of broker_runs, and reads the others' rows to learn who is dead and who has
// news. There is no leader: any of them may settle a dead one, and a row lock lets
// only the first.

const (
	// pollEvery is how often a broker reads its peers' rows.
	pollEvery = 100 * time.Millisecond

	// deadAfter is the silence for which a peer is settled. It counts only while
	// this broker's own row keeps changing, or an outage of the database would
	// look like the death of everyone else.
	deadAfter = 5 * time.Second
	// outageAfter is the silence of its own row that a broker takes for an outage.
	// Peers then get a further deadAfter in which to find their way back.
	outageAfter = deadAfter / 2

	// namesakeAfter is the silence after which a starting broker takes a run with
	// its own name for its predecessor.
	namesakeAfter = 3 * time.Second
)

// unheardOf is SQL for a run that a reader, which cannot watch it, takes for over.
const unheardOf = `(stopped_at IS NOT NULL OR alive_at < now() - interval '8 seconds')`

// unpin ends the transactions of brokers that froze at a point in the protocol
// where PostgreSQL's own timeout does not run.
const unpin = `
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE application_name = current_setting('application_name') AND usename = session_user AND datname = current_database()
		AND state = 'active' AND wait_event_type = 'Client' AND backend_xid IS NOT NULL AND state_change < now() - interval '3 seconds'`

// peers is one run's view of the others.
type peers struct {
	run      *Run
	clock    sharedClock
	verdicts chan []brokerRun // to the writer: these are over
	rewound  atomic.Bool      // from the writer; see News

	// Only loop uses these.
	polled       time.Time     // by the database's clock
	newsPatience time.Duration // grows while news is too large to read in time

	mu        sync.Mutex
	known     map[int64]*peer // this run too; only loop writes
	steady    time.Time       // since when this run's own row has kept changing
	hadOutage bool
	inStep    time.Time // when it last had all the news
	follow    func(News)
	settled   []int64 // batches in which this run settled others, not yet read back
}

type peer struct {
	brokerRun
	heard time.Time // when its row last changed
	read  int64     // its last batch whose news has been passed on
}

func newPeers(r *Run) *peers {
	return &peers{run: r, verdicts: make(chan []brokerRun, 1), known: map[int64]*peer{}, newsPatience: deadAfter}
}

// readRuns returns the runs that are unsettled, or have written since a time. With
// them comes a reading of the clock.
func (p *peers) readRuns(ctx context.Context, since time.Time) (runs []brokerRun, err error) {
	var theirs time.Time
	sent := time.Now()
	runs, err = gather(selectIn(ctx, p.run.store.db.Writer(), func(rows *sql.Rows) (r brokerRun, err error) {
		err = rows.Scan(append(r.fields(), &theirs)...)
		return r, err
	}, `SELECT `+runColumns+`, clock_timestamp() FROM broker_runs WHERE settled_at IS NULL OR alive_at >= ?`, formatTime(since)))
	if len(runs) > 0 {
		p.clock.observe(sent, theirs)
	}
	return runs, err
}

// awaitNamesakes returns the runs with this one's name, once they are known to be
// dead. If one is not, the error wraps ErrClaimed.
func (p *peers) awaitNamesakes(ctx context.Context) (ids []int64, err error) {
	var theirs time.Time // the first reading, since there may be no run to bring one
	sent := time.Now()
	if err := p.run.store.db.Writer().QueryRowContext(ctx, `SELECT clock_timestamp()`).Scan(&theirs); err != nil {
		return nil, err
	}
	p.clock.observe(sent, theirs)

	for first := map[int64]time.Time{}; ; sleep(ctx, pollEvery) {
		runs, err := p.readRuns(ctx, instant(forever))
		if err != nil {
			return nil, err
		}
		ids, sure := []int64(nil), true
		for _, run := range runs {
			if run.node != p.run.node || run.stopped {
				continue
			}
			if alive, seen := first[run.id]; seen && !alive.Equal(run.alive) {
				return nil, nameTaken(run)
			}
			first[run.id], ids = run.alive, append(ids, run.id)
			sure = sure && max(p.clock.now().Sub(run.alive), time.Since(sent)) >= namesakeAfter
		}
		if sure {
			return ids, nil
		}
	}
}

func nameTaken(by brokerRun) error {
	return fmt.Errorf("the node name is %w (%s); give each broker its own", ErrClaimed, by.describe())
}

// meet notes the runs as they are before any device is read.
func (p *peers) meet(runs []brokerRun) {
	now := time.Now()
	for _, run := range runs {
		p.known[run.id] = &peer{brokerRun: run, heard: now, read: run.news}
	}
	p.known[p.run.id] = &peer{brokerRun: brokerRun{id: p.run.id}, heard: now}
	p.polled, p.steady = p.clock.now(), now
}

func (p *peers) loop() {
	ctx := p.run.stopping
	for sleep(ctx, pollEvery); ctx.Err() == nil; sleep(ctx, pollEvery) {
		began := time.Now()
		news, err := p.poll(ctx)
		if err != nil { // perhaps only of a connection that a pause has cost
			news, err = p.poll(ctx)
		}
		p.mu.Lock()
		follow := p.follow
		p.mu.Unlock()
		if follow != nil && ctx.Err() == nil {
			news.CutOff, news.Rewound = err != nil, p.rewound.Swap(false)
			follow(news)
		}
		if err == nil {
			p.mu.Lock()
			p.inStep = began
			p.mu.Unlock()
		}
	}
}

func (p *peers) poll(ctx context.Context) (News, error) {
	began := p.clock.now()
	// A batch is dated before it commits.
	runs, err := p.readRuns(ctx, p.polled.Add(-time.Minute))
	if err != nil {
		return News{}, err
	}
	p.polled = began
	if over := p.judge(runs); len(over) > 0 {
		_, _ = p.run.store.db.Writer().ExecContext(ctx, unpin) // if it fails, they stay over
		select {
		case p.verdicts <- over:
			p.run.queue.signal()
		default:
		}
	}
	return p.readNews(ctx)
}

// judge notes what the runs have done, and returns those that need settling.
func (p *peers) judge(runs []brokerRun) (over []brokerRun) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.known[p.run.id].heard) > outageAfter {
		p.steady, p.hadOutage = now, true
	}
	patience := deadAfter
	if p.hadOutage {
		patience *= 2
	}
	for _, known := range p.known {
		known.settled = true // unless it is among runs, which has all that are not
	}
	for _, run := range runs {
		known := p.known[run.id]
		if known == nil {
			known = &peer{heard: now}
			p.known[run.id] = known
		}
		if run.batches != known.batches || !run.alive.Equal(known.alive) {
			known.heard = now
		}
		known.brokerRun = run
		silent := now.Sub(known.heard) >= deadAfter && now.Sub(p.steady) >= patience
		if run.id != p.run.id && !run.settled && (run.stopped || silent) {
			over = append(over, run)
		}
	}
	return over
}

// gone reports whether a peer has stopped or been settled.
func (p *peers) gone(id int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.known[id]
	return id != p.run.id && known != nil && (known.stopped || known.settled)
}

// InStep reports whether the run knows what its peers know: it has just had their
// news, and they have had time to write after any outage. Without peers it does.
func (r *Run) InStep() bool {
	if r.peers == nil {
		return true
	}
	p := r.peers
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.inStep) < time.Second && (!p.hadOutage || time.Since(p.steady) >= deadAfter)
}
