// Package postgres keeps the audit in PostgreSQL 14 or later, where several brokers
// can share it, and with it their presence and their locks.
//
// The tables go in the first schema of the search path, which search_path in the URL
// sets. Connections have settings of their own, so a pooler in between must be in
// session mode.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keepwatch/keepwatch/storage"
)

// Open opens the audit at a postgres:// URL for a broker, and creates its tables or
// brings them up to date. Any number of brokers may do that at once.
//
// As with psql, what the URL leaves out comes from PGPASSWORD, ~/.pgpass and the
// like. No error has the password in it.
func Open(ctx context.Context, url string) (*storage.Store, error) {
	return open(ctx, url, migrate)
}

// OpenExisting opens the audit at url for queries and pruning, whether or not any
// broker is running on it. It never creates or migrates tables, and queries need
// only the right to read them.
func OpenExisting(ctx context.Context, url string) (*storage.Store, error) {
	return open(ctx, url, requireTables)
}

func open(ctx context.Context, url string, prepare func(context.Context, *sql.DB) error) (*storage.Store, error) {
	config, name, err := parse(url)
	if err != nil {
		return nil, err
	}
	d := &database{name: name, reader: openPool(config, readers), writer: openPool(config, writers)}
	if err := prepare(ctx, d.reader); err != nil {
		_ = d.Close() // err says more
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	return storage.New(d, d), nil
}

// A database is the storage.Database, and the storage.Engine, of a server.
type database struct {
	name           string
	reader, writer *sql.DB
}

func (d *database) Name() string    { return d.name }
func (d *database) Reader() *sql.DB { return d.reader }
func (d *database) Writer() *sql.DB { return d.writer }
func (d *database) Close() error    { return errors.Join(d.reader.Close(), d.writer.Close()) }

func (*database) Refuses(err error) bool {
	// These are classes of SQLSTATE.
	const badData, constraint, limit, raisedByTrigger = "22", "23", "54", "P0"
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{badData, constraint, limit, raisedByTrigger}, e.Code[:min(2, len(e.Code))])
}
