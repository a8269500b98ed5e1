// Package migration holds what both engines know about versions of the schema.
//
// To change the schema, add a file such as 003_topic.sql to the migrations folder of
// each engine. The files with one number are one script, in the order of their names.
// A script that has been released is never edited or added to. A script only adds
// tables, indexes and columns with defaults, because older brokers keep running on
// a shared database while it is migrated. And only a broker migrates, so a query
// must work without what the script adds. A new table also belongs in
// storage/catalog.go. On SQLite, a new column of session_leases goes into
// session_records, and the view and its triggers are made anew.
package migration

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// Scripts are SQL. The one at index n takes a database from version n to n+1.
type Scripts []string

// FromVersion1 fills the tables of version 2 from the rows of version 1, on either
// engine. It ends the migration to version 2, and a copy of an audit that has not had it.
//
//go:embed from_version_1.sql
var FromVersion1 string

// MustLoad returns the scripts in an embedded folder called migrations, by name.
func MustLoad(embedded fs.FS) (scripts Scripts) {
	names, err := fs.Glob(embedded, "migrations/*.sql")
	if err != nil {
		panic(err)
	}
	var last string
	for _, name := range names {
		part, err := fs.ReadFile(embedded, name)
		if err != nil {
			panic(err)
		}
		if number, _, _ := strings.Cut(name, "_"); number != last {
			scripts, last = append(scripts, ""), number
		}
		scripts[len(scripts)-1] += string(part)
	}
	scripts[1] += FromVersion1
	return scripts
}

// Check refuses a version that is newer than the scripts.
func (s Scripts) Check(version int) error {
	if version > len(s) {
		return fmt.Errorf("written by a newer keepwatch (schema version %d, and this one knows %d); upgrade keepwatch", version, len(s))
	}
	return nil
}

// Apply runs setUp, unless it is empty, and the scripts that follow version. The
// caller records the new one.
func (s Scripts) Apply(ctx context.Context, tx *sql.Tx, version int, setUp string) error {
	for i := version; i < len(s); i++ {
		if _, err := tx.ExecContext(ctx, setUp+s[i]); err != nil {
			return fmt.Errorf("migrate to schema version %d: %w", i+1, err)
		}
		setUp = ""
	}
	return nil
}

// RequireTables passes on the result of reading a version, and refuses a database
// that has none yet. Any later one can be queried as it is.
func RequireTables(version int, err error) error {
	if err == nil && version == 0 {
		return errors.New("the database is empty; start a broker on it first")
	}
	return err
}
