package config

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// A secretSetting is given by one of three keys: KEY, KEY_file or KEY_variable.
type secretSetting struct {
	key      string
	text     string
	file     Path
	variable string
}

// sources returns how many of the three are set.
func (s secretSetting) sources() (n int) {
	for _, source := range []string{s.text, string(s.file), s.variable} {
		if source != "" {
			n++
		}
	}
	return n
}

// source returns the key that is set.
func (s secretSetting) source() string {
	switch {
	case s.file != "":
		return s.key + "_file"
	case s.variable != "":
		return s.key + "_variable"
	}
	return s.key
}

func (s secretSetting) validate() (string, error) {
	if s.sources() > 1 {
		return s.source(), fmt.Errorf("want only one of %[1]s, %[1]s_file and %[1]s_variable", s.key)
	}
	return "", nil
}

// load returns "" if none is set.
func (s secretSetting) load() (string, error) {
	switch {
	case s.file != "":
		return ReadSecret(string(s.file))
	case s.variable != "":
		// The name is not quoted: it may be the secret, put there by mistake.
		text := strings.TrimSpace(os.Getenv(s.variable))
		if text == "" {
			return "", errors.New("the variable that " + s.source() + " names is not set")
		}
		return text, nil
	}
	return s.text, nil
}
