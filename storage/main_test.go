package storage_test

import (
	"flag"
	"testing"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
)

func TestMain(m *testing.M) {
	// The parallel tests wait for heartbeats, and hardly use a processor.
	_ = flag.Set("test.parallel", "12")
	pgtest.Main(m)
}
