package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/migration"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Backup copies the audit at path, as it is at one moment, to the new file
// dest, readable only by its owner. A running broker is not held up. In the
// copy, its sessions end as [storage.EndRestore].
func Backup(ctx context.Context, path, dest string) error {
	if err := backup(ctx, &database{name: path}, dest); err != nil {
		return fmt.Errorf("back up %s to %s: %w", path, dest, explain(err))
	}
	return nil
}

func backup(ctx context.Context, d *database, dest string) error {
	if err := migration.RequireTables(d.inspect()); err != nil {
		return err
	}
	dest, err := filepath.Abs(dest) // which SQLite cannot mistake for a URI
	if err != nil {
		return err
	}
	return sqlitefile.FillNew(dest, func(dest string) error { return d.copyTo(ctx, dest) })
}

func (d *database) copyTo(ctx context.Context, dest string) error {
	running, err := d.Claimed()
	if err != nil {
		return err
	}
	db := sqlitefile.Open(d.path, d.visitorParams()+"&_synchronous=full") // the copy inherits it
	defer func() { _ = db.Close() }()
	if _, err := db.ExecContext(ctx, "VACUUM INTO ?", dest); err != nil || !running {
		return err
	}

	backup := sqlitefile.Open(dest, "mode=rw&_synchronous=full")
	err = stmt.Update(ctx, backup, func(tx *sql.Tx) error { return endRuns(ctx, tx) })
	return errors.Join(err, backup.Close())
}

// endRuns ends, in a backup, the run of the broker that held the claim.
func endRuns(ctx context.Context, backup *sql.Tx) error {
	version, err := schemaVersion(backup)
	if err != nil {
		return err
	}
	runs, err := brokerrun.Unended(ctx, backup)
	for _, run := range runs {
		if err := brokerrun.EndInBackup(ctx, backup, &stmt.SQLite, version, run); err != nil {
			return err
		}
	}
	return err
}
