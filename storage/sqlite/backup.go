package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keepwatch/keepwatch/storage/internal/migration"
)

// Backup copies the audit at path, as it is at one moment, to the new file
// dest, readable only by its owner. A running broker is not held up.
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
	if err := create(dest, os.O_EXCL, 0o600); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w; choose a new name", fs.ErrExist)
	} else if err != nil {
		return err
	}

	db := openPool(d.path, d.visitorParams()+"&_synchronous=full") // the copy inherits it
	defer func() { _ = db.Close() }()
	if _, err := db.ExecContext(ctx, "VACUUM INTO ?", dest); err != nil {
		return errors.Join(err, os.Remove(dest))
	}
	return nil
}
