// Package storage is keepwatch's audit: which sessions there were, why each
// one ended, and which silences outlasted their limit.
//
// To read it, open a [Store] with package storage/sqlite, or storage/postgres for
// several brokers, and ask:
//
//	for t, err := range store.Timeouts(ctx, storage.TimeoutQuery{ClientID: "gw-07"}) {
//		...
//	}
//
// [Store.Sessions], [Store.Devices] and [Store.Refusals] are the other main queries.
// Package storage/analysis computes uptime, incidents and explanations.
//
// The rest is for those who write an audit, which the hook does for you. It starts
// a [Run] and hands it records. The Run queues them in memory and writes them in
// batches, so that a slow or failing disk never delays a packet. A back end
// provides a [Database] and an [Engine].
package storage

import (
	"context"
	"database/sql"
	"errors"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// ErrClaimed is wrapped by the error of [Store.StartRun] when another broker
// is running on the database or, if that is shared, under the same name.
var ErrClaimed = errors.New("in use by another broker")

// A Store is an open audit. It is safe for concurrent use.
type Store struct {
	db     Database
	engine Engine
	traits *Traits
}

// New returns the audit in db, which it then owns. It is for back ends.
func New(db Database, engine Engine) *Store { return &Store{db, engine, engine.Traits()} }

// Source is how package analysis runs queries of its own.
func (s *Store) Source() stmt.Source {
	return stmt.Source{DB: s.db.Reader(), Dialect: &s.traits.Dialect, Name: s.Name(), CallerErrors: callerErrors}
}

var callerErrors = []error{ErrUnknownDevice, ErrUnknownGroup, ErrBadQuery}

// Name identifies the database, without any credentials.
func (s *Store) Name() string { return s.db.Name() }

// Shared reports whether several brokers can run on the store at once.
func (s *Store) Shared() bool { return s.traits.Shared }

// Close closes the database. Stop the Store's [Run] first, if it has one.
func (s *Store) Close() error {
	return s.db.Close()
}

func (s *Store) update(ctx context.Context, change func(*sql.Tx) error) error {
	return stmt.Update(ctx, s.db.Writer(), change)
}
