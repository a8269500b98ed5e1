package sqlite

import (
	"errors"
	"io"

	"github.com/keepwatch/keepwatch/internal/sqlitefile"
	"github.com/keepwatch/keepwatch/storage"
)

func (d *database) Claim() (io.Closer, error) {
	if d.readOnly {
		return nil, errors.New("it was opened read-only; a broker needs sqlite.Open")
	}
	claim, err := sqlitefile.NewClaim(d.path, d.perm)
	switch {
	case errors.Is(err, sqlitefile.ErrClaimed):
		return nil, storage.ErrClaimed
	case err != nil:
		return nil, err
	}
	return claim, nil
}

func (d *database) Claimed() (bool, error) { return sqlitefile.Claimed(d.current().path) }
