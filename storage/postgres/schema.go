package postgres

import (
	"context"
	"database/sql"
	_ "embed" // for the migrations
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed migrations/001_audit.sql
var auditSchema string

// migrations[n] takes a database from version n to n+1. One that has been released
// is never edited.
var migrations = []string{auditSchema}

// migrationLock is the key of an advisory lock. It spells "kpwt".
const migrationLock = 0x6b707774

// duplicateTable is an SQLSTATE.
const duplicateTable = "42P07"

type rowQuerier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// schemaVersion returns the version of the audit, which is 0 if there is none, or
// an error if it is not one that this program can use.
func schemaVersion(ctx context.Context, db rowQuerier) (version int, err error) {
	var exists bool
	var server int
	var encoding string
	err = db.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'keepwatch_schema'),
			CAST(current_setting('server_version_num') AS integer) / 10000, current_setting('server_encoding')`).
		Scan(&exists, &server, &encoding)
	switch {
	case err != nil:
		return 0, err
	case server < 14:
		return 0, fmt.Errorf("the server is PostgreSQL %d; keepwatch needs 14 or later", server)
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return 0, fmt.Errorf("its encoding, %s, cannot hold every client id; create the database with ENCODING UTF8", encoding)
	case exists:
		err = db.QueryRowContext(ctx, `SELECT version FROM keepwatch_schema`).Scan(&version)
	}
	if version > len(migrations) {
		return 0, fmt.Errorf("written by a newer keepwatch (schema version %d, and this one knows %d); upgrade keepwatch",
			version, len(migrations))
	}
	return version, err
}

// requireCurrent refuses a database that only a broker could make usable.
func requireCurrent(ctx context.Context, db *sql.DB) error {
	version, err := schemaVersion(ctx, db)
	if err == nil && version < len(migrations) {
		return fmt.Errorf("the database is empty or out of date (schema version %d, need %d); start a broker on it first",
			version, len(migrations))
	}
	return err
}

// migrate brings db up to date, in one transaction.
func migrate(ctx context.Context, db *sql.DB) error {
	if version, err := schemaVersion(ctx, db); err != nil || version == len(migrations) {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(?)`, migrationLock); err != nil {
		return err
	}
	version, err := schemaVersion(ctx, tx) // again, now that nobody else can change it
	if err != nil {
		return err
	}
	script := ""
	if version == 0 {
		script = `CREATE TABLE keepwatch_schema (version integer NOT NULL); INSERT INTO keepwatch_schema VALUES (0);`
	}
	for _, migration := range migrations[version:] {
		script += migration + "UPDATE keepwatch_schema SET version = version + 1;"
	}
	_, err = tx.ExecContext(ctx, script)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == duplicateTable {
		return fmt.Errorf("%s, and is not keepwatch's; give keepwatch a database of its own, or a schema by adding ?search_path=NAME to the URL", e.Message)
	} else if err != nil {
		return fmt.Errorf("migrate from schema version %d: %w", version, err)
	}
	return tx.Commit()
}
