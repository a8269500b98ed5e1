package main

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

func TestStaleTokenIsRefused(t *testing.T) {
	locks, err := lock.NewManager(t.Context(), lock.NewMemory(nil, nil, 0))
	require.NoError(t, err)
	defer locks.Close()
	web := httptest.NewServer(api.New(api.Options{Locks: locks}))
	defer web.Close()

	var out strings.Builder
	require.NoError(t, run(t.Context(), api.Client{URL: web.URL}, &out))
	require.Equal(t, `ann holds token 1, and is paused before she can open the valve
her lock expires; bo holds token 2, and shuts the valve
ann wakes, and is refused: token 1 is stale: the valve has seen 2
the valve is shut
`, out.String())
}
