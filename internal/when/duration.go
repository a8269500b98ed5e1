package when

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// longest keeps a sum of units within a time.Duration.
	longest = 100 * 366 * day
)

var (
	errDuration = errors.New("want a duration such as 90m, 1d12h, 2w, 6mo or 1y")
	errTooLong  = errors.New("want at most 100 years")
)

// longUnits are the units that package time lacks, in the order in which they are written.
var longUnits = []struct {
	name string
	days time.Duration
}{{"y", 365}, {"mo", 30}, {"w", 7}, {"d", 1}}

// Duration is like [time.ParseDuration], but the text may start with years (y) of
// 365 days, months (mo) of 30, weeks (w) and days (d) of 24 hours, in that order,
// as in "1y6mo" or "1d12h". It refuses less than zero and more than a century.
func Duration(s string) (time.Duration, error) {
	var sum time.Duration
	rest := s
	for _, unit := range longUnits {
		afterNumber := strings.TrimLeft(rest, "0123456789.")
		afterUnit, found := strings.CutPrefix(afterNumber, unit.name)
		if !found {
			continue
		}
		asHours, err := time.ParseDuration(strings.TrimSuffix(rest, afterNumber) + "h")
		if err != nil {
			return 0, errDuration
		}
		if asHours > (longest-sum)/(24*unit.days) {
			return 0, errTooLong
		}
		sum, rest = sum+asHours*24*unit.days, afterUnit
	}
	switch {
	case rest == s:
	case rest == "":
		return sum, nil
	case rest[0] < '0' || rest[0] > '9': // a sign, or a unit without its number
		return 0, errDuration
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 {
		return 0, errDuration
	}
	if d > longest-sum {
		return 0, errTooLong
	}
	return sum + d, nil
}

// minutes finds an m that does not follow hours, and so could stand for months.
var minutes = regexp.MustCompile(`^(\+?(?:[0-9.]+(?:y|mo|w|d))*[0-9.]+)[mM]((?:[0-9.].*)?)$`)

// Retention is [Duration] for the age at which records are deleted. It refuses
// minutes, since whoever writes "6m" there means months, and would lose them all.
func Retention(s string) (time.Duration, error) {
	m := minutes.FindStringSubmatch(s)
	const want = "want a duration such as 12h, 90d or 6mo"
	if m == nil {
		d, err := Duration(s)
		if errors.Is(err, errDuration) { // whose examples include minutes
			err = errors.New(want)
		}
		return d, err
	}
	const refusal = "m is minutes, which would delete nearly everything"
	months := m[1] + "mo" + m[2]
	if _, err := Duration(months); err != nil {
		return 0, errors.New(refusal + "; " + want)
	}
	return 0, fmt.Errorf("%s; for months, write %s", refusal, months)
}

// Format writes d as [Duration] reads it. That is as package time does, but with
// days from 48 hours on, as in "3d4h0m5s" or "90d".
func Format(d time.Duration) string {
	switch {
	case d < 2*day:
		return d.String()
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	}
	return fmt.Sprintf("%dd%v", d/day, d%day)
}
