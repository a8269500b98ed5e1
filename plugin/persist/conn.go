package persist

import (
	"context"
	"database/sql"
	"errors"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

// A conn is one connection that may write. It is never replaced, as one of a pool
// may be, so it holds on to its file even after that has been deleted.
type conn struct {
	db *sql.DB
	*sql.Conn
	tx transaction // kept for its buffers
}

func connect(path, params string) (*conn, error) {
	db := sqlitefile.Open(path, "mode=rw&_stmt_cache_size=128&"+params)
	c, err := db.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &conn{db: db, Conn: c}, nil
}

func (c *conn) exec(query string, args ...any) error {
	_, err := c.ExecContext(context.Background(), query, args...)
	return err
}

// pragma runs one to its end, and scans its last row into results if there are any.
func (c *conn) pragma(text string, results ...any) error {
	rows, err := c.QueryContext(context.Background(), "PRAGMA "+text)
	if err != nil {
		return err
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		if len(results) > 0 {
			err = rows.Scan(results...)
		}
	}
	return errors.Join(err, rows.Err())
}

func (c *conn) close() error {
	return errors.Join(c.Close(), c.db.Close())
}
