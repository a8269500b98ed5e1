package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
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
	files map[string]fs.FileInfo // by path, as last seen
	stamp int32
	found int32 // the cookie in the file at first; a reader can keep the stamp in the WAL
	loss  error // final, once set
}

func (d *database) paths() []string {
	return []string{d.path, d.path + "-wal", d.path + "-shm", d.lockPath()}
}

func (d *database) Watch() error {
	w := &watch{files: map[string]fs.FileInfo{}, stamp: 1 + rand.Int32N(1<<30)}
	_, err := d.writer.Exec(fmt.Sprintf("PRAGMA schema_version = %d; PRAGMA wal_checkpoint", w.stamp))
	if err != nil {
		return err
	}
	if _, err := readHeader(d.reader); err != nil { // abandon needs a reader to be open
		return err
	}
	for _, path := range d.paths() {
		w.files[path], err = os.Stat(path)
		if err != nil {
			return err
		}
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
		now, err := os.Stat(path)
		before := d.watch.files[path]
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return fmt.Errorf("%s was deleted or moved", path)
		case err != nil: // no sign of a loss
		case !os.SameFile(before, now):
			return fmt.Errorf("%s was replaced", path)
		case path == d.path && (now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())):
			if err := d.checkStamp(now); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkStamp tells a checkpoint from an overwrite, given a file that has changed.
func (d *database) checkStamp(now fs.FileInfo) error {
	inFile, err := d.cookieInFile()
	var latest int32 // above the stamp, if someone has added an index
	if err == nil {
		err = d.writer.QueryRow("PRAGMA schema_version").Scan(&latest)
	}
	ours := inFile == d.watch.found || d.watch.stamp <= inFile && inFile <= latest
	switch {
	case err == nil && ours:
		d.watch.files[d.path] = now
	case err == nil || errors.Is(explain(err), errForeign):
		return fmt.Errorf("%s %w", d.path, errOverwritten)
	}
	return nil // any other error may be that of a checkpoint in progress, so the next call looks again
}

// cookieInFile reads the schema cookie past the WAL and every cache.
func (d *database) cookieInFile() (cookie int32, err error) {
	db := openPool(d.path, "mode=ro&immutable=1")
	defer func() { _ = db.Close() }()
	err = db.QueryRow("PRAGMA schema_version").Scan(&cookie)
	return cookie, err
}

// holds reports whether path still names the file that the broker has open.
func (w *watch) holds(path string) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(w.files[path], now)
}
