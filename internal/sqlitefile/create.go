package sqlitefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CreateIfMissing makes an empty file, unless there is one.
func CreateIfMissing(path string, perm fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil // any other trouble shows at first use
	}
	return create(path, 0, perm)
}

// FillNew makes a file that only its owner can read, and removes it unless fill
// succeeds. It refuses a path that is taken.
func FillNew(path string, fill func(path string) error) error {
	err := create(path, os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w; choose a new name", fs.ErrExist)
	}
	if err != nil {
		return err
	}
	if err := fill(path); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func create(path string, flag int, perm fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, perm)
	if err != nil {
		return fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	return f.Close()
}
