package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// A pragma is a setting of a connection. Its value is spelled the way SQLite
// reports it.
type pragma struct{ name, value string }

// openPool returns connections to the file at the absolute path, with the given
// URI parameters and settings.
func openPool(path, params string, settings ...pragma) *sql.DB {
	return sql.OpenDB(newConnector(path, params, settings...))
}

func newConnector(path, params string, settings ...pragma) driver.Connector {
	// A Windows path starts with its drive, and a URI's path with a slash.
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")
	uri := url.URL{Scheme: "file", Path: path, RawQuery: params}
	return connector{uri.String(), settings}
}

// A connector applies settings to every connection, since database/sql may
// replace one at any time.
type connector struct {
	uri      string
	settings []pragma
}

func (connector) Driver() driver.Driver { return &sqlite3.SQLiteDriver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Driver().Open(c.uri)
	if err != nil {
		return nil, err
	}
	for _, p := range c.settings {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, "PRAGMA "+p.name+" = "+p.value, nil); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

// verify reads settings back, because SQLite ignores those it cannot apply.
func verify(db *sql.DB, settings []pragma) error {
	for _, p := range settings {
		var got string
		if err := db.QueryRow("PRAGMA " + p.name).Scan(&got); err != nil {
			return err
		}
		if got != p.value {
			return fmt.Errorf("SQLite keeps %s at %s instead of %s; put the database on a local file system", p.name, got, p.value)
		}
	}
	return nil
}
