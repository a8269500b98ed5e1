package config

import (
	"errors"
	"regexp"
	"strings"
)

// A Database is where an audit is: the path of a SQLite file, or a PostgreSQL URL.
// It prints without credentials.
type Database string

var (
	postgresURL = regexp.MustCompile(`(?i)^postgres(ql)?://`)

	// serverAddress matches what is meant to lead to a server, however mangled: a
	// URL, USER:PASSWORD@HOST, or KEY=VALUE pairs. As a file name, it would put a
	// password on the disk and in messages, and give each broker an audit of its own.
	serverAddress = regexp.MustCompile(`(?i)://|^\W*postgres(ql)?:|:[^/\\]*@|(^|[\s;?&"'])(host|hostaddr|server|service|dbname|user|password)\s*=`)
)

// ParseDatabase tells a path from a URL, and leaves the rest of a URL to package
// postgres, which reads the files that it names. Its errors do not quote text.
func ParseDatabase(text string) (Database, error) {
	switch url := strings.TrimSpace(text); {
	case postgresURL.MatchString(url):
		return Database(url), nil
	case url == "" || serverAddress.MatchString(text):
		return "", errors.New("want a file name, or a URL that starts with postgres:// or postgresql://")
	}
	return Database(text), nil
}

// Shared reports whether d is on PostgreSQL.
func (d Database) Shared() bool { return postgresURL.MatchString(string(d)) }

func (d Database) String() string {
	if d.Shared() {
		return "postgres://…"
	}
	return string(d)
}
