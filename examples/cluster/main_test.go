package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestBothBrokersSeeTheMove(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), pgtest.URL(t)+"&connect_timeout=60", &out))
	require.Equal(t, `truck-7 connects to north
  a subscriber on north sees it online at north
  a subscriber on south sees it online at north
truck-7 connects to south
  a subscriber on north sees it online at south
  a subscriber on south sees it online at south
truck-7 disconnects
  a subscriber on north sees it offline at south
  a subscriber on south sees it offline at south
`, out.String())
}
