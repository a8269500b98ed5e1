// Package storage is keepwatch's audit: which sessions there were, why each
// one ended, and which silences outlasted their limit.
//
// A [Store] answers queries. A broker starts a [Run] on it and hands records
// to the Run, which queues them in memory and writes them in batches, so that
// a slow or failing disk never delays a packet.
//
// To get a Store, see package storage/sqlite.
package storage

import (
	"context"
	"database/sql"
	"errors"
	"io"
)

// ErrClaimed is wrapped by the error of [Store.StartRun] when another broker
// is running on the database.
var ErrClaimed = errors.New("in use by another broker")

// A Database is what a back end provides: connections to an up-to-date schema,
// and the few things that portable SQL cannot do.
type Database interface {
	// Name identifies the database in errors and logs.
	Name() string

	// Reader and Writer return the pools for queries and for changes.
	Reader() *sql.DB
	Writer() *sql.DB

	// Claim makes the caller the database's only broker, until it closes the
	// result or its process dies. It returns ErrClaimed if there is another.
	Claim() (io.Closer, error)
	// Claimed reports whether any broker holds the claim.
	Claimed() (bool, error)

	// Optimize refreshes the query planner's statistics where they are stale.
	Optimize(context.Context) error

	Close() error
}

// A Store is an open audit. It is safe for concurrent use.
type Store struct {
	db Database
}

// New returns the audit in db, which it then owns. It is for back ends.
func New(db Database) *Store {
	return &Store{db: db}
}

// Close closes the database. Stop the Store's [Run] first, if it has one.
func (s *Store) Close() error {
	return s.db.Close()
}

// update runs change in one transaction.
func (s *Store) update(ctx context.Context, change func(*sql.Tx) error) error {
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
