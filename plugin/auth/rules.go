// Package auth decides who may connect to a mochi server and which topics they
// may use, from Mosquitto's password_file and acl_file.
//
// [Load] reads and validates the files, and needs no server. A [Hook] enforces
// the result, and can swap it for another while clients stay connected.
package auth

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Config says where the rules come from. At least one of PasswordFile,
// CertificateNames and AllowAnonymous must be set.
type Config struct {
	// PasswordFile is a file written by mosquitto_passwd. A client that gives a
	// user name must be in it, even if anonymous clients are allowed.
	PasswordFile string
	// ACLFile is a Mosquitto acl_file. Without one, every topic is open.
	ACLFile string
	// AllowAnonymous admits clients that give no user name. If there is also no
	// way to verify a name, any name is taken on trust, as Mosquitto does.
	AllowAnonymous bool
	// CertificateNames makes the common name of a verified TLS client
	// certificate the user name. Such a client needs no password.
	CertificateNames bool
	// ClientIDPattern ties client ids to users. %u stands for the user name, and
	// a final * for any text without the separator before it: "%u", "gw-%u",
	// "%u:*". By default anyone may use any id.
	ClientIDPattern string
}

// Rules are a loaded [Config]. They never change, so they are safe to share.
type Rules struct {
	passwords        *passwords // nil without a file
	acl              *acl       // nil without a file
	ids              *idPattern // nil without a pattern
	allowAnonymous   bool
	certificateNames bool
}

// Load reads and validates everything that c names. An error about a line
// begins "file:line:", and never quotes the line.
func Load(c Config) (*Rules, error) {
	r := &Rules{allowAnonymous: c.AllowAnonymous, certificateNames: c.CertificateNames}
	if c.PasswordFile == "" && !c.CertificateNames {
		if !c.AllowAnonymous {
			return nil, errors.New("nobody could connect: name a password file, use certificate names, or allow anonymous clients")
		}
		if c.ClientIDPattern != "" {
			return nil, errors.New("a client id pattern needs verified users: name a password file or use certificate names")
		}
	}
	var passwordErr, aclErr, idErr error
	if c.PasswordFile != "" {
		r.passwords, passwordErr = loadPasswords(c.PasswordFile)
	}
	if c.ACLFile != "" {
		r.acl, aclErr = loadACL(c.ACLFile)
	}
	if c.ClientIDPattern != "" {
		r.ids, idErr = parseIDPattern(c.ClientIDPattern)
	}
	if err := errors.Join(passwordErr, aclErr, idErr); err != nil {
		return nil, err
	}
	return r, nil
}

// trustsNames reports whether a user name is accepted with no proof.
func (r *Rules) trustsNames() bool {
	return r.allowAnonymous && r.passwords == nil && !r.certificateNames
}

// blanks are what Mosquitto trims from lines and their fields.
const blanks = " \t\r\n\v\f"

// readLines calls parse with each trimmed line that is not blank or a comment.
func readLines(kind, path string, parse func(line string) error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the %s: %w", kind, err)
	}
	number := 0
	for line := range strings.Lines(string(data)) {
		number++
		line = strings.Trim(strings.TrimPrefix(line, "\ufeff"), blanks)
		switch {
		case strings.ContainsAny(line, "\x00\r"):
			err = errors.New("not plain text: save the file as UTF-8, with LF or CRLF line ends")
		case line == "" || line[0] == '#':
		case !utf8.ValidString(line):
			err = errors.New("not UTF-8: save the file in that encoding")
		default:
			err = parse(line)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}

func hasControl(s string) bool { return strings.ContainsFunc(s, unicode.IsControl) }
