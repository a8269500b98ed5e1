//go:build cgo

package sqlite

import (
	"errors"
	"fmt"

	"github.com/mattn/go-sqlite3"
)

var errNoCgo error

func code(err error) sqlite3.ErrNo {
	var e sqlite3.Error
	errors.As(err, &e)
	return e.Code
}

func (*database) Refuses(err error) bool {
	c := code(err)
	return c == sqlite3.ErrConstraint || c == sqlite3.ErrMismatch || c == sqlite3.ErrTooBig
}

// explain adds what to do next to SQLite's reasons for not opening a file.
func explain(err error) error {
	switch code(err) {
	case sqlite3.ErrNotADB:
		return fmt.Errorf("corrupt or %w (%w)", errForeign, err)
	case sqlite3.ErrCorrupt:
		return fmt.Errorf("%w (%w)", errCorrupt, err)
	case sqlite3.ErrCantOpen, sqlite3.ErrReadonly:
		return fmt.Errorf("%w; check the permissions of the file and its directory", err)
	}
	return err
}
