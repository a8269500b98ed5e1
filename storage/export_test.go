package storage

import (
	"database/sql"
	"slices"
	"testing"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Database returns the back end, so that a test can make it fail.
func (s *Store) Database() Database { return s.db }

// WithWriter returns a store on the same database that writes through another pool.
func (s *Store) WithWriter(writer *sql.DB) *Store {
	other := *s
	other.db = withWriter{s.db, writer}
	return &other
}

type withWriter struct {
	Database
	writer *sql.DB
}

func (w withWriter) Writer() *sql.DB { return w.writer }

// AddCopiedTable has copies take along a table of the given version of the schema.
func AddCopiedTable(t testing.TB, name string, since int) {
	old := catalog
	catalog = append(slices.Clone(old), table{name: name, since: since})
	t.Cleanup(func() { catalog = old })
}

// SetFewRows moves the point at which a filter changes its strategy, so that a
// small table can exercise both sides of it.
func SetFewRows(t testing.TB, n int64) {
	old := stmt.FewRows
	stmt.FewRows = n
	t.Cleanup(func() { stmt.FewRows = old })
}
