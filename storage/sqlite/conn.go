package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
)

// manyArgs is the number from which binding them one by one costs more than a second statement.
const manyArgs = 64

// A bulkConnector makes connections that are quick at an INSERT of many rows.
type bulkConnector struct{ driver.Connector }

func (c bulkConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &bulkConn{conn.(driverConn), map[string]string{}}, nil
}

// driverConn is what database/sql uses of the driver's connection.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type bulkConn struct {
	driverConn
	numbered map[string]string // see number
}

// ExecContext runs a large INSERT as a query. The driver binds all arguments of a query in
// one call to C, but those of any other statement with a call and a copy for each.
func (c *bulkConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if len(args) < manyArgs || !strings.HasPrefix(query, "INSERT") {
		return c.driverConn.ExecContext(ctx, query, args)
	}
	if err := c.queryRow(ctx, c.number(query), args, nil); !errors.Is(err, io.EOF) {
		return nil, err
	}
	changes := make([]driver.Value, 1)
	if err := c.queryRow(ctx, "SELECT changes()", nil, changes); err != nil {
		return nil, err
	}
	return driver.RowsAffected(changes[0].(int64)), nil
}

func (c *bulkConn) queryRow(ctx context.Context, query string, args []driver.NamedValue, into []driver.Value) error {
	rows, err := c.QueryContext(ctx, query, args)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // which repeats the error of Next
	return rows.Next(into)
}

// number turns $1 into ?1. To SQLite the first is a name, which it compares with
// every name before it as it prepares the statement.
func (c *bulkConn) number(query string) string {
	if c.numbered[query] == "" {
		c.numbered[query] = strings.ReplaceAll(query, "$", "?")
	}
	return c.numbered[query]
}

// CheckNamedValue spares the usual types the reflection of database/sql.
func (*bulkConn) CheckNamedValue(arg *driver.NamedValue) error {
	switch arg.Value.(type) {
	case nil, int64, bool, string:
		return nil
	}
	return driver.ErrSkip
}
