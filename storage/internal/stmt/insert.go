package stmt

import (
	"context"
	"database/sql"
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

// Exec inserts rows, each followed by the values in common.
func (in Insert) Exec(tx *sql.Tx, rows []Row, common ...any) error {
	var u unpacker
	return in.ExecEach(context.Background(), tx, len(rows), func(args []any, i int) []any {
		return append(u.unpack(args, rows[i]), common...)
	})
}

// ExecEach inserts n rows, whose values come from appendRow.
func (in Insert) ExecEach(ctx context.Context, tx *sql.Tx, n int, appendRow func(args []any, i int) []any) error {
	var args []any
	for done := 0; done < n; {
		power := min(bits.Len(uint(n-done)), len(in.queries)) - 1
		args = args[:0]
		for range 1 << power {
			args = appendRow(args, done)
			if done == 0 {
				args = slices.Grow(args, len(args)<<power)
			}
			done++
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
