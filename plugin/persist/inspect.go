package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

const (
	applicationID = 0x6b707773 // "kpws"
	auditID       = 0x6b707774 // "kpwt"
	version       = 1          // of schema.sql
)

// A kind is what is at a path that a broker can use.
type kind int

const (
	nothing kind = iota // or an empty file
	boltFile
	stateFile
)

func damaged(cause error) error {
	return fmt.Errorf("the file is damaged or is not keepwatch's (%w); restore a backup, or move it aside to start with no MQTT state", cause)
}

// locate returns an absolute path without symbolic links, so that all agree on the side files.
func locate(path string) (string, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return filepath.Abs(path)
}

// identify says what is at path, or why a broker cannot use it.
func identify(path string) (kind, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nothing, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, errors.New("not a regular file")
	case info.Size() == 0 && sizeOf(path+"-wal") > 0:
		return 0, damaged(errors.New("it is empty, and its log is not"))
	case info.Size() == 0:
		return nothing, nil
	}
	db := sqlitefile.Inspect(path)
	defer db.Close()

	var id, v int
	err = db.QueryRow("SELECT application_id, user_version FROM pragma_application_id, pragma_user_version").Scan(&id, &v)
	switch {
	case err != nil:
		return identifyOther(path, err)
	case id == auditID:
		return 0, errors.New("this is an audit; MQTT state needs a file of its own")
	case id != applicationID || v < 1:
		return 0, errors.New("not a file of keepwatch's MQTT state; choose another path")
	case v > version:
		return 0, fmt.Errorf("written by a newer keepwatch (version %d, and this one knows %d); upgrade keepwatch", v, version)
	}
	return stateFile, nil
}

// identifyOther looks at a file that SQLite has refused. It must not come first: a
// process that closes a file loses the locks that SQLite holds on it.
func identifyOther(path string, refusal error) (kind, error) {
	ok, err := isBolt(path)
	if err == nil && !ok {
		err = damaged(refusal)
	}
	return boltFile, err
}

// readState checks all of a state file, and returns what it holds.
func readState(path string) (*durable.State, error) {
	db := sqlitefile.Inspect(path)
	defer db.Close()
	state, err := load(db)
	if err != nil {
		return nil, damaged(err)
	}
	return state, nil
}

// sizeOf returns 0 for a file that is not there.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
