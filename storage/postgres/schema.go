package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keepwatch/keepwatch/storage/internal/migration"
)

//go:embed migrations
var migrationFiles embed.FS

var migrations = migration.MustLoad(migrationFiles)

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
	return version, cmp.Or(err, migrations.Check(version))
}

func requireTables(ctx context.Context, db *sql.DB) error {
	return migration.RequireTables(schemaVersion(ctx, db))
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

	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, migrationLock); err != nil {
		return err
	}
	version, err := schemaVersion(ctx, tx) // again, now that nobody else can change it
	if err != nil {
		return err
	}
	// A change that waits for a table makes the running brokers wait behind it.
	setUp := `SET LOCAL lock_timeout = '2s';`
	if version == 0 {
		setUp = `CREATE TABLE keepwatch_schema (version integer NOT NULL); INSERT INTO keepwatch_schema VALUES (0);`
	}
	err = migrations.Apply(ctx, tx, version, setUp)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == duplicateTable {
		return fmt.Errorf("%s, and is not keepwatch's; give keepwatch a database of its own, or a schema by adding ?search_path=NAME to the URL", e.Message)
	} else if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE keepwatch_schema SET version = $1`, len(migrations)); err != nil {
		return err
	}
	return tx.Commit()
}
