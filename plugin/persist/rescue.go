package persist

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
)

var (
	errLost        = errors.New("the file has been deleted or replaced")
	errOverwritten = errors.New("the file has been overwritten; stop the broker, and restore a backup or delete the file")
)

// A stamp shows that other content has been copied over a file, which leaves nothing
// to rescue. It is the part of SQLite's header that only a change of schema alters,
// and which differs even in a backup.
type stamp struct {
	file *os.File
	want [32]byte
}

const stampOffset = 40

func openStamp(path string) (*stamp, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s := &stamp{file: file}
	if _, err := file.ReadAt(s.want[:], stampOffset); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

func (s *stamp) check() error {
	var got [len(s.want)]byte
	if _, err := s.file.ReadAt(got[:], stampOffset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if got != s.want {
		return errOverwritten
	}
	return nil
}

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
