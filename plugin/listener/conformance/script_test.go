package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var versions = map[string]int{"3.1": v31, "3.1.1": v311, "5.0": v5}

// A script is one test from testdata. The package comment has its language.
type script struct {
	title    string
	covers   map[string][]string // the versions to play it in, and their statements
	settings string
	steps    []line
	rows     []line
}

type line struct{ text, where string }

func loadScripts(t *testing.T, pattern string) (all []*script) {
	files, err := filepath.Glob("testdata/" + pattern + ".txt")
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		var s *script
		for i, text := range strings.Split(string(content), "\n") {
			text = comment.ReplaceAllString(text, "")
			where := fmt.Sprintf("%s:%d", file, i+1)
			first, rest, _ := strings.Cut(strings.TrimSpace(text), " ")
			switch {
			case first == "":
			case first == "==":
				s = &script{title: rest, covers: map[string][]string{}}
				all = append(all, s)
			case versions[first] != 0:
				s.covers[first] = append(s.covers[first], strings.Fields(rest)...)
			case first == "server":
				s.settings = rest
			case first == "|":
				s.rows = append(s.rows, line{rest, where})
			default:
				s.steps = append(s.steps, line{text, where})
			}
		}
	}
	return all
}

var (
	comment   = regexp.MustCompile(`(^|  )// .*`)
	cell      = regexp.MustCompile(`\$\d`)
	byVersion = regexp.MustCompile(`\{([^|}]*)\|([^}]*)\}`)
	repeat    = regexp.MustCompile(`<([^ <]+)\*(\d+)>`)
)

// expand fills in a row's cells, the choices by version, and repeats.
func expand(text string, row line, version int) string {
	cells := strings.Split(row.text, " | ")
	text = cell.ReplaceAllStringFunc(text, func(s string) string { return strings.TrimSpace(cells[s[1]-'1']) })
	choice := "$1"
	if version == v5 {
		choice = "$2"
	}
	return repeat.ReplaceAllStringFunc(byVersion.ReplaceAllString(text, choice), func(s string) string {
		parts := repeat.FindStringSubmatch(s)
		return strings.Repeat(parts[1], must(strconv.Atoi(parts[2])))
	})
}
