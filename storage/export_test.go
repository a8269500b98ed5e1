package storage

import "testing"

// Database returns the back end, so that a test can make it fail.
func (s *Store) Database() Database { return s.db }

// SetFewRows moves the point at which a filter changes its strategy, so that a
// small table can exercise both sides of it.
func SetFewRows(t testing.TB, n int64) {
	old := fewRows
	fewRows = n
	t.Cleanup(func() { fewRows = old })
}
