package storage_test

import (
	"flag"
	"testing"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
)

// onPostgres is set during the second pass over the tests; see newAudit.
var onPostgres bool

func TestMain(m *testing.M) {
	// The parallel tests wait for heartbeats, and hardly use a processor.
	_ = flag.Set("test.parallel", "24")
	pgtest.Main(bothEngines{m})
}

type bothEngines struct{ *testing.M }

func (m bothEngines) Run() int {
	first := m.M.Run()
	if flag.Lookup("test.bench").Value.String() != "" { // benchmarks choose their engine
		return first
	}
	onPostgres = true
	return max(first, m.M.Run())
}

// firstPassOnly is for a test that chooses its own engine.
func firstPassOnly(t testing.TB) {
	if onPostgres {
		t.Skip("has run in the first pass")
	}
}
