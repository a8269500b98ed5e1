package postgres

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Brokers on a shared database never talk to each other. Each refreshes its own
// row of broker_runs, and reads the others' rows to learn who is dead and who has
// written something new. There is no leader: any of them may close out a dead one,
// and a row lock lets only the first.

const (
	// pollEvery is how often a broker reads its peers' rows.
	pollEvery = 100 * time.Millisecond

	// deadAfter is the silence for which a peer is closed out. It counts only while
	// this broker's own row keeps changing, or an outage of the database would
	// look like the death of everyone else.
	deadAfter = brokerrun.DeadAfter
	// outageAfter is the silence of its own row that a broker takes for an outage.
	// Peers then get a further deadAfter in which to find their way back.
	outageAfter = deadAfter / 2

	// namesakeAfter is the silence after which a starting broker takes a run with
	// its own name for its predecessor.
	namesakeAfter = 3 * time.Second
)

// presumedOver is SQL for a run that a reader, which cannot watch it, takes for over.
const presumedOver = `(stopped_at IS NOT NULL OR alive_at < now() - interval '8 seconds')`

// endFrozen ends the transactions of brokers that froze at a point in the protocol
// where PostgreSQL's own timeout does not run.
const endFrozen = `
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE application_name = current_setting('application_name') AND usename = session_user AND datname = current_database()
		AND state = 'active' AND wait_event_type = 'Client' AND backend_xid IS NOT NULL AND state_change < now() - interval '3 seconds'`

// peers is one run's view of the others, and its [storage.Mode].
type peers struct {
	db      *database
	run     storage.Host
	id      int64 // of the run, once it is registered
	clock   sharedClock
	rewound atomic.Bool // from the writer; see storage.PeerChanges

	// Only Watch uses these.
	polled      time.Time     // by the database's clock
	readTimeout time.Duration // grows while changes are too large to read in time

	mu        sync.Mutex
	known     map[int64]*peer // this run too; only Watch writes
	steady    time.Time       // since when this run's own row has kept changing
	hadOutage bool
	inStep    time.Time // when it last had all the changes
	follow    func(storage.PeerChanges)
	adoptions []int64 // batches in which this run closed out others, not yet read back
}

type peer struct {
	brokerrun.Record
	changedAt time.Time // when its row last changed
	read      int64     // its last batch whose changes have been passed on
}

// readRuns returns the runs that are unfinished, or have written since a time. With
// them comes a reading of the clock.
func (p *peers) readRuns(ctx context.Context, since time.Time) (runs []brokerrun.Record, err error) {
	var theirs time.Time
	sent := time.Now()
	runs, err = stmt.Collect(stmt.Select(ctx, p.db.writer, func(rows *sql.Rows) (r brokerrun.Record, err error) {
		err = rows.Scan(append(r.Fields(), &theirs)...)
		return r, err
	}, `SELECT `+brokerrun.Columns+`, clock_timestamp() FROM broker_runs WHERE settled_at IS NULL OR alive_at >= $1`, column.FormatTime(since)))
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
	if err := p.db.writer.QueryRowContext(ctx, `SELECT clock_timestamp()`).Scan(&theirs); err != nil {
		return nil, err
	}
	p.clock.observe(sent, theirs)

	for first := map[int64]time.Time{}; ; clock.Sleep(ctx, pollEvery) {
		runs, err := p.readRuns(ctx, column.Instant(brokerrun.Forever))
		if err != nil {
			return nil, err
		}
		ids, sure := []int64(nil), true
		for _, run := range runs {
			if run.Node != p.run.Node() || run.Stopped {
				continue
			}
			if alive, seen := first[run.ID]; seen && !alive.Equal(run.Alive) {
				return nil, p.run.NameTaken(run)
			}
			first[run.ID], ids = run.Alive, append(ids, run.ID)
			sure = sure && max(p.clock.now().Sub(run.Alive), time.Since(sent)) >= namesakeAfter
		}
		if sure {
			return ids, nil
		}
	}
}

// noteEarlier notes the runs as they are before any device is read.
func (p *peers) noteEarlier(runs []brokerrun.Record) {
	now := time.Now()
	for _, run := range runs {
		p.known[run.ID] = &peer{Record: run, changedAt: now, read: run.LastChange}
	}
	p.known[p.id] = &peer{Record: brokerrun.Record{ID: p.id}, changedAt: now}
	p.polled, p.steady = p.clock.now(), now
}

func (p *peers) Watch(ctx context.Context) {
	for range clock.Every(ctx, pollEvery) {
		began := time.Now()
		changes, err := p.poll(ctx)
		if err != nil { // perhaps a pause of this process has only cost one connection
			changes, err = p.poll(ctx)
		}
		p.mu.Lock()
		follow := p.follow
		p.mu.Unlock()
		if follow != nil && ctx.Err() == nil {
			changes.CutOff, changes.Rewound = err != nil, p.rewound.Swap(false)
			follow(changes)
		}
		if err == nil {
			p.mu.Lock()
			p.inStep = began
			p.mu.Unlock()
		}
	}
}

func (p *peers) poll(ctx context.Context) (storage.PeerChanges, error) {
	began := p.clock.now()
	// A batch is dated before it commits.
	runs, err := p.readRuns(ctx, p.polled.Add(-time.Minute))
	if err != nil {
		return storage.PeerChanges{}, err
	}
	p.polled = began
	over := p.findOver(runs)
	if len(over) > 0 {
		_, _ = p.db.writer.ExecContext(ctx, endFrozen) // if it fails, they stay over
		p.run.CloseOut(over, p.closedOutIn)
	}
	return p.readChanges(ctx)
}

// findOver notes what the runs have done, and returns those that must be closed out.
func (p *peers) findOver(runs []brokerrun.Record) (over []brokerrun.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.known[p.id].changedAt) > outageAfter {
		p.steady, p.hadOutage = now, true
	}
	timeout := deadAfter
	if p.hadOutage {
		timeout *= 2
	}
	for _, known := range p.known {
		known.ClosedOut = true // unless it is among runs, which has all that are not
	}
	for _, run := range runs {
		known := p.known[run.ID]
		if known == nil {
			known = &peer{changedAt: now}
			p.known[run.ID] = known
		}
		if run.Batches != known.Batches || !run.Alive.Equal(known.Alive) {
			known.changedAt = now
		}
		known.Record = run
		silent := now.Sub(known.changedAt) >= deadAfter && now.Sub(p.steady) >= timeout
		if run.ID != p.id && !run.ClosedOut && (run.Stopped || silent) {
			over = append(over, run)
		}
	}
	return over
}

// Gone reports whether a peer has stopped or been closed out.
func (p *peers) Gone(id int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.known[id]
	return id != p.id && known != nil && (known.Stopped || known.ClosedOut)
}

func (p *peers) InStep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.inStep) < time.Second && (!p.hadOutage || time.Since(p.steady) >= deadAfter)
}
