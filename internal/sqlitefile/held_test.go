package sqlitefile

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHeldFileIsInPlaceUntilItsNameLeadsElsewhere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.db")
	require.NoError(t, CreateIfMissing(path, 0o600))
	held, err := Hold(path)
	require.NoError(t, err)
	check := func(want bool, wantErr error) {
		t.Helper()
		inPlace, err := held.InPlace()
		require.ErrorIs(t, err, wantErr)
		assert.Equal(t, want, inPlace)
	}

	require.NoError(t, os.WriteFile(path, []byte("written"), 0o600))
	check(true, nil)
	require.NoError(t, os.Rename(path, path+".moved"))
	check(false, fs.ErrNotExist)
	require.NoError(t, CreateIfMissing(path, 0o600))
	check(false, nil)
}
