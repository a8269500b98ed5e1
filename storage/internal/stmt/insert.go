package stmt

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

// RowsPerInsert spreads the fixed cost of a statement over many rows.
const RowsPerInsert = 128

// An Insert is an INSERT statement for any power of two rows. Those are few enough for
// the driver to keep them prepared, and enough that a batch needs few round trips.
type Insert struct {
	queries []func() string // the one at i inserts 2^i rows
	orElse  *Insert
}

// NewInsert takes the columns with commas between them.
func NewInsert(table, columns, onConflict string) (in Insert) {
	width := strings.Count(columns, ",") + 1
	values := "(%s" + strings.Repeat(",%s", width-1) + ")"
	for rows := 1; rows <= RowsPerInsert; rows *= 2 {
		in.queries = append(in.queries, sync.OnceValue(func() string {
			all := new(Args).Bind(values+strings.Repeat(","+values, rows-1), make([]any, rows*width)...)
			return "INSERT INTO " + table + " (" + columns + ") VALUES " + all + onConflict
		}))
	}
	return in
}

// OrElse returns an Insert that follows in with other, for the same rows, wherever the
// ON CONFLICT clause of in has passed one over. Writing a row twice must do no harm.
func (in Insert) OrElse(other Insert) Insert {
	in.orElse = &other
	return in
}

// An Execer is a transaction, or a database that commits each statement by itself.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Exec inserts rows, each followed by the values in common.
func (in Insert) Exec(tx Execer, rows []Row, common ...any) error {
	var u unpacker
	return in.ExecEach(context.Background(), tx, len(rows), func(args []any, i int) []any {
		return append(u.unpack(args, rows[i]), common...)
	})
}

// ExecEach inserts n rows, whose values come from appendRow.
func (in Insert) ExecEach(ctx context.Context, tx Execer, n int, appendRow func(args []any, i int) []any) error {
	var row []any
	var values Values
	for done := 0; done < n; {
		power := min(bits.Len(uint(n-done)), len(in.queries)) - 1
		values = values[:0]
		for range 1 << power {
			row = appendRow(row[:0], done)
			values = slices.Grow(values, len(row)<<power-len(values))
			for _, v := range row {
				values = append(values, driver.NamedValue{Ordinal: len(values) + 1, Value: v})
			}
			done++
		}
		args := row
		if power > 0 {
			args = []any{values}
		}
		written, err := RowsAffected(tx.ExecContext(ctx, in.queries[power](), args...))
		if err == nil && written < 1<<power && in.orElse != nil {
			_, err = tx.ExecContext(ctx, in.orElse.queries[power](), args...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Values are the arguments of an INSERT of several rows. They reach the back end's
// connection as one, since database/sql would make a new copy of them for each statement.
type Values []driver.NamedValue

// ValuesIn returns the Values that args consist of, or nil.
func ValuesIn(args []driver.NamedValue) (values Values) {
	if len(args) == 1 {
		values, _ = args[0].Value.(Values)
	}
	return values
}

// Check has a connection convert each value, as database/sql has it do with any argument.
func (values Values) Check(conn driver.NamedValueChecker) error {
	for i := range values {
		if err := conn.CheckNamedValue(&values[i]); err != nil {
			return err
		}
	}
	return nil
}
