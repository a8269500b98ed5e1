//go:build !cgo

package sqlite_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestOpenAsksForCgo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.db")
	_, err := sqlite.Open(path)
	assert.ErrorContains(t, err, "CGO_ENABLED=1")
	assert.NoFileExists(t, path)
}
