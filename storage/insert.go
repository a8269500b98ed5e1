package storage

import (
	"context"
	"database/sql"
	"math/bits"
	"strings"
)

// rowsPerInsert spreads the fixed cost of a statement over many rows.
const rowsPerInsert = 128

// An insert is an INSERT statement for any power of two rows. Those are few enough for
// the driver to keep them prepared, and enough that a batch needs few round trips.
type insert struct{ head, values, tail string }

func newInsert(table, columns, onConflict string) insert {
	values := "(?" + strings.Repeat(",?", strings.Count(columns, ",")) + ")"
	return insert{"INSERT INTO " + table + " (" + columns + ") VALUES " + values, "," + values, onConflict}
}

// exec inserts rows, each followed by the values in common.
func (in insert) exec(tx *sql.Tx, rows []row, common ...any) error {
	return in.execEach(context.Background(), tx, len(rows), func(args []any, i int) []any {
		return append(rows[i].unpack(args), common...)
	})
}

// execEach inserts n rows, whose values come from appendRow.
func (in insert) execEach(ctx context.Context, tx *sql.Tx, n int, appendRow func(args []any, i int) []any) error {
	var args []any
	for done, size, query := 0, 0, ""; done < n; done += size {
		if fits := min(1<<(bits.Len(uint(n-done))-1), rowsPerInsert); fits != size {
			size, query = fits, in.head+strings.Repeat(in.values, fits-1)+in.tail
		}
		args = args[:0]
		for i := range size {
			args = appendRow(args, done+i)
		}
		if _, err := tx.ExecContext(ctx, query, args...); err != nil {
			return err
		}
	}
	return nil
}
