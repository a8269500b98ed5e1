package stmt

import (
	"context"
	"database/sql"
)

// A Dialect is what the two engines spell differently. All other SQL outside
// package postgres runs on both.
type Dialect struct {
	Match Match
	// Steered is true of a planner that must be told which index to use; see Filter.
	Steered bool
	// RenewalsApart says that from version 2 on, session_leases is a view that lays
	// session_renewals over [SessionRecords].
	RenewalsApart bool

	// SQLite has one writer at a time, and needs none of these.
	ForUpdate  string // ends a SELECT, and locks its rows in their order
	SkipLocked string // follows it, and leaves out those that are locked
	TakeTurn   string // waits until no other transaction that ran it is open
	BeginCopy  string
	EndCopy    string

	Empty         string // is followed by a table, and deletes all its rows
	SelectVersion string // of the schema
	SelectTable   string // whether there is one with the name $1
	TimeType      string // of a column
}

// SQLite is the dialect of a file.
var SQLite = Dialect{
	SelectVersion: `PRAGMA user_version`,
	SelectTable:   `SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = $1)`,
	TimeType:      "TEXT",
	Match:         Glob,
	RenewalsApart: true,
	Steered:       true,
	Empty:         "DELETE FROM ",
}

// SessionRecords is the table behind session_leases, where that is a view.
const SessionRecords = "session_records"

// Stored returns the name by which to write to a table, at a version of the schema.
func (d *Dialect) Stored(table string, version int) string {
	if table == "session_leases" && d.RenewalsApart && version >= 2 {
		return SessionRecords
	}
	return table
}

// SchemaVersion returns the number of the last migration that db has had.
func (d *Dialect) SchemaVersion(ctx context.Context, db Querier) (version int, err error) {
	for version, err = range Select(ctx, db, ScanOne[int], d.SelectVersion) {
		break
	}
	return version, err
}

// HasTable reports whether db has a table.
func (d *Dialect) HasTable(ctx context.Context, db Querier, name string) (exists bool, err error) {
	for exists, err = range Select(ctx, db, ScanOne[bool], d.SelectTable, name) {
		break
	}
	return exists, err
}

// ExecIfAny runs a statement of a Dialect, unless the engine needs none.
func ExecIfAny(ctx context.Context, tx *sql.Tx, statement string) (err error) {
	if statement != "" {
		_, err = tx.ExecContext(ctx, statement)
	}
	return err
}
