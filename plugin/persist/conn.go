package persist

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	_ "github.com/keepwatch/keepwatch/storage/sqlite" // registers the driver
)

// openPool returns connections to the file at the absolute path.
func openPool(path, params string) (*sql.DB, error) {
	// A Windows path starts with its drive, and a URI's path with a slash.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: params + "&_mutex=no"}
	return sql.Open("sqlite3", uri.String())
}

// A conn is one connection that may write. It is never replaced, as one of a pool
// may be, so it holds on to its file even after that has been deleted.
type conn struct {
	db *sql.DB
	*sql.Conn
}

func connect(path, params string) (*conn, error) {
	db, err := openPool(path, "mode=rw&_stmt_cache_size=64&"+params)
	if err != nil {
		return nil, err
	}
	c, err := db.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &conn{db, c}, nil
}

// exec keeps its statement prepared.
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
	if c == nil {
		return nil
	}
	return errors.Join(c.Close(), c.db.Close())
}
