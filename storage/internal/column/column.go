// Package column converts between Go values and the columns of either engine.
package column

import (
	"database/sql"
	"fmt"
	"time"
)

// timeLayout is the form of every *_at column in SQLite, always in UTC. It sorts
// as text, and compares correctly with datetime(). PostgreSQL reads it as a timestamp.
const timeLayout = "2006-01-02 15:04:05.000"

// The instants, in Unix milliseconds, between which timeLayout keeps its width.
const (
	FirstMilli = -62135596800000 // the zero time.Time
	LastMilli  = 253402300799999 // the end of the year 9999
)

// FormatTime formats t for a *_at column.
func FormatTime(t time.Time) string {
	return FormatMilli(t.UnixMilli())
}

// FormatEnd formats the end of a range, of which the zero time is none.
func FormatEnd(t time.Time) string {
	if t.IsZero() {
		return FormatMilli(LastMilli)
	}
	return FormatTime(t)
}

// FormatMilli is FormatTime for a Unix millisecond. It edits RFC 3339 into timeLayout, because package time has a fast
// path for the one and not for the other.
func FormatMilli(ms int64) string {
	t := time.UnixMilli(min(max(ms, FirstMilli), LastMilli)).UTC()
	b := t.AppendFormat(make([]byte, 0, len(timeLayout)), time.RFC3339)
	b[len(time.DateOnly)] = ' '
	n := t.Nanosecond() / 1e6
	return string(append(b[:len(time.DateTime)], '.', '0'+byte(n/100), '0'+byte(n/10%10), '0'+byte(n%10)))
}

// ParseMilli reads timeLayout by hand, several times faster than time.Parse, to
// which it leaves the rest: a row made by hand may have no fraction.
func ParseMilli(text string) (int64, error) {
	if ms, ok := parseExact(text); ok {
		return ms, nil
	}
	t, err := time.Parse(time.DateTime, text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a time of the form %s", text, timeLayout)
	}
	return t.UnixMilli(), nil
}

func parseExact(s string) (ms int64, ok bool) {
	if len(s) != len(timeLayout) || s[4] != '-' || s[7] != '-' || s[10] != ' ' || s[13] != ':' || s[16] != ':' || s[19] != '.' {
		return 0, false
	}
	ok = true
	field := func(from, to, least, most int) (n int) {
		for i := from; i < to; i++ {
			digit := s[i] - '0'
			n, ok = n*10+int(digit), ok && digit <= 9
		}
		ok = ok && least <= n && n <= most
		return n
	}
	day := field(8, 10, 1, 31)
	t := time.Date(field(0, 4, 0, 9999), time.Month(field(5, 7, 1, 12)), day,
		field(11, 13, 0, 23), field(14, 16, 0, 59), field(17, 19, 0, 59), field(20, 23, 0, 999)*1e6, time.UTC)
	return t.UnixMilli(), ok && (day <= 28 || t.Day() == day)
}

// Text scans text. NULL is "".
func Text(into *string) sql.Scanner { return textColumn{into} }

type textColumn struct{ into *string }

func (c textColumn) Scan(src any) error {
	switch src := src.(type) {
	case nil:
	case string:
		*c.into = src
	default:
		return fmt.Errorf("%v is not text", src)
	}
	return nil
}

// UnixMilli scans a *_at column as Unix milliseconds. NULL is 0.
func UnixMilli(into *int64) sql.Scanner { return instantColumn{into} }

type instantColumn struct{ into *int64 }

func (c instantColumn) Scan(src any) error {
	if t, ok := src.(time.Time); ok {
		*c.into = t.UnixMilli()
		return nil
	}
	var text string
	err := textColumn{&text}.Scan(src)
	if err == nil && src != nil {
		*c.into, err = ParseMilli(text)
	}
	return err
}

// Time scans a *_at column. NULL is the zero time.
func Time(into *time.Time) sql.Scanner { return timeColumn{into} }

type timeColumn struct{ into *time.Time }

func (c timeColumn) Scan(src any) error {
	var ms int64
	err := instantColumn{&ms}.Scan(src)
	if err == nil && src != nil {
		*c.into = Instant(ms)
	}
	return err
}

// durationColumn scans a count of units. NULL is 0.
type durationColumn struct {
	into *time.Duration
	unit time.Duration
}

// Millis scans a *_ms column. NULL is 0.
func Millis(into *time.Duration) sql.Scanner {
	return durationColumn{into, time.Millisecond}
}

func (c durationColumn) Scan(src any) error {
	if n, ok := src.(int64); ok { // which NullInt64 would take through text
		*c.into = time.Duration(n) * c.unit
		return nil
	}
	var n sql.NullInt64
	err := n.Scan(src)
	*c.into = time.Duration(n.Int64) * c.unit
	return err
}

// Instant returns the time of a Unix millisecond, in UTC.
func Instant(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// Seconds scans a *_s column. NULL is 0.
func Seconds(into *time.Duration) sql.Scanner { return durationColumn{into, time.Second} }
