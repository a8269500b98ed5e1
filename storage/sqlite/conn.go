package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A bulkConnector makes connections that take [stmt.Values].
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

// ExecContext runs an INSERT of several rows as a query. The driver binds all arguments of a query in
// one call to C, but those of any other statement with a call and a copy for each.
func (c *bulkConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	values := stmt.ValuesIn(args)
	if values == nil {
		return c.driverConn.ExecContext(ctx, query, args)
	}
	if err := c.queryRow(ctx, c.number(query), values, nil); !errors.Is(err, io.EOF) {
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

func (c *bulkConn) CheckNamedValue(arg *driver.NamedValue) (err error) {
	switch v := arg.Value.(type) {
	case nil, int64, bool, string:
	case stmt.Values:
		err = v.Check(c)
	default:
		arg.Value, err = driver.DefaultParameterConverter.ConvertValue(v)
	}
	return err
}
