package stmt

import (
	"context"
	"database/sql"
	"iter"
)

// ScanRows returns a sequence that runs query and yields its rows. An error
// ends it.
func ScanRows[T any](scan func(*sql.Rows) (T, error), query func() (*sql.Rows, error)) iter.Seq2[T, error] {
	each := func(yield func(T, error) bool) error {
		rows, err := query()
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for rows.Next() {
			record, err := scan(rows)
			if err != nil || !yield(record, nil) {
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

// A Querier is a pool or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Select is ScanRows for a query that is known beforehand.
func Select[T any](ctx context.Context, db Querier, scan func(*sql.Rows) (T, error), query string, args ...any) iter.Seq2[T, error] {
	return ScanRows(scan, func() (*sql.Rows, error) { return db.QueryContext(ctx, query, args...) })
}

// ScanOne scans a row of one column.
func ScanOne[T any](rows *sql.Rows) (v T, err error) {
	err = rows.Scan(&v)
	return v, err
}

// Collect returns all of seq, or its error.
func Collect[T any](seq iter.Seq2[T, error]) (all []T, _ error) {
	for v, err := range seq {
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}
