// Package stmt builds and runs SQL statements that work on both engines.
//
// Placeholders are $1, $2 and so on. SQLite numbers them as it meets them, so they
// must first appear in rising order. [Args] numbers those of a statement in parts.
package stmt

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"
)

// BulkTimeout replaces an engine's own bound on each statement of a long job.
const BulkTimeout = 24 * time.Hour

// Readers is how many statements one step of a question runs at once. More would leave
// other questions waiting for a connection.
const Readers = 2

// Args are the arguments of a statement that is built from left to right.
type Args []any

// Bind adds values, and returns format with their placeholders for its %s verbs.
func (a *Args) Bind(format string, values ...any) string {
	placeholders := make([]any, len(values))
	for i, v := range values {
		*a = append(*a, v)
		placeholders[i] = "$" + strconv.Itoa(len(*a))
	}
	return fmt.Sprintf(format, placeholders...)
}

// A Source is a database that is open for queries.
type Source struct {
	*sql.DB
	Dialect *Dialect
	Name    string
	// CallerErrors are not the database's fault, so [Source.Explain] leaves them alone.
	CallerErrors []error
}

// Has reports whether the database has had the migration to a version. Only a broker
// migrates, so a query takes what a later one adds for empty.
func (s Source) Has(ctx context.Context, version int) (bool, error) {
	v, err := s.Dialect.SchemaVersion(ctx, s.DB)
	return v >= version, err
}

// Since returns SQL for a column that a version of the schema added, which is NULL
// in an older file.
func (s Source) Since(ctx context.Context, version int, column string) (string, error) {
	has, err := s.Has(ctx, version)
	if !has {
		column = "NULL"
	}
	return column, err
}

// A readError says what could not be read, and from where.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// Explain makes *err a readError, unless it is one or the caller is at fault.
func (s Source) Explain(err *error, what string) {
	if *err == nil || slices.ContainsFunc(s.CallerErrors, func(e error) bool { return errors.Is(*err, e) }) {
		return
	}
	if !errors.As(*err, new(readError)) {
		*err = readError{fmt.Errorf("read %s from %s: %w", what, s.Name, *err)}
	}
}

// Explained applies [Source.Explain] to the errors of seq.
func Explained[T any](s Source, what string, seq iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		seq(func(v T, err error) bool {
			s.Explain(&err, what)
			return yield(v, err)
		})
	}
}

// Update runs change in one transaction. A server ends one whose client has been
// paused, which a back end reports as a bad connection. Then change runs once more.
func Update(ctx context.Context, db *sql.DB, change func(*sql.Tx) error) error {
	err := transact(ctx, db, change)
	if errors.Is(err, driver.ErrBadConn) {
		err = transact(ctx, db, change)
	}
	return err
}

func transact(ctx context.Context, db *sql.DB, change func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // fails if err has already ended the transaction
		return err
	}
	return tx.Commit()
}

// RowsAffected takes the results of an Exec, and returns how many rows it changed.
func RowsAffected(res sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}
