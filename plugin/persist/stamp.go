package persist

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
)

var errOverwritten = errors.New("the file has been overwritten; stop the broker, and restore a backup or delete the file")

// A stamp shows that other content has been copied over a file, which leaves nothing
// to rescue. It is a random number in the header's schema cookie.
//
// The file itself changes only when SQLite moves the log into it, and each log gets a
// new stamp. So even an earlier copy of the same file is told apart.
type stamp struct {
	file   *os.File
	inFile int32 // as last seen
	latest int32 // which may still be in the log
	logged bool  // latest is known to have been committed
}

const cookieOffset = 40

// openStamp opens the file of c once more. Close that after c.
func openStamp(path string, c *conn) (*stamp, error) {
	s := &stamp{logged: true}
	err := c.pragma("schema_version", &s.latest)
	if err != nil {
		return nil, err
	}
	s.file, err = os.Open(path)
	if err != nil {
		return nil, err
	}
	s.inFile, err = s.read()
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (s *stamp) read() (int32, error) {
	var cookie [4]byte
	if _, err := s.file.ReadAt(cookie[:], cookieOffset); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return int32(binary.BigEndian.Uint32(cookie[:])), nil
}

func (s *stamp) check() error {
	got, err := s.read()
	switch {
	case err != nil:
		return err
	case got != s.inFile && got != s.latest:
		return errOverwritten
	}
	s.inFile = got
	return nil
}

// renew puts a new stamp in the log, if the last has reached the file. It goes between
// a check and any change.
func (s *stamp) renew(c *conn) error {
	if s.latest == s.inFile {
		s.latest, s.logged = 1+rand.Int32N(1<<30), false
	}
	if s.logged {
		return nil
	}
	err := c.exec(fmt.Sprint("PRAGMA schema_version = ", s.latest))
	s.logged = err == nil
	return err
}
