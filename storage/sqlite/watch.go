package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

var errOverwritten = errors.New("was overwritten")

// A watch notices that the files which a broker has open are no longer the ones
// under their names. SQLite does not: it goes on committing to a deleted file.
//
// A file that is overwritten in place, as by cp, keeps its identity. So the broker
// stamps the header's schema cookie with a random number. Any other audit has
// another, and a backup of this one has it raised by one.
type watch struct {
	mu    sync.Mutex
	files map[string]sqlitefile.Held // by path
	seen  fs.FileInfo                // the database file, when its stamp was last checked
	stamp int32
	found int32 // the cookie in the file at first; a reader can keep the stamp in the WAL
	loss  error // final, once set
}

func (d *database) paths() []string {
	return []string{d.path, d.path + "-wal", d.path + "-shm", d.path + sqlitefile.LockSuffix}
}

func (d *database) Watch() error {
	w := &watch{files: map[string]sqlitefile.Held{}, stamp: 1 + rand.Int32N(1<<30)}
	_, err := d.writer.Exec(fmt.Sprintf("PRAGMA schema_version = %d; PRAGMA wal_checkpoint", w.stamp))
	if err != nil {
		return err
	}
	if _, err := readHeader(d.reader); err != nil { // abandon needs a reader to be open
		return err
	}
	for _, path := range d.paths() {
		w.files[path], err = sqlitefile.Hold(path)
		if err != nil {
			return err
		}
	}
	w.seen, err = os.Stat(d.path)
	if err != nil {
		return err
	}
	w.found, err = d.cookieInFile()
	d.watch = w
	return err
}

func (d *database) Verify() error {
	d = d.current()
	d.watch.mu.Lock()
	defer d.watch.mu.Unlock()
	if d.watch.loss == nil {
		d.watch.loss = d.findLoss()
	}
	return d.watch.loss
}

func (d *database) findLoss() error {
	for _, path := range d.paths() {
		inPlace, err := d.watch.files[path].InPlace()
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return fmt.Errorf("%s was deleted or moved", path)
		case err != nil: // no sign of a loss
		case !inPlace:
			return fmt.Errorf("%s was replaced", path)
		case path == d.path:
			if err := d.checkStamp(); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkStamp tells a checkpoint from an overwrite, if the file has changed.
func (d *database) checkStamp() error {
	now, err := os.Stat(d.path)
	if err != nil || now.Size() == d.watch.seen.Size() && now.ModTime().Equal(d.watch.seen.ModTime()) {
		return nil
	}
	inFile, err := d.cookieInFile()
	var latest int32 // above the stamp, if someone has added an index
	if err == nil {
		err = d.writer.QueryRow("PRAGMA schema_version").Scan(&latest)
	}
	ours := inFile == d.watch.found || d.watch.stamp <= inFile && inFile <= latest
	switch {
	case err == nil && ours:
		d.watch.seen = now
	case err == nil || errors.Is(explain(err), errForeign):
		return fmt.Errorf("%s %w", d.path, errOverwritten)
	}
	return nil // any other error may be that of a checkpoint in progress, so the next call looks again
}

// cookieInFile reads the schema cookie past the WAL and every cache.
func (d *database) cookieInFile() (cookie int32, err error) {
	db := sqlitefile.Open(d.path, "mode=ro&immutable=1")
	defer func() { _ = db.Close() }()
	err = db.QueryRow("PRAGMA schema_version").Scan(&cookie)
	return cookie, err
}

// holds reports whether path still names the file that the broker has open.
func (w *watch) holds(path string) bool {
	inPlace, _ := w.files[path].InPlace()
	return inPlace
}
