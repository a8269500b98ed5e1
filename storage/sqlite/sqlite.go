// Package sqlite keeps the audit in one SQLite file. It needs cgo.
//
// Beside the file, SQLite keeps FILE-wal and FILE-shm while it is open, and a
// broker's claim is a lock on the empty FILE-lock. All have the file's
// permissions.
//
// A process that closes any descriptor of a file loses all its POSIX locks on
// it, so a program must not open these files except through SQLite.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/migration"
)

// How long a writer waits for the write lock. SQLite's wait cannot be
// interrupted, and a broker retries anyway, so it gives up sooner than a guest.
const (
	brokerTimeout = time.Second
	guestTimeout  = 5 * time.Second
)

// poolParams keep statements prepared.
const poolParams = "&_stmt_cache_size=64"

// Open opens the audit at path for a broker. It creates the file if need be,
// readable only by its owner, and brings its schema up to date.
//
// Like the other functions here, it refuses a file that is corrupt, belongs to
// another program or was written by a newer keepwatch, and leaves it untouched.
func Open(path string) (*storage.Store, error) {
	return open(path, (*database).openForBroker)
}

func (d *database) openForBroker() error {
	if errNoCgo != nil {
		return errNoCgo // before there is a file to leave behind
	}
	if err := sqlitefile.CreateIfMissing(d.name, 0o600); err != nil {
		return err
	}
	version, err := d.inspect(checkPages)
	if err != nil {
		return err
	}
	if version == 0 { // perhaps an empty file that someone else made
		if err := os.Chmod(d.path, d.perm&^0o007); err != nil {
			return err
		}
		d.perm &^= 0o007
	}
	if err := d.connect(brokerTimeout); err != nil {
		return err
	}
	if version < len(migrations) {
		return d.migrate()
	}
	return nil
}

// OpenExisting opens the audit at path for changes, such as pruning, whether
// or not a broker is running on it. It never creates or migrates a database.
func OpenExisting(path string) (*storage.Store, error) {
	return open(path, func(d *database) error {
		if err := migration.RequireTables(d.inspect(checkPages)); err != nil {
			return err
		}
		return d.connect(guestTimeout)
	})
}

// OpenReadOnly opens the audit at path for queries, whether or not a broker is
// running on it. It never creates or changes a database.
func OpenReadOnly(path string) (*storage.Store, error) {
	return open(path, func(d *database) error {
		if err := migration.RequireTables(d.inspect()); err != nil {
			return err
		}
		d.reader = sqlitefile.Open(d.path, d.visitorParams()+"&_query_only=1"+poolParams)
		d.writer = d.reader // which refuses to write
		d.readOnly = true
		return nil
	})
}

func open(path string, setUp func(*database) error) (*storage.Store, error) {
	d := &database{name: path}
	if err := setUp(d); err != nil {
		_ = d.Close() // err says more
		return nil, fmt.Errorf("open %s: %w", path, explain(err))
	}
	return storage.New(d, storage.Solo(d)), nil
}

// A database is a storage.Database in a file.
type database struct {
	name string      // as the user gave it
	path string      // absolute and free of symlinks, so that all agree on the side files
	perm fs.FileMode // of the file

	reader, writer *sql.DB
	readOnly       bool

	watch  *watch                 // nil until a broker starts
	rescue atomic.Pointer[rescue] // nil unless the file has been lost
}

func (d *database) Name() string    { return d.name }
func (d *database) Reader() *sql.DB { return d.current().reader }
func (d *database) Writer() *sql.DB { return d.current().writer }

func (d *database) Optimize(ctx context.Context) error {
	// 0x10012: analyze, within a limit, any table whose size has changed tenfold.
	_, err := d.Writer().ExecContext(ctx, "PRAGMA optimize = 0x10012")
	return err
}

func (d *database) Close() error {
	if r := d.rescue.Load(); r != nil {
		return r.close()
	}
	if d.reader == nil {
		return nil
	}
	// The writer goes last, to fold the WAL into the file and remove it.
	return errors.Join(d.reader.Close(), d.writer.Close())
}

// locate finds the file that d.name stands for.
func (d *database) locate() error {
	info, err := os.Stat(d.name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; check the path, or start a broker to create it", fs.ErrNotExist)
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("not a regular file; give the path of a database file")
	case info.Size() == 1: // which SQLite would take for empty, and overwrite
		return errForeign
	}
	d.perm = info.Mode().Perm()
	d.path, err = filepath.EvalSymlinks(d.name)
	if err != nil {
		return err
	}
	d.path, err = filepath.Abs(d.path)
	return err
}

// connect opens one connection that writes and a pool that reads.
func (d *database) connect(timeout time.Duration) error {
	settings := []sqlitefile.Pragma{
		{Name: "busy_timeout", Value: fmt.Sprint(timeout.Milliseconds())},
		{Name: "journal_mode", Value: "wal"},
		{Name: "synchronous", Value: "2"},               // FULL: a commit survives a power cut
		{Name: "cache_size", Value: "-32768"},           // KiB; a batch dirties pages all over the client id indexes
		{Name: "wal_autocheckpoint", Value: "10000"},    // pages; one that changes again and again is copied to the file once
		{Name: "journal_size_limit", Value: "67108864"}, // shrink a WAL that a long reader made grow
		{Name: "temp_store", Value: "2"},                // MEMORY: each many-row INSERT keeps a journal of its own
	}
	d.reader = sqlitefile.Open(d.path, "mode=ro"+poolParams)
	d.writer = sql.OpenDB(bulkConnector{sqlitefile.Connector(d.path, "mode=rw&_txlock=immediate"+poolParams, settings...)})
	d.writer.SetMaxOpenConns(1)
	return sqlitefile.Verify(d.writer, settings)
}

// visitorParams returns the parameters that read the database, and leave it
// and its side files as they were.
func (d *database) visitorParams() string {
	if sqlitefile.HasWAL(d.path) {
		return "mode=ro"
	}
	// Reading makes side files, which only a writable connection removes.
	db := sqlitefile.Open(d.path, "mode=rw")
	defer func() { _ = db.Close() }()
	if _, err := readHeader(db); err != nil {
		return "mode=ro&immutable=1" // they cannot be made here, as on read-only media
	}
	return "mode=rw"
}
