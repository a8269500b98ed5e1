package storage

import (
	"context"
	"database/sql"
)

// A dialect is what the two engines spell differently. The rest of the SQL here
// runs on both, except in the files about peers, which only PostgreSQL has.
type dialect struct {
	like string // ignores the case of ASCII letters
	// steered is true of a planner that must be told which index to use; see filter.
	steered bool

	// SQLite has one writer at a time, and needs none of these.
	forUpdate  string // ends a SELECT, and locks its rows in their order
	skipLocked string // follows it, and leaves out those that are locked
	takeTurn   string // waits until no other transaction that ran it is open
	beginCopy  string
	endCopy    string

	empty         string // is followed by a table, and deletes all its rows
	selectVersion string // of the schema
}

var sqliteDialect = dialect{
	selectVersion: `PRAGMA user_version`,
	like:          "LIKE",
	steered:       true,
	empty:         "DELETE FROM ",
}

var postgresDialect = dialect{
	like:       "ILIKE",
	forUpdate:  " FOR UPDATE",
	skipLocked: " SKIP LOCKED",
	takeTurn:   `SELECT pg_advisory_xact_lock(CAST(CAST('broker_runs' AS regclass) AS bigint))`,
	beginCopy:  `SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '10s'`,
	endCopy: `SELECT
		setval(pg_get_serial_sequence('timeouts', 'id'), (SELECT coalesce(max(id), 0) + 1 FROM timeouts), false),
		setval(pg_get_serial_sequence('stalls', 'id'), (SELECT coalesce(max(id), 0) + 1 FROM stalls), false),
		setval('lock_tokens', (SELECT coalesce(max(token), 0) + 1 FROM lock_history), false);
		ANALYZE broker_runs, session_leases, timeouts, stalls, device_states, lock_history`,
	empty:         "TRUNCATE ",
	selectVersion: `SELECT version FROM keepwatch_schema`,
}

// schemaVersion returns the number of the last migration that db has had. Only a
// broker migrates, so any other reader takes a table of a later one for empty.
func (d *dialect) schemaVersion(ctx context.Context, db querier) (version int, err error) {
	for version, err = range selectIn(ctx, db, scanOne[int], d.selectVersion) {
		break
	}
	return version, err
}

// execIfAny runs a statement of a dialect, unless the engine needs none.
func execIfAny(ctx context.Context, tx *sql.Tx, statement string) (err error) {
	if statement != "" {
		_, err = tx.ExecContext(ctx, statement)
	}
	return err
}
