package postgres

import (
	"context"
	"crypto/sha256"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A conn takes any bytes for text, as SQLite does, and applies its pool's timeout
// to each statement.
type conn struct {
	pgx    *stdlib.Conn
	pool   *connector
	breaks int64  // the pool's, when it was made
	cancel func() // of the last statement, whose rows may have outlived its call
}

func (c *conn) bound(ctx context.Context) context.Context {
	c.cancel()
	if _, ok := ctx.Deadline(); !ok && c.pool.timeout != 0 {
		ctx, c.cancel = context.WithTimeout(ctx, c.pool.timeout)
	}
	return ctx
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if values := stmt.ValuesIn(args); values != nil {
		args = values
	}
	result, err := c.pgx.ExecContext(c.bound(ctx), query, args)
	return result, markUndone(err)
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.pgx.QueryContext(c.bound(ctx), query, args)
	return rows, markUndone(err)
}

// markUndone tells apart the error of a transaction that the server has ended for
// standing idle. Nothing of it has taken effect, so it can be run again.
func markUndone(err error) error {
	const idleInTransaction = "25P03"
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == idleInTransaction {
		return fmt.Errorf("%w: %w", driver.ErrBadConn, err)
	}
	return err
}

// BeginTx does without pgx's own, which would commit under the deadline of BEGIN.
func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	begin := "BEGIN"
	if opts.ReadOnly {
		begin += " ISOLATION LEVEL REPEATABLE READ, READ ONLY"
	}
	_, err := c.ExecContext(ctx, begin, nil)
	return c, err
}

func (c *conn) Commit() error {
	if c.pgx.Conn().PgConn().TxStatus() == 'E' { // COMMIT would roll back, and report success
		return errors.Join(errors.New("the transaction has failed"), c.Rollback())
	}
	_, err := c.ExecContext(context.Background(), "COMMIT", nil)
	return err
}

func (c *conn) Rollback() error {
	_, err := c.ExecContext(context.Background(), "ROLLBACK", nil)
	return err
}

// IsValid is called as a connection goes back to its pool.
func (c *conn) IsValid() bool {
	if c.pgx.Conn().IsClosed() {
		c.pool.breaks.CompareAndSwap(c.breaks, c.breaks+1)
		return false
	}
	return true
}

func (c *conn) ResetSession(ctx context.Context) error {
	if c.breaks != c.pool.breaks.Load() || c.pgx.ResetSession(c.bound(ctx)) != nil {
		c.pool.breaks.CompareAndSwap(c.breaks, c.breaks+1)
		return driver.ErrBadConn
	}
	return nil
}

func (c *conn) Close() error {
	c.cancel()
	return c.pgx.Close()
}

// database/sql calls neither of these on a connection that has the methods above.
func (c *conn) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (c *conn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *conn) CheckNamedValue(arg *driver.NamedValue) (err error) {
	switch v := arg.Value.(type) {
	case []string:
		return nil
	case stmt.LongText:
		arg.Value = string(v)
		return nil
	case stmt.Values:
		return v.Check(c)
	}
	arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
	if text, ok := arg.Value.(string); ok && !storable(text) {
		arg.Value = standIn(text)
	}
	return err
}

// storable reports whether PostgreSQL takes text, and can index it. One record that
// it refused would hold up all those behind it.
func storable(text string) bool {
	return len(text) <= cluster.MaxText && strings.IndexByte(text, 0) < 0 && utf8.ValidString(text)
}

// standIn returns text as a Go string literal or, if that is too long, its start
// and its hash.
func standIn(text string) string {
	quoted := strconv.QuoteToASCII(text)
	if storable(quoted) {
		return quoted
	}
	return fmt.Sprintf("%.256s... sha256:%x", quoted, sha256.Sum256([]byte(text)))
}
