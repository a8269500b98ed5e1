package storage_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	for file, sum := range map[string]string{
		"sqlite/migrations/001_audit.sql":   "5408749d289b8bc8e3912275164f905f00ff18b86faf333107255a0a54331308",
		"postgres/migrations/001_audit.sql": "b9e00631c0ab2284e56953da3892fdb433fa2d234da9bbfb5b68f3f6e68392e4",
	} {
		assert.Equal(t, sum, fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(file)))), "%s is released; add a migration instead", file)
	}
}

func TestBothEnginesHaveTheSameMigrations(t *testing.T) {
	names := must(fs.Glob(os.DirFS("sqlite/migrations"), "*"))
	assert.Equal(t, names, must(fs.Glob(os.DirFS("postgres/migrations"), "*")))
	assert.Equal(t, "001_audit.sql", names[0])
	for _, name := range names[1:] {
		assert.Regexp(t, `^002_\w+\.sql$`, name, "version 1 is released, and version 2 is open")
	}
}

func TestCopyTakesATableOfALaterSchemaForEmpty(t *testing.T) {
	from, to := newAudit(t), newAudit(t)
	run := from.start(storage.RunOptions{})
	begin(run, epoch)
	require.NoError(t, run.Stop(t.Context()))
	to.exec(`CREATE TABLE later (id integer); INSERT INTO later VALUES (1)`)
	storage.AddCopiedTable(t, "later", 99)

	_, err := storage.Copy(t.Context(), from.Store, to.Store, nil)
	require.NoError(t, err)
	assert.Len(t, to.sessions(storage.SessionQuery{}), 1)
	assert.Empty(t, to.values(`SELECT id FROM later`))
}
