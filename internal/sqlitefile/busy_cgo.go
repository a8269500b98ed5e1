//go:build cgo

package sqlitefile

import (
	"errors"

	"github.com/mattn/go-sqlite3"
)

func isBusy(err error) bool {
	e, _ := errors.AsType[sqlite3.Error](err)
	return e.Code == sqlite3.ErrBusy
}
