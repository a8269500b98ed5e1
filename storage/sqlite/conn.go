package sqlite

import (
	"context"
	"database/sql/driver"
	"strings"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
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

// ExecContext has a quicker way for an INSERT of several rows.
func (c *bulkConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	values := stmt.ValuesIn(args)
	if values == nil {
		return c.driverConn.ExecContext(ctx, query, args)
	}
	if err := sqlitefile.ExecQuickly(ctx, c, c.number(query), values); err != nil {
		return nil, err
	}
	return c.changes(ctx)
}

func (c *bulkConn) changes(ctx context.Context) (driver.Result, error) {
	rows, err := c.QueryContext(ctx, "SELECT changes()", nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }() // which repeats the error of Next
	count := make([]driver.Value, 1)
	if err := rows.Next(count); err != nil {
		return nil, err
	}
	return driver.RowsAffected(count[0].(int64)), nil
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
