package sqlite

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// A rescue is the new file in which a broker carries on after it has lost its own.
type rescue struct {
	*database
	claim io.Closer
}

// current returns the database in use: d, or the last of its rescues.
func (d *database) current() *database {
	if r := d.rescue.Load(); r != nil {
		return r.current()
	}
	return d
}

func (d *database) Rescue() (path string, err error) {
	dir := filepath.Dir(d.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, filepath.Base(d.path)+".rescued-*")
	if err != nil {
		return "", err
	}
	lost, r := d.current(), &rescue{database: &database{name: f.Name()}}
	if err := errors.Join(f.Close(), r.takeOver(lost)); err != nil {
		return "", errors.Join(err, r.close(), os.Remove(r.name))
	}
	lost.rescue.Store(r)
	lost.abandon()
	return r.name, nil
}

// takeOver fills the empty file of r, and opens it for the broker. A deleted file
// can still be read whole through a connection that has it open. One that was
// overwritten or damaged cannot, so then r starts empty.
func (r *rescue) takeOver(lost *database) (err error) {
	if !errors.Is(lost.Verify(), errOverwritten) {
		_, err = lost.writer.Exec("VACUUM INTO ?", r.name)
	}
	if errors.Is(explain(err), errCorrupt) {
		err = os.Truncate(r.name, 0)
	}
	if err != nil {
		return err
	}
	if err := r.openForBroker(); err != nil {
		return err
	}
	r.claim, err = r.Claim()
	if err != nil {
		return err
	}
	return r.Watch()
}

func (r *rescue) close() error {
	err := r.Close()
	if r.claim != nil {
		err, r.claim = errors.Join(err, r.claim.Close()), nil
	}
	return err
}

// abandon closes a lost database without harm to whatever now has its name. It has
// been rescued, so errors no longer matter.
func (d *database) abandon() {
	overwritten := errors.Is(d.watch.loss, errOverwritten)
	if !overwritten {
		_, _ = d.writer.Exec("PRAGMA wal_checkpoint") // leaves a file that was only moved whole
	}
	// The reader goes last, since it cannot fold the WAL into the file.
	_, _ = d.writer.Close(), d.reader.Close()
	if d.watch.holds(d.path) && !overwritten {
		return
	}
	for _, side := range []string{d.path + "-wal", d.path + "-shm"} {
		if d.watch.holds(side) { // SQLite would apply it to the file that is there now
			_ = os.Remove(side)
		}
	}
}
