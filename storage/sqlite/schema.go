package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/migration"
)

// applicationID marks a file as keepwatch's. It spells "kpwt".
const applicationID = 0x6b707774

//go:embed migrations
var migrationFiles embed.FS

var migrations = migration.MustLoad(migrationFiles)

// pageCheckBudget keeps a large database from delaying a broker's start.
const pageCheckBudget = time.Second

var (
	errForeign = errors.New("not a keepwatch database; choose another path")
	errCorrupt = errors.New("the database is corrupt; restore a backup, or move it aside to start afresh")
)

// A header is what a database says about itself.
type header struct {
	applicationID, version, objects int
}

type rowQuerier interface {
	QueryRow(query string, args ...any) *sql.Row
}

func readHeader(db rowQuerier) (h header, err error) {
	err = db.QueryRow(`
		SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&h.applicationID, &h.version, &h.objects)
	return h, err
}

// schemaVersion returns the version of db, which is 0 if it is empty, or an
// error if it is not one that this program can use.
func schemaVersion(db rowQuerier) (int, error) {
	h, err := readHeader(db)
	switch {
	case err != nil || h == header{}:
		return 0, err
	case h.applicationID != applicationID || h.version < 1:
		return 0, errForeign
	}
	return h.version, migrations.Check(h.version)
}

// inspect locates the file, runs checks on it and returns its schema version,
// without changing a byte of it or making side files.
func (d *database) inspect(checks ...func(*sql.DB) error) (int, error) {
	if err := d.locate(); err != nil {
		return 0, err
	}
	db := sqlitefile.Inspect(d.path)
	defer func() { _ = db.Close() }()

	version, err := schemaVersion(db)
	for _, check := range checks {
		if err == nil {
			err = check(db)
		}
	}
	return version, err
}

// checkPages looks for damage in as much of db as pageCheckBudget allows.
func checkPages(db *sql.DB) error {
	ctx, cancel := context.WithTimeout(context.Background(), pageCheckBudget)
	defer cancel()
	damage, err := sqlitefile.FirstDamage(ctx, db, "quick_check")
	switch {
	case ctx.Err() != nil:
		return nil
	case damage != "":
		return fmt.Errorf("%w (%s)", errCorrupt, damage)
	}
	return err
}

// migrate brings the database up to date, in one transaction.
func (d *database) migrate() (err error) {
	// Users' foreign keys follow a renamed table only with this, which a transaction cannot set.
	if _, err := d.writer.Exec("PRAGMA foreign_keys = ON"); err != nil {
		return err
	}
	defer func() {
		_, restoreErr := d.writer.Exec("PRAGMA foreign_keys = OFF") // or they could stop pruning
		err = cmp.Or(err, restoreErr)
	}()

	tx, err := d.writer.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	version, err := schemaVersion(tx) // again, now that nobody else can change it
	if err != nil {
		return err
	}
	if 0 < version && version < len(migrations) {
		running, err := d.Claimed()
		if err != nil {
			return err
		}
		if running {
			return fmt.Errorf("it is %w, of an older version; stop that one first", storage.ErrClaimed)
		}
	}
	if err := migrations.Apply(context.Background(), tx, version, ""); err != nil {
		return err
	}
	_, err = tx.Exec(fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, len(migrations)))
	if err != nil {
		return err
	}
	return tx.Commit()
}
