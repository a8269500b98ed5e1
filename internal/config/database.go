package config

import (
	"errors"
	"regexp"
	"strings"

	"github.com/keepwatch/keepwatch/storage/postgres"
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

// ParseDatabase reads a path or a URL. Its errors do not quote text.
func ParseDatabase(text string) (Database, error) {
	switch url := strings.TrimSpace(text); {
	case postgresURL.MatchString(url):
		_, err := postgres.Name(url)
		return Database(url), err
	case url == "" || serverAddress.MatchString(text):
		return "", errors.New("want a file name, or a URL that starts with postgres:// or postgresql://")
	}
	return Database(text), nil
}

// Shared reports whether d is on PostgreSQL.
func (d Database) Shared() bool { return postgresURL.MatchString(string(d)) }

func (d Database) String() string {
	if !d.Shared() {
		return string(d)
	}
	name, _ := postgres.Name(string(d)) // ParseDatabase has checked it
	return name
}
