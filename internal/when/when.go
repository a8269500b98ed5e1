// Package when reads durations and instants as people type them.
//
// It never guesses: a time without a zone is UTC, like everything in the
// audit, and a date that does not start with its year is an error.
package when

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

var (
	errDuration = errors.New("want a duration such as 90m, 7d or 1d12h")
	errInstant  = errors.New(`want a time ago (90m, 7d, 1d12h), a year-month-day in UTC (2027-01-02, "2027-01-02 15:04") or RFC 3339`)
)

// longest keeps the sum of days and smaller units within a time.Duration.
const longest = 100 * 366 * 24 * time.Hour

var withDays = regexp.MustCompile(`^([0-9.]+)d([0-9].*)?$`)

// Duration is like [time.ParseDuration], but also takes a leading number of
// 24-hour days, as in "7d" or "1d12h". It refuses less than zero and more
// than a century.
func Duration(s string) (time.Duration, error) {
	days, rest := "0", s
	if m := withDays.FindStringSubmatch(s); m != nil {
		days, rest = m[1], "0s"+m[2]
	}
	daysAsHours, errDays := time.ParseDuration(days + "h")
	d, errRest := time.ParseDuration(rest)
	if errDays != nil || errRest != nil || d < 0 {
		return 0, errDuration
	}
	if daysAsHours > longest/24 || d > longest-24*daysAsHours {
		return 0, errors.New("want at most 100 years")
	}
	return 24*daysAsHours + d, nil
}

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
