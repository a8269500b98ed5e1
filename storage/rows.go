package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
)

// scanRows returns a sequence that runs query and yields its rows. An error
// ends it.
func scanRows[T any](scan func(*sql.Rows) (T, error), query func() (*sql.Rows, error)) iter.Seq2[T, error] {
	each := func(yield func(T, error) bool) error {
		rows, err := query()
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			if record, err := scan(rows); err != nil || !yield(record, nil) {
				return err
			}
		}
		return rows.Err()
	}
	return func(yield func(T, error) bool) {
		if err := each(yield); err != nil {
			var none T
			yield(none, err)
		}
	}
}

// selectRows is scanRows for a query that is known beforehand.
func selectRows[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), query string, args ...any) iter.Seq2[T, error] {
	return selectIn(ctx, s.db.Reader(), scan, query, args...)
}

// A querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func selectIn[T any](ctx context.Context, db querier, scan func(*sql.Rows) (T, error), query string, args ...any) iter.Seq2[T, error] {
	return scanRows(scan, func() (*sql.Rows, error) { return db.QueryContext(ctx, query, args...) })
}

// stream returns a sequence that runs query for a page of table and yields its rows.
func stream[T any](
	s *Store, table string, page Page,
	scan func(*sql.Rows) (T, error), query func(*filter) (*sql.Rows, error),
) iter.Seq2[T, error] {
	return explained(s, table, scanRows(scan, func() (*sql.Rows, error) {
		return query(s.filter(table, page))
	}))
}

func scanOne[T any](rows *sql.Rows) (v T, err error) {
	err = rows.Scan(&v)
	return v, err
}

func gather[T any](seq iter.Seq2[T, error]) (all []T, _ error) {
	for v, err := range seq {
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}

// A readError says what could not be read, and from where.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// explain makes *err a readError, unless it is one or the caller is at fault.
func (s *Store) explain(err *error, what string) {
	if *err == nil || errors.Is(*err, ErrUnknownDevice) || errors.Is(*err, ErrBadQuery) {
		return
	}
	if !errors.As(*err, new(readError)) {
		*err = readError{fmt.Errorf("read %s from %s: %w", what, s.Name(), *err)}
	}
}

func explained[T any](s *Store, what string, seq iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		seq(func(v T, err error) bool {
			s.explain(&err, what)
			return yield(v, err)
		})
	}
}
