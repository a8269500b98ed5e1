package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/keepwatch/keepwatch/storage"
)

// A broker's claim is an exclusive transaction, never committed, on an empty
// database beside the audit. That borrows SQLite's own locking, which works on
// every platform, between connections of one process too, and ends with the
// process. The file is never removed: two brokers could then each lock their own.
type claim struct {
	db *sql.DB
	tx *sql.Tx
}

func (c claim) Close() error {
	return errors.Join(c.tx.Rollback(), c.db.Close())
}

func (d *database) lockPath() string { return d.path + "-lock" }

func (d *database) Claim() (io.Closer, error) {
	if d.readOnly {
		return nil, errors.New("it was opened read-only; a broker needs sqlite.Open")
	}
	if err := createIfMissing(d.lockPath(), d.perm); err != nil {
		return nil, err
	}
	// The wait outlasts the glance that Claimed takes.
	db := openPool(d.lockPath(), "mode=rw&_txlock=exclusive&_journal_mode=memory&_busy_timeout=250")
	tx, err := db.Begin()
	if err != nil {
		_ = db.Close() // err says more
		if isBusy(err) {
			return nil, storage.ErrClaimed
		}
		return nil, fmt.Errorf("lock %s: %w", d.lockPath(), err)
	}
	return claim{db, tx}, nil
}

func (d *database) Claimed() (bool, error) {
	d = d.current()
	if _, err := os.Stat(d.lockPath()); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	db := openPool(d.lockPath(), "mode=ro&_busy_timeout=0")
	defer func() { _ = db.Close() }()
	_, err := readHeader(db)
	if err != nil && !isBusy(err) {
		return false, fmt.Errorf("cannot tell from %s whether a broker is running: %w", d.lockPath(), err)
	}
	return isBusy(err), nil
}
