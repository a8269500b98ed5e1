package sqlitefile

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
)

// ExecQuickly runs a statement that returns no rows, as a query. The driver binds all
// arguments of a query in one call to C, but those of any other statement with a call and
// a copy for each. The prepared statement then keeps a buffer as large as the arguments.
func ExecQuickly(ctx context.Context, conn driver.QueryerContext, statement string, args []driver.NamedValue) error {
	rows, err := conn.QueryContext(ctx, statement, args)
	if err != nil {
		return err
	}
	if err := rows.Next(nil); !errors.Is(err, io.EOF) {
		_ = rows.Close() // which repeats the error
		return err
	}
	return rows.Close()
}
