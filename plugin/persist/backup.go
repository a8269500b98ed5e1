package persist

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

// ErrNoState is why [Backup] fails if no broker of this version has used the path.
var ErrNoState = errors.New("there is no file of MQTT state")

// Backup copies the state at path, as it is at one moment, to the new file dest,
// readable only by its owner. A running broker is not held up.
func Backup(ctx context.Context, path, dest string) error {
	if err := backup(ctx, path, dest); err != nil {
		return fmt.Errorf("back up %s to %s: %w", path, dest, err)
	}
	return nil
}

func backup(ctx context.Context, path, dest string) (err error) {
	if path, err = locate(path); err != nil {
		return err
	}
	if dest, err = filepath.Abs(dest); err != nil { // which SQLite cannot mistake for a URI
		return err
	}
	k, err := identify(path)
	if err != nil {
		return err
	}
	if k != stateFile {
		return ErrNoState
	}
	db := sqlitefile.Inspect(path)
	defer db.Close()
	return sqlitefile.FillNew(dest, func(dest string) error {
		_, err := db.ExecContext(ctx, "PRAGMA synchronous = FULL; VACUUM INTO ?", dest)
		return err
	})
}
