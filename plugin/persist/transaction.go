package persist

import (
	"context"
	"database/sql/driver"
	"math/bits"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

const (
	// maxRows share the fixed cost of a statement.
	maxRows = 64
	// maxKeptBytes bounds the buffer for its arguments that a prepared query keeps.
	maxKeptBytes = 64 << 10
)

// A transaction goes to the driver directly, since database/sql would cost more for
// each value than SQLite does.
//
// After an error SQLite may have rolled back, and would commit any further statement
// by itself, so a transaction runs none.
type transaction struct {
	conn driverConn
	args []driver.NamedValue
	row  row
	err  error // the first
}

type driverConn interface {
	driver.ExecerContext
	driver.QueryerContext
}

// transact commits all that write does, or nothing.
func (c *conn) transact(write func(*transaction)) error {
	err := c.Raw(func(raw any) error {
		tx := &c.tx
		tx.conn, tx.err = raw.(driverConn), nil
		tx.exec("BEGIN IMMEDIATE", nil)
		write(tx)
		tx.exec("COMMIT", nil)
		tx.row.scratch = nil // which is as large as the largest row
		return tx.err
	})
	if err != nil {
		_ = c.exec("ROLLBACK") // fails if SQLite has done so
	}
	return err
}

// execEach runs statements for n rows, whose values come from add. Each is for a power
// of two rows, and those are few enough for the driver to keep them prepared.
func (tx *transaction) execEach(n int, statement func(rows int, first []any) string, add func(r *row, i int)) {
	for done := 0; done < n; {
		rows := min(1<<(bits.Len(uint(n-done))-1), maxRows)
		tx.row.values = tx.row.values[:0]
		for range rows {
			add(&tx.row, done)
			done++
		}
		tx.exec(statement(rows, tx.row.values[:len(tx.row.values)/rows]), tx.row.values)
		clear(tx.row.values) // or they would keep payloads from the collector
		clear(tx.args)
	}
}

func (tx *transaction) exec(statement string, values []any) {
	if tx.err != nil {
		return
	}
	size := 0
	tx.args = tx.args[:0]
	for i, value := range values {
		tx.args = append(tx.args, driver.NamedValue{Ordinal: i + 1, Value: value})
		switch v := value.(type) {
		case string:
			size += len(v)
		case []byte:
			size += len(v)
		}
	}
	if size > maxKeptBytes {
		_, tx.err = tx.conn.ExecContext(context.Background(), statement, tx.args)
	} else {
		tx.err = sqlitefile.ExecQuickly(context.Background(), tx.conn, statement, tx.args)
	}
}
