package storage_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/keepwatch/keepwatch/internal/pgtest"
)

type suite struct{ *testing.M }

func (s suite) Run() int {
	defer pgtest.Close()
	return s.M.Run()
}

func TestMain(m *testing.M) {
	// pgx takes its time over a connection whose link was cut.
	goleak.VerifyTestMain(suite{m}, goleak.IgnoreAnyFunction("github.com/jackc/pgx/v5/pgconn.(*PgConn).asyncClose.func1"))
}
