package persist

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// ErrNoState is why [Backup] fails if no broker of this version has used the path.
var ErrNoState = errors.New("there is no file of MQTT state")

// Backup copies the state at path, as it is at one moment, to the new file dest,
// readable only by its owner. A running broker is not held up.
func Backup(ctx context.Context, path, dest string) error {
	err := backup(ctx, path, dest)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%w; choose a new name", fs.ErrExist)
	}
	if err != nil {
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
	db, err := openReadOnly(path)
	if err != nil {
		return err
	}
	defer db.Close()
	return fillNew(dest, func(dest string) error {
		_, err := db.ExecContext(ctx, "PRAGMA synchronous = FULL; VACUUM INTO ?", dest)
		return err
	})
}
