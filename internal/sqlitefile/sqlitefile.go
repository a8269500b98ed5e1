// Package sqlitefile opens, creates and claims SQLite files, for the audit and for
// the file of MQTT state. All paths are absolute.
//
// A process that closes any descriptor of a file loses all its POSIX locks on it, so
// nothing here opens a file that exists except through SQLite.
package sqlitefile

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// A Pragma is a setting of a connection. Its value is spelled the way SQLite
// reports it.
type Pragma struct{ Name, Value string }

// Open returns connections to the file at path, with the given URI parameters and
// settings.
func Open(path, params string, settings ...Pragma) *sql.DB {
	return sql.OpenDB(Connector(path, params, settings...))
}

// Connector makes the connections of [Open].
func Connector(path, params string, settings ...Pragma) driver.Connector {
	// A Windows path starts with its drive, and a URI's path with a slash.
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")
	// database/sql never uses a connection from two goroutines at once, so SQLite is
	// spared a mutex for each column.
	uri := url.URL{Scheme: "file", Path: path, RawQuery: params + "&_mutex=no"}
	return connector{uri.String(), settings}
}

// Inspect returns connections that change no byte of the file, and make no side files.
func Inspect(path string) *sql.DB {
	if HasWAL(path) {
		return Open(path, "mode=ro")
	}
	return Open(path, "mode=ro&immutable=1") // or SQLite would make one
}

// HasWAL reports whether a write-ahead log is beside the file.
func HasWAL(path string) bool {
	_, err := os.Stat(path + "-wal")
	return err == nil
}

// FirstDamage runs a check of SQLite's, which is quick_check or integrity_check, and
// returns the first fault that it finds, or "".
func FirstDamage(ctx context.Context, db *sql.DB, check string) (string, error) {
	var verdict string
	err := db.QueryRowContext(ctx, "PRAGMA "+check+"(1)").Scan(&verdict)
	if verdict == "ok" {
		return "", err
	}
	return verdict[strings.LastIndex(verdict, "\n")+1:], err
}

// A connector applies settings to every connection, since database/sql may
// replace one at any time.
type connector struct {
	uri      string
	settings []Pragma
}

func (connector) Driver() driver.Driver { return &sqlite3.SQLiteDriver{} }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Driver().Open(c.uri)
	if err != nil {
		return nil, err
	}
	for _, p := range c.settings {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, "PRAGMA "+p.Name+" = "+p.Value, nil); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

// Verify reads settings back, because SQLite ignores those it cannot apply.
func Verify(db *sql.DB, settings []Pragma) error {
	for _, p := range settings {
		var got string
		if err := db.QueryRow("PRAGMA " + p.Name).Scan(&got); err != nil {
			return err
		}
		if got != p.Value {
			return fmt.Errorf("SQLite keeps %s at %s instead of %s; put the database on a local file system", p.Name, got, p.Value)
		}
	}
	return nil
}
