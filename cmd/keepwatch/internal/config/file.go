package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxFileSize has room for tens of thousands of rules.
const maxFileSize = 16 << 20

var yamlError = regexp.MustCompile(`^yaml:(?: line (\d+):)? `)

func (c *Config) readFile() error {
	f, err := os.Open(c.File)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return err
	}
	if len(text) > maxFileSize {
		return fmt.Errorf("%s: want a config file of at most %d MiB", c.File, maxFileSize>>20)
	}

	documents := yaml.NewDecoder(bytes.NewReader(text))
	for seen := false; ; {
		var doc yaml.Node
		err := documents.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return syntaxError(c.File, text, err)
		case isNull(doc.Content[0]):
			continue
		case seen:
			return fmt.Errorf("%s:%d: want one YAML document; remove this ---", c.File, doc.Line)
		}
		seen = true
		if err := c.decode(doc.Content[0], c.root()); err != nil {
			return err
		}
	}
}

func syntaxError(where string, text []byte, err error) error {
	if m := yamlError.FindStringSubmatch(err.Error()); m != nil && m[1] != "" {
		where += ":" + m[1]
	}
	problem := yamlError.ReplaceAllString(err.Error(), "")
	if bytes.ContainsAny(text, "\t\u00a0") {
		problem += "; the file has tabs or non-breaking spaces, where YAML wants plain spaces"
	}
	return fmt.Errorf("%s: not valid YAML: %s", where, problem)
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// decode sets s from n. The yaml package could, but it forgets the lines that
// later errors need, and its own errors speak of Go types.
func (c *Config) decode(n *yaml.Node, s setting) error {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	switch {
	case s.Kind() == reflect.Map:
		if n.Decode(s.Addr().Interface()) != nil {
			return c.Blame(s.key, errors.New(`want "name: value" lines, each name once`))
		}
		return nil
	case isScalar(s.Type()):
		if n.Kind != yaml.ScalarNode || isNull(n) {
			return c.Blame(s.key, errors.New("want one value"))
		}
		return c.Blame(s.key, s.parse(n.Value, filepath.Dir(c.File)))
	case isNull(n): // everything under it is commented out, so the defaults stand
		return nil
	case s.Kind() == reflect.Slice:
		return c.decodeList(n, s)
	}
	return c.decodeSection(n, s)
}

func (c *Config) decodeList(n *yaml.Node, list setting) error {
	if n.Kind != yaml.SequenceNode {
		return c.Blame(list.key, errors.New(`want a list, with "- " before each item`))
	}
	list.Set(reflect.MakeSlice(list.Type(), len(n.Content), len(n.Content)))
	for i, item := range list.parts() {
		c.origins[item.key] = origin{line: n.Content[i].Line}
		if err := c.decode(n.Content[i], item); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) decodeSection(n *yaml.Node, section setting) error {
	fields := section.parts()
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name()
	}
	fail := func(n *yaml.Node, format string, args ...any) error {
		where := strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", c.File, n.Line, section.key), ": ")
		return fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...))
	}
	if n.Kind != yaml.MappingNode {
		return fail(n, `want "key: value" lines, with keys among %s`, strings.Join(names, ", "))
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		i := slices.Index(names, key.Value)
		if i < 0 {
			return fail(key, "unknown key %q; want one of %s", key.Value, strings.Join(names, ", "))
		}
		if first, ok := c.origins[fields[i].key]; ok {
			return fail(key, "%s is already set on line %d", key.Value, first.line)
		}
		c.origins[fields[i].key] = origin{line: key.Line}
		if err := c.decode(value, fields[i]); err != nil {
			return err
		}
	}
	return nil
}
