package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A setting is one place in a Config: a section, a list or a scalar.
type setting struct {
	reflect.Value
	key string // such as "listeners[0].address"
	tag reflect.StructTag
}

func (c *Config) root() setting { return setting{Value: reflect.ValueOf(c).Elem()} }

func (s setting) name() string { return s.tag.Get("key") }

func (s setting) item(i int) setting {
	return setting{s.Index(i), fmt.Sprintf("%s[%d]", s.key, i), s.tag}
}

// parts returns the fields of a section, or the items of a list.
func (s setting) parts() (parts []setting) {
	switch {
	case isScalar(s.Type()):
	case s.Kind() == reflect.Slice:
		for i := range s.Len() {
			parts = append(parts, s.item(i))
		}
	default:
		for field, v := range s.Fields() {
			if name := field.Tag.Get("key"); name != "" {
				parts = append(parts, setting{v, join(s.key, name), field.Tag})
			}
		}
	}
	return parts
}

// scalars returns the scalars under s that are not in a list.
func (s setting) scalars() (all []setting) {
	if isScalar(s.Type()) {
		return []setting{s}
	}
	if s.Kind() == reflect.Struct {
		for _, part := range s.parts() {
			all = append(all, part.scalars()...)
		}
	}
	return all
}

func join(section, name string) string {
	return strings.ReplaceAll(strings.Trim(section+"."+name, "."), ".[", "[")
}

// A validator is a section with rules that its tags cannot express. It returns
// the key at fault, relative to itself, or "" if that is the whole section.
type validator interface {
	validate() (key string, err error)
}

// validateAll runs every validator, the innermost first.
func (c *Config) validateAll(s setting) error {
	for _, part := range s.parts() {
		if err := c.validateAll(part); err != nil {
			return err
		}
	}
	if v, ok := reflect.TypeAssert[validator](s.Addr()); ok {
		key, err := v.validate()
		return c.Blame(join(s.key, key), err)
	}
	return nil
}

// Blame returns err behind the file and line, variable or flag that set key,
// or else its section. It returns nil if err is nil.
func (c *Config) Blame(key string, err error) error {
	if err == nil {
		return nil
	}
	for k := key; k != ""; k = k[:max(0, strings.LastIndexAny(k, ".["))] {
		switch o, ok := c.origins[k]; {
		case ok && o.line > 0:
			return fmt.Errorf("%s:%d: %s: %w", c.File, o.line, key, err)
		case ok:
			return fmt.Errorf("%s: %w", o.override, err)
		}
	}
	return fmt.Errorf("%s: %w", key, err)
}

// An origin is where a setting came from: a line of the file, or an override.
type origin struct {
	line     int
	override string // a variable or a flag
}

// Reload loads the sources anew for a broker that runs on c. Settings that need
// a restart keep their values, and needRestart lists those that had changed.
func (c *Config) Reload(src Sources) (next *Config, needRestart []string, err error) {
	next, err = Load(src)
	if err != nil {
		return nil, nil, err
	}
	if next.authUnstated() && !c.authUnstated() { // as in a file that was cut short
		return nil, nil, next.Blame("auth", errors.New("no longer says who may connect; to let everyone in, set auth.allow_anonymous"))
	}
	if next.HTTP.tokenless() && !c.HTTP.tokenless() {
		return nil, nil, next.Blame("http.tokens", errors.New("there are none left; to serve loopback without tokens, restart"))
	}
	needRestart = holdBack(c.root(), next.root())
	if next.HTTP.Secure() != c.HTTP.Secure() {
		next.HTTP.TLS, needRestart = c.HTTP.TLS, append(needRestart, "http.tls")
	}
	return next, needRestart, next.validateAll(next.root())
}

func holdBack(old, next setting) (keys []string) {
	if old.tag.Get("reload") == "live" {
		return nil
	}
	a, b := old.parts(), next.parts()
	if len(a) != len(b) || isScalar(old.Type()) && !reflect.DeepEqual(old.Interface(), next.Interface()) {
		next.Set(old.Value)
		return []string{old.key}
	}
	for i := range a {
		keys = append(keys, holdBack(a[i], b[i])...)
	}
	if len(keys) > 0 && old.Kind() == reflect.Slice {
		next.Set(old.Value) // its items may have moved, and must not swap their live parts
	}
	return keys
}
