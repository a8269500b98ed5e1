package sqlite

import (
	"slices"
	"testing"
)

// AddMigration makes this a later keepwatch, until undo is called or the test ends.
func AddMigration(t testing.TB, script string) (undo func()) {
	old := migrations
	migrations = append(slices.Clone(old), script)
	undo = func() { migrations = old }
	t.Cleanup(undo)
	return undo
}
