// Package storage is keepwatch's audit: which sessions there were, why each
// one ended, and which silences outlasted their limit.
//
// A [Store] answers queries. A broker starts a [Run] on it and hands records
// to the Run, which queues them in memory and writes them in batches, so that
// a slow or failing disk never delays a packet.
//
// To get a Store, see package storage/sqlite for one broker, or storage/postgres
// for several.
package storage

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"time"
)

// ErrClaimed is wrapped by the error of [Store.StartRun] when another broker
// is running on the database or, if that is shared, under the same name.
var ErrClaimed = errors.New("in use by another broker")

// MaxSharedText is the most bytes that a shared store keeps of a name or a client
// id. It records longer text, or bytes that are not text, by a stand-in.
const MaxSharedText = 2048

// bulkPatience lifts a back end's own bound on each statement of a long job.
const bulkPatience = 24 * time.Hour

// A Database is what a back end provides: connections that take ? as the
// placeholder. The schema is up to date only if it was opened for a broker.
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

// A Store is an open audit. It is safe for concurrent use.
type Store struct {
	db   Database
	file File // nil if the database is shared
	sql  *dialect
}

// New returns the audit in db, which it then owns. It is for back ends.
func New(db File) *Store { return &Store{db: db, file: db, sql: &sqliteDialect} }

// NewShared is New for a database that serves many brokers, and speaks PostgreSQL.
func NewShared(db Database) *Store { return &Store{db: db, sql: &postgresDialect} }

// Name identifies the database, without any credentials.
func (s *Store) Name() string { return s.db.Name() }

// Shared reports whether several brokers can run on the store at once.
func (s *Store) Shared() bool { return s.file == nil }

// Close closes the database. Stop the Store's [Run] first, if it has one.
func (s *Store) Close() error {
	return s.db.Close()
}

// claim keeps other brokers off a file, until release is called.
func (s *Store) claim() (release func() error, err error) {
	if s.Shared() {
		return func() error { return nil }, nil
	}
	claim, err := s.file.Claim()
	if err != nil {
		return nil, err
	}
	return claim.Close, nil
}

// update runs change in one transaction. A server ends one whose client has been
// paused, which a back end reports as a bad connection. Then change runs once more.
func (s *Store) update(ctx context.Context, change func(*sql.Tx) error) error {
	err := s.transact(ctx, change)
	if errors.Is(err, driver.ErrBadConn) {
		err = s.transact(ctx, change)
	}
	return err
}

func (s *Store) transact(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := s.db.Writer().BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // fails if err has already ended the transaction
		return err
	}
	return tx.Commit()
}
