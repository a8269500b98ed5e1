package storage

import (
	"context"
	"database/sql"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Solo returns the engine of a file, on which one broker runs at a time.
func Solo(file File) Engine { return soloEngine{file} }

type soloEngine struct{ file File }

var soloTraits = Traits{
	Dialect:   stmt.SQLite,
	Heartbeat: 5 * time.Second,
	MaxBatch:  25_000,
	// Each commit of a burst rewrites most pages that are ordered by client id. A writer
	// that keeps up needs no longer for a batch than it took to fill, so half of the
	// promised 250 ms is safe.
	BurstLinger: 125 * time.Millisecond,
	// This is more than a run that crashed can have given out and not recorded.
	SeqGap: 1 << 28,
	// SQLite has no queue for its write lock: a broker in another process polls for
	// it, at first at most 25 ms apart, so a shorter pause could starve it.
	PrunePause: 30 * time.Millisecond,
}

func (soloEngine) Traits() *Traits { return &soloTraits }

func (e soloEngine) NewMode(h Host) Mode { return &solo{Host: h, file: e.file} }

func (e soloEngine) Claim() (release func() error, err error) {
	claim, err := e.file.Claim()
	if err != nil {
		return nil, err
	}
	return claim.Close, nil
}

func (e soloEngine) DeadRuns(ctx context.Context) ([]int64, error) {
	// In this order, a broker that starts meanwhile is not taken for dead.
	dead, err := stmt.Collect(stmt.Select(ctx, e.file.Reader(), stmt.ScanOne[int64], `SELECT id FROM broker_runs WHERE settled_at IS NULL`))
	if err != nil {
		return nil, err
	}
	running, err := e.file.Claimed()
	if running {
		return nil, nil
	}
	return dead, err
}

// solo is the mode of a run that has its database to itself.
type solo struct {
	Host
	file    File
	rescued bool // it writes to a file that it did not start on; only the writer uses this
}

func (m *solo) Register(ctx context.Context) error {
	if err := m.file.Watch(); err != nil {
		return err
	}
	over := func(brokerrun.Record) bool { return true } // since this run has the claim
	next := func(least int64, _ []brokerrun.Record) (int64, error) { return least, nil }
	return m.run.store.update(ctx, func(tx *sql.Tx) error {
		earlier, err := m.AddRun(ctx, tx, over, next)
		if err != nil {
			return err
		}
		return m.CloseOutAtStart(ctx, tx, earlier, over)
	})
}

func (m *solo) Tidy(ctx context.Context) error { return m.file.Optimize(ctx) }
func (*solo) Now() time.Time                   { return time.Now() }
func (*solo) SessionIDAfter(last int64) int64  { return last + 1 }
func (*solo) InStep() bool                     { return true }

// Without peers, there is nothing to do for these.
func (*solo) Follow(func(PeerChanges))    {}
func (*solo) Notify(Notice)               {}
func (*solo) Watch(context.Context)       {}
func (*solo) WriteFailed(context.Context) {}
func (*solo) WritesLost(int64)            {}
