package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/internal/wording"
)

// A Path names a file. In a config file, it is relative to that file.
type Path string

// A Size is a number of bytes.
type Size int

var (
	sizePattern = regexp.MustCompile(`^(\d{1,18}) ?([a-z]*)$`)
	sizeUnits   = map[string]int64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
)

// UnmarshalText reads a size with an optional unit, such as 256KiB.
func (s *Size) UnmarshalText(text []byte) error {
	if m := sizePattern.FindStringSubmatch(strings.ToLower(string(text))); m != nil {
		n, _ := strconv.ParseInt(m[1], 10, 64)
		if unit := sizeUnits[m[2]]; n > 0 && unit > 0 && n <= math.MaxInt/unit {
			*s = Size(n * unit)
			return nil
		}
	}
	return errors.New("want a size such as 65536, 256KiB, 1MiB or 2GiB")
}

// isScalar reports whether a setting of type t is written as one value.
func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct, reflect.Slice, reflect.Pointer:
		return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	}
	return true
}

func resolve(path, dir string) string {
	if path == "" || dir == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func parsePath(text, dir string) (Path, error) {
	if strings.Contains(text, "://") {
		return "", errors.New("want a file name, not a URL")
	}
	return Path(resolve(text, dir)), nil
}

// parse sets a scalar from text. A relative path is taken to be in dir. The
// error says what was expected, and leaves out the text, which may be a secret.
func (s setting) parse(text, dir string) (err error) {
	switch p := s.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return p.UnmarshalText([]byte(text))
	case *Path:
		*p, err = parsePath(text, dir)
	case *Persistence:
		*p, err = parsePersistence(text, dir)
	case *Database:
		*p, err = ParseDatabase(text)
		if !p.Shared() {
			*p = Database(resolve(string(*p), dir))
		}
	case *time.Duration:
		*p, err = when.Duration(text)
		if err == nil && *p == 0 && s.tag.Get("zero") == "refuse" {
			return errors.New("want 1ms or more, or leave the key out")
		}
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			*p = true
		case "false", "no", "off", "0":
			*p = false
		default:
			return errors.New("want true or false")
		}
	case *int:
		least, most := 0, math.MaxInt32
		_, _ = fmt.Sscan(s.tag.Get("range"), &least, &most)
		*p, err = strconv.Atoi(text)
		if err != nil || *p < least || *p > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
	case *float64:
		*p, err = strconv.ParseFloat(text, 64)
		if err != nil {
			return errors.New("want a number such as 1.5")
		}
	default: // a string of some type
		if choices := strings.Fields(s.tag.Get("oneof")); len(choices) > 0 {
			text, err = wording.Choose(strings.ToLower(text), choices)
		}
		s.SetString(text)
	}
	return err
}
