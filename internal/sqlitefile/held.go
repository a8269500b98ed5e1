package sqlitefile

import (
	"io/fs"
	"os"
)

// A Held remembers which file a path led to. SQLite does not notice when that
// changes, and goes on committing to a deleted file.
type Held struct {
	path string
	info fs.FileInfo
}

// Hold notes which file is at path.
func Hold(path string) (Held, error) {
	info, err := os.Stat(path)
	return Held{path, info}, err
}

// InPlace reports whether the path still leads to that file. It is cheap enough to
// call for each commit.
func (h Held) InPlace() (bool, error) {
	if h.sameInode() {
		return true, nil
	}
	now, err := os.Stat(h.path)
	return err == nil && os.SameFile(h.info, now), err
}
