package persist

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

var errLost = errors.New("the file has been deleted or replaced")

// hold notes which files are open under these names.
func (f *file) hold(suffixes ...string) error {
	for _, suffix := range suffixes {
		held, err := sqlitefile.Hold(f.path + suffix)
		if err != nil {
			return err
		}
		f.held[suffix] = held
	}
	return nil
}

func (f *file) holds(suffix string) bool {
	inPlace, _ := f.held[suffix].InPlace()
	return inPlace
}

// lost reports whether a name no longer leads to the file that is open.
func (f *file) lost() bool {
	for suffix := range f.held {
		if !f.holds(suffix) {
			return true
		}
	}
	return false
}

// rescue puts a lost file back, from the descriptors that still lead to it. After a
// failure, the next call carries on where this one stopped.
func (f *file) rescue() error {
	if f.conn != nil {
		if err := f.stamp.check(); err != nil || !f.lost() {
			return err
		}
	}
	if err := f.putBack(); err != nil {
		return fmt.Errorf("%w, and cannot be put back: %w", errLost, err)
	}
	f.log.Error("the file of MQTT state was deleted or replaced, and has been put back whole; stop the broker before changing it", "file", f.path)
	return nil
}

func (f *file) putBack() error {
	if !f.holds(sqlitefile.LockSuffix) {
		if err := f.lock(); err != nil {
			return err
		}
	}
	if f.conn != nil {
		if err := f.fillDraft(func(path string) error { return f.conn.exec("VACUUM INTO ?", path) }); err != nil {
			return err
		}
		if err := f.moveAside(); err != nil {
			return err
		}
		_ = f.disconnect() // the draft has it all
	}
	if sizeOf(f.path+draftSuffix) > 0 {
		if err := f.install(); err != nil {
			return err
		}
	}
	return f.open()
}

// moveAside spares what someone has put in the file's place.
func (f *file) moveAside() error {
	if f.holds("") || sizeOf(f.path) == 0 {
		return nil
	}
	aside := f.path + ".replaced-" + time.Now().UTC().Format("20060102T150405.000")
	f.log.Warn("moving aside what was in the place of the file of MQTT state", "to", aside)
	if !f.holds("-wal") && sizeOf(f.path+"-wal") > 0 {
		if err := os.Rename(f.path+"-wal", aside+"-wal"); err != nil {
			return err
		}
	}
	return os.Rename(f.path, aside)
}
