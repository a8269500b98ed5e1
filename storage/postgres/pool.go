package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// A profile is what sets the connections of a pool apart.
type profile struct {
	size     int
	settings string
	// timeout bounds each statement whose context has no deadline. A link that is
	// cut gives no error, and TCP would wait for many minutes. 0 is no bound.
	timeout time.Duration
}

const commonSettings = `
	SET timezone = 'UTC'; SET datestyle = 'ISO'; SET client_encoding = 'UTF8'; SET standard_conforming_strings = on;
	SET default_transaction_isolation = 'read committed'; SET jit = off;`

var (
	// The best plan for a time range depends on the range.
	readers = profile{size: 6, settings: commonSettings + `SET plan_cache_mode = force_custom_plan`}

	// A broker that freezes in a transaction loses it, and its row locks, in a
	// second. A plan made while a table was small must still do once it is large.
	// And a fencing token must be durable, whatever the server's default.
	writers = profile{size: 4, timeout: 3 * time.Second, settings: commonSettings + `
		SET idle_in_transaction_session_timeout = '1s'; SET lock_timeout = '2s'; SET enable_seqscan = off;
		SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')`}
)

func openPool(config *pgx.ConnConfig, p profile) *sql.DB {
	// PgBouncer refuses a search path in the startup message, so it is set afterwards.
	searchPath := config.RuntimeParams["search_path"]
	config = config.Copy()
	delete(config.RuntimeParams, "search_path")

	db := sql.OpenDB(&connector{Connector: stdlib.GetConnector(*config), profile: p, searchPath: searchPath})
	db.SetMaxOpenConns(p.size)
	db.SetMaxIdleConns(p.size)
	db.SetConnMaxIdleTime(time.Minute)
	return db
}

type connector struct {
	driver.Connector
	profile
	searchPath string // "" leaves the server's
	// breaks counts the connections that have broken. Those from before the last
	// are likely dead too, and finding that out would take a whole timeout each.
	breaks atomic.Int64
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, oneLine{err}
	}
	conn := &conn{pgx: opened.(*stdlib.Conn), pool: c, breaks: c.breaks.Load(), cancel: func() {}}
	_, err = conn.ExecContext(ctx, c.settings, nil)
	if err == nil && c.searchPath != "" {
		_, err = conn.ExecContext(ctx, `SELECT set_config('search_path', $1, false)`, []driver.NamedValue{{Ordinal: 1, Value: c.searchPath}})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// oneLine leaves the user's name out of an error of pgx, which has a line for each
// attempt to connect.
type oneLine struct{ error }

func (e oneLine) Unwrap() error { return e.error }

func (e oneLine) Error() string {
	cause := e.error
	if inner := errors.Unwrap(cause); inner != nil {
		cause = inner
	}
	lines := strings.Split(strings.TrimSpace(cause.Error()), "\n")
	return "cannot connect: " + strings.TrimSpace(lines[len(lines)-1])
}
