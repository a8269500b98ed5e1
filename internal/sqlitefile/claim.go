package sqlitefile

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// LockSuffix follows a file's name in that of its lock file, which is never removed:
// two brokers could then each lock their own.
const LockSuffix = "-lock"

// ErrClaimed is why [NewClaim] fails while there is another claim.
var ErrClaimed = errors.New("another broker is using it; stop that one, or give each a file of its own")

// A Claim is an exclusive transaction, never committed, on an empty database beside
// a file. That borrows SQLite's own locking, which works on every platform, between
// connections of one process too, and ends with the process.
type Claim struct {
	db *sql.DB
	tx *sql.Tx
}

// NewClaim claims the file at path. A new lock file gets perm.
func NewClaim(path string, perm fs.FileMode) (*Claim, error) {
	path += LockSuffix
	if err := CreateIfMissing(path, perm); err != nil {
		return nil, err
	}
	// The wait outlasts the glance that Claimed takes.
	db := Open(path, "mode=rw&_txlock=exclusive&_journal_mode=memory&_busy_timeout=250")
	tx, err := db.Begin()
	if err != nil {
		_ = db.Close() // err says more
		if isBusy(err) {
			return nil, ErrClaimed
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return &Claim{db, tx}, nil
}

// Close gives the claim up. It does nothing to a nil Claim.
func (c *Claim) Close() error {
	if c == nil {
		return nil
	}
	return errors.Join(c.tx.Rollback(), c.db.Close())
}

// Claimed reports whether there is a claim on the file at path.
func Claimed(path string) (bool, error) {
	path += LockSuffix
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	db := Open(path, "mode=ro&_busy_timeout=0")
	defer func() { _ = db.Close() }()
	_, err := db.Exec("SELECT 1 FROM sqlite_schema")
	if err != nil && !isBusy(err) {
		return false, fmt.Errorf("cannot tell from %s whether a broker is running: %w", path, err)
	}
	return isBusy(err), nil
}
