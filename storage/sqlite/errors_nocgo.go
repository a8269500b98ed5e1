//go:build !cgo

package sqlite

import "errors"

var errNoCgo = errors.New("this program was built without cgo, which SQLite needs; install a C compiler and rebuild with CGO_ENABLED=1")

func (*database) Refuses(error) bool { return false }

func explain(error) error { return errNoCgo }
