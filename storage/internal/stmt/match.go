package stmt

import (
	"regexp"
	"strings"
	"unicode"
)

// LongText is an argument that no index holds, so it may be of any length. It must be
// valid UTF-8 without NUL.
type LongText string

// A Match is how an engine compares text in any case. SQLite's LIKE folds only ASCII,
// and PostgreSQL's ILIKE depends on the locale, so a pattern spells out every case of
// each letter.
type Match struct {
	Operator string

	anything, start, end string
	oneOf                func(cases []string) string
}

// Glob is the Match of SQLite.
var Glob = Match{Operator: "GLOB", anything: "*", oneOf: func(cases []string) string {
	if len(cases) == 1 && !strings.ContainsAny(cases[0], "*?[") {
		return cases[0]
	}
	return "[" + strings.Join(cases, "") + "]"
}}

// Regexp is the Match of PostgreSQL.
var Regexp = Match{Operator: "~", start: "^", end: "$", oneOf: func(cases []string) string {
	if len(cases) == 1 {
		return regexp.QuoteMeta(cases[0])
	}
	return "(?:" + strings.Join(cases, "|") + ")"
}}

// Part returns the pattern for anything that contains text.
func (m Match) Part(text string) LongText { return m.pattern(m.anything, text, m.anything) }

// Whole returns the pattern for text alone.
func (m Match) Whole(text string) LongText { return m.pattern(m.start, text, m.end) }

func (m Match) pattern(before, text, after string) LongText {
	var p strings.Builder
	for _, r := range text {
		cases := []string{string(r)}
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			cases = append(cases, string(other))
		}
		p.WriteString(m.oneOf(cases))
	}
	return LongText(before + p.String() + after)
}
