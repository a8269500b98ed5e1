// Package calendar finds the months of a time zone.
package calendar

import (
	"errors"
	"time"
)

// Zone returns the time zone with a name in the IANA database.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" { // a report must not depend on where it is made
		return nil, errors.New("want the name of a time zone, such as Europe/Berlin, America/New_York or UTC")
	}
	return zone, nil
}

// Month returns when a calendar month begins in a zone, and when the next does. It
// is written as 2027-01, or is "last" or "this". One that has not begun is an error.
func Month(s string, zone *time.Location, now time.Time) (since, until time.Time, err error) {
	year, month, _ := now.In(zone).Date()
	switch s {
	case "this":
	case "last":
		month--
	default:
		t, err := time.Parse("2006-01", s)
		if err != nil || t.Year() < 1970 {
			return since, until, errors.New("want a year and month such as 2027-01, or last, or this")
		}
		year, month, _ = t.Date()
	}
	since, until = firstOf(year, month, zone), firstOf(year, month+1, zone)
	if since.After(now) {
		return time.Time{}, time.Time{}, errors.New("that month has not begun")
	}
	return since, until, nil
}

// firstOf returns the first instant of a month. Where daylight saving skips or repeats
// that midnight, [time.Date] does not say which instant it picks.
func firstOf(year int, month time.Month, zone *time.Location) time.Time {
	midnight := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	// Go through the zone's offsets, from a time that is in the month before everywhere.
	for t := midnight.Add(-24 * time.Hour).In(zone); ; {
		_, offset := t.Zone()
		_, end := t.ZoneBounds()
		first := midnight.Add(-time.Duration(offset) * time.Second)
		switch {
		case first.Before(t):
			return t.UTC()
		case end.IsZero() || first.Before(end):
			return first
		}
		t = end
	}
}
