package persist

import (
	_ "embed" // for the schema
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

//go:embed schema.sql
var schema string

// What follows a file's name in the names of those that belong to it.
const (
	draftSuffix    = "-new"  // takes the file's place once it is complete
	originalSuffix = ".orig" // the bolt file that it was migrated from
)

var logSuffixes = []string{"-wal", "-shm"}

const (
	maxLog      = 8 << 20 // bytes; twice the size at which SQLite starts the log over
	maxIdleLog  = 256 << 10
	sparePages  = 64   // that may be free however little is stored
	shrinkPages = 4096 // given back at a time, since clients wait meanwhile
)

// A file is a state file that a broker has claimed. It is for one goroutine.
type file struct {
	path   string
	log    *slog.Logger
	claim  *sqlitefile.Claim
	conn   *conn                      // nil if a rescue got only as far as the draft
	held   map[string]sqlitefile.Held // the files that are open, by suffix
	stamp  *stamp
	busy   bool // it has been written since the last upkeep
	untidy bool // it may have room to give back
}

// restore hands what is at path to keeper. Only then does it open that for writing.
func restore(path string, keeper durable.Keeper, log *slog.Logger) (_ *file, _ durable.Journal, err error) {
	if path, err = locate(path); err != nil {
		return nil, nil, err
	}
	if _, err := identify(path); err != nil { // before there is a lock file to leave behind
		return nil, nil, err
	}
	f := &file{path: path, log: log, held: map[string]sqlitefile.Held{}, untidy: true}
	defer func() {
		if err != nil {
			_ = f.close() // err says more
		}
	}()
	if err := f.lock(); err != nil {
		return nil, nil, err
	}
	if err := f.prepare(); err != nil {
		return nil, nil, err
	}
	state, err := readState(path)
	if err != nil {
		return nil, nil, err
	}
	journal, err := keeper.Keep(state)
	if err != nil {
		return nil, nil, err
	}
	return f, journal, f.open()
}

// lock claims the file, or claims it again if the lock file has been lost.
func (f *file) lock() error {
	claim, err := sqlitefile.NewClaim(f.path, 0o600)
	if err != nil {
		return err
	}
	_ = f.claim.Close() // on a file that is gone, if any
	f.claim = claim
	return f.hold(sqlitefile.LockSuffix)
}

// prepare sees to it that a state file is at the path.
func (f *file) prepare() error {
	k, err := identify(f.path)
	switch {
	case err != nil || k == stateFile:
		return err
	case k == boltFile:
		return f.migrate()
	}
	if err := f.draft(new(durable.Changes)); err != nil {
		return err
	}
	return f.install()
}

// draft writes a new file with the given content, for install.
func (f *file) draft(content *durable.Changes) error {
	return f.fillDraft(func(path string) error {
		c, err := connect(path, "_auto_vacuum=incremental&_journal_mode=memory&_synchronous=full")
		if err != nil {
			return err
		}
		err = c.exec(fmt.Sprintf("BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", schema, applicationID, version))
		if err == nil {
			err = apply(c, content)
		}
		return errors.Join(err, c.close())
	})
}

func (f *file) fillDraft(fill func(path string) error) error {
	path := f.path + draftSuffix
	if err := removeIfThere(path); err != nil {
		return err
	}
	return sqlitefile.FillNew(path, fill)
}

// install puts the draft in the file's place, at one stroke.
func (f *file) install() error {
	for _, suffix := range logSuffixes { // which SQLite would take for the new file's
		if err := removeIfThere(f.path + suffix); err != nil {
			return err
		}
	}
	if err := os.Rename(f.path+draftSuffix, f.path); err != nil {
		return err
	}
	return syncDir(f.path)
}

func (f *file) open() error {
	if err := os.Chmod(f.path, 0o600); err != nil { // SQLite gives the side files the same
		return err
	}
	c, err := connect(f.path, "_synchronous=full&_busy_timeout=100&_cache_size=-8192")
	if err != nil {
		return err
	}
	var mode string
	err = errors.Join(
		c.pragma("journal_mode = wal", &mode),
		c.pragma(fmt.Sprint("journal_size_limit = ", maxLog)),
		c.pragma("temp_store = memory"), // a statement for many rows keeps a journal of its own
		c.pragma("user_version"),        // a first read makes the side files
	)
	if err == nil && mode != "wal" {
		err = errors.New("SQLite cannot keep a write-ahead log there; put the file on a local file system")
	}
	if err == nil {
		err = f.hold(append(logSuffixes, "")...)
	}
	if err == nil {
		f.stamp, err = openStamp(f.path, c)
	}
	if err != nil {
		return errors.Join(err, c.close())
	}
	f.conn = c
	return nil
}

func (f *file) disconnect() error {
	if f.conn == nil {
		return nil
	}
	// In this order: closing any descriptor of a file drops SQLite's locks on it.
	err := errors.Join(f.conn.close(), f.stamp.file.Close())
	f.conn, f.stamp = nil, nil
	return err
}

func (f *file) close() error { return errors.Join(f.disconnect(), f.claim.Close()) }

// write returns nil only if the changes are in the file that a restart would find.
func (f *file) write(changes *durable.Changes) error {
	if err := f.rescue(); err != nil {
		return err
	}
	f.busy, f.untidy = true, true
	err := f.stamp.renew(f.conn)
	if err == nil {
		err = apply(f.conn, changes)
	}
	if err != nil {
		_ = f.conn.pragma("wal_checkpoint(PASSIVE)") // so that the next try can reuse the log's room
		return err
	}
	if f.lost() {
		return errLost
	}
	return f.stamp.check()
}

// upkeep writes nothing unless the file has been lost or has room to give back.
func (f *file) upkeep() error {
	if err := f.rescue(); err != nil {
		return err
	}
	if f.untidy {
		// A failure must not hold up writes, which may still work, and which report their own.
		done, err := f.shrink()
		f.untidy = !done || err != nil
	}
	f.busy = false
	return nil
}

// shrink gives back some free pages if they are over a quarter of the file, and the
// log once writes have paused.
func (f *file) shrink() (done bool, err error) {
	var free, all int
	if err := errors.Join(f.conn.pragma("freelist_count", &free), f.conn.pragma("page_count", &all)); err != nil {
		return false, err
	}
	switch {
	case free > max(sparePages, all/4):
		return false, errors.Join(f.stamp.renew(f.conn), f.conn.pragma(fmt.Sprintf("incremental_vacuum(%d)", shrinkPages)), f.truncateLog())
	case f.busy:
		return false, nil
	case sizeOf(f.path+"-wal") > maxIdleLog:
		return false, f.truncateLog()
	}
	return true, nil
}

func (f *file) truncateLog() error { return f.conn.pragma("wal_checkpoint(TRUNCATE)") }

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// syncDir makes the name of the file at path survive a power cut.
func syncDir(path string) error {
	if runtime.GOOS == "windows" { // which has no such call
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
