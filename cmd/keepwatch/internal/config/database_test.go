package config

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAURLIsNotAPath(t *testing.T) {
	for _, url := range []string{"postgres://ann:secret@db/fleet", "PostgreSQL:///fleet?password=secret", " postgres://ann:secret@db\r\n"} {
		for _, src := range []Sources{file(t, fmt.Sprintf("db: %q", url)), {Env: []string{"KEEPWATCH_DB=" + url}}} {
			db := load(t, src).DB
			assert.True(t, db.Shared())
			assert.Equal(t, strings.TrimSpace(url), string(db))
			assert.NotContains(t, fmt.Sprint(db), "secret")
		}
	}
	for _, path := range []string{"postgres.db", "postgres/a.db", "ann@host.db", "day=2/10:30.db", `C:\Users\ann@corp\a.db`, "./host=a"} {
		src := file(t, fmt.Sprintf("db: %q", path))
		assert.Equal(t, Database(resolve(path, filepath.Dir(src.Flags["config"]))), load(t, src).DB)
	}
}

func TestAnotherAddressIsRefusedUnquoted(t *testing.T) {
	for _, text := range []string{
		"mysql://ann:secret@db/fleet", "postgress://secret", "postgres:/ann:secret@db", "postgres//ann:secret@db", "postgres:secret",
		`"postgres://ann:secret@db"`, "jdbc:postgresql://db?password=secret", "ann:secret@db:5432/fleet",
		"host=db password=secret", "sslmode=require dbname = secret", "Server=db;Password=secret",
	} {
		_, err := Load(Sources{Env: []string{"KEEPWATCH_DB=" + text}})
		require.ErrorContains(t, err, "KEEPWATCH_DB: want a file name, or a URL", text)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err := Load(file(t, "persistence: postgres://ann:secret@db"))
	assert.ErrorContains(t, err, "persistence: want a file name, not a URL")
}

func TestPostgresBoundsClientIDs(t *testing.T) {
	load(t, file(t, "limits: {max_client_id_length: 2049}"))
	load(t, file(t, "db: postgres://db\nlimits: {max_client_id_length: 2048}"))
	_, err := Load(file(t, "db: postgres://db\nlimits: {max_client_id_length: 2049}"))
	assert.ErrorContains(t, err, "k.yaml:2: limits.max_client_id_length: want at most 2048")
}
