// Package when reads durations and instants as people type them.
//
// It never guesses: a time without a zone is UTC, like everything in the
// audit, and a date that does not start with its year is an error.
package when

import (
	"errors"
	"strings"
	"time"
)

var errInstant = errors.New(`want a time ago (90m, 7d, 6mo), a year-month-day in UTC (2027-01-02, "2027-01-02 15:04") or RFC 3339`)

// Parsing accepts a fraction after the seconds although no layout has one.
var layouts = []string{
	"2006-01-02",
	"2006-01-02T15:04",
	"2006-01-02T15:04:05",
	"2006-01-02T15:04Z07:00",
	time.RFC3339,
}

// Instant reads a [Duration], meaning that long before now, or a date with an
// optional time and zone. The result is in UTC.
func Instant(s string, now time.Time) (time.Time, error) {
	if d, err := Duration(s); err == nil {
		return now.Add(-d).UTC(), nil
	}
	s = strings.Replace(strings.ToUpper(s), " ", "T", 1)
	for _, layout := range layouts {
		// To its callers the zero time means that none was given.
		if t, err := time.Parse(layout, s); err == nil && !t.IsZero() {
			return t.UTC(), nil
		}
	}
	return time.Time{}, errInstant
}
