package storage

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// This file is for the packages that implement a database. All that differs between
// one broker and several is behind Engine: solo.go has it for one, and package
// postgres for several.

// A Database is what a back end provides: pools of connections. The schema is up
// to date only if it was opened for a broker.
type Database interface {
	// Name identifies the database in errors and logs. It holds no secret.
	Name() string

	// Reader and Writer return the pools for queries and for a broker's own work.
	Reader() *sql.DB
	Writer() *sql.DB

	// Refuses reports whether err, from a write, is about the values written, so
	// that trying them again cannot help.
	Refuses(err error) bool

	Close() error
}

// A File is a Database that serves one broker at a time, and speaks SQLite.
type File interface {
	Database

	// Claim makes the caller the database's only broker, until it closes the
	// result or its process dies. It returns ErrClaimed if there is another.
	Claim() (io.Closer, error)
	// Claimed reports whether any broker holds the claim.
	Claimed() (bool, error)

	// Watch notes which files the holder of the claim has open. From then on,
	// Verify returns an error once any of them has been deleted or replaced.
	Watch() error
	Verify() error
	// Rescue answers such a loss. It copies what can still be read to a new file,
	// which all the other methods but Name then use, and returns its path.
	Rescue() (path string, err error)

	// Optimize refreshes the query planner's statistics where they are stale.
	Optimize(context.Context) error
}

// An Engine says how brokers use a [Database].
type Engine interface {
	Traits() *Traits
	// Claim keeps brokers off the database, if the engine can, until release is called.
	Claim() (release func() error, err error)
	// DeadRuns returns the ids of the runs that are over, but not closed out.
	DeadRuns(context.Context) ([]int64, error)
	// NewMode returns the engine's part of a run that is about to start.
	NewMode(Host) Mode
}

// Traits are the constants of an [Engine].
type Traits struct {
	stmt.Dialect
	Shared bool // several brokers can run at once

	// Heartbeat is how often an idle broker refreshes alive_at, and so how far
	// the recorded time of a crash can fall short of the true one.
	Heartbeat time.Duration
	// MaxBatch bounds a transaction, and with it the time for which its locks are
	// held. Only a backlog fills a batch.
	MaxBatch int
	// BurstLinger is how long a record waits for others when many are coming.
	BurstLinger time.Duration
	// DevicesFirst has device states overtake a backlog, since peers wait for them.
	DevicesFirst bool
	// SeqGap is left between the change numbers of one run and the next.
	SeqGap int64
	// PrunePause follows each full batch of deletions.
	PrunePause time.Duration
}

// A Mode is an engine's part of one [Run].
type Mode interface {
	Peers

	// Register records the start, by [Host.AddRun] and then [Host.CloseOutAtStart].
	Register(context.Context) error
	// Watch does the mode's background work until the context ends.
	Watch(context.Context)
	// Tidy does the upkeep that the database does not do by itself.
	Tidy(context.Context) error

	// Gone reports whether another run has stopped or been closed out. It does no I/O.
	Gone(run int64) bool

	Now() time.Time
	SessionIDAfter(last int64) int64
	Locks(context.Context) (lock.Store, error)

	// BeforeWrite precedes each try at a batch. It returns the context to write under,
	// given one that ends when the run is abandoned.
	BeforeWrite(context.Context) (context.Context, error)
	// WriteFailed follows each try that failed.
	WriteFailed(context.Context)
	// WritesLost says that the database no longer has that many committed batches.
	WritesLost(batches int64)
}

// A Host is a [Run] as its [Mode] sees it.
type Host struct{ run *Run }

// ID returns the run's id, once it has been added.
func (h Host) ID() int64 { return h.run.id }

// Node returns the broker's name.
func (h Host) Node() string { return h.run.node }

// Log returns the run's logger.
func (h Host) Log() *slog.Logger { return h.run.log }

// First reports whether no other broker was running when the run started.
func (h Host) First() bool { return h.run.handover.First }

// Post queues a notice for the other brokers.
func (h Host) Post(n Notice) {
	h.run.queue.noticed(stmt.NewRow().Text(string(n.Kind)).Text(n.ClientID).Int(n.SessionID).Time(h.run.Now()).Done())
}

// Devices reads the devices that a WHERE clause selects.
func (h Host) Devices(ctx context.Context, where string, args ...any) ([]KnownDevice, error) {
	return stmt.Collect(stmt.Select(ctx, h.run.store.db.Writer(), h.run.scanKnown, selectKnown+where, args...))
}

// CloseOut asks the writer to close out runs, unless it has yet to get to the last
// such request. The writer calls done with the number of each batch that did so.
func (h Host) CloseOut(runs []brokerrun.Record, done func(batch int64)) {
	select {
	case h.run.closeOuts <- closeOutRequest{runs, done}:
		h.run.queue.signal()
	default:
	}
}
