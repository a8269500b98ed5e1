package intern

import (
	"testing"
	"unique"

	"github.com/stretchr/testify/require"
)

func TestCacheIsBoundedAndGivesTheSameHandles(t *testing.T) {
	var c Cache[int]
	for i := range 3 * maxCached {
		require.Equal(t, unique.Make(i/2), c.Make(i/2))
		require.LessOrEqual(t, len(c.handles), maxCached)
	}
}
