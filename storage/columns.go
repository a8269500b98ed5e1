package storage

import (
	"database/sql"
	"fmt"
	"time"
)

// timeLayout is the form of every *_at column, always in UTC. It sorts as
// text, and compares correctly with SQLite's datetime().
const timeLayout = "2006-01-02 15:04:05.000"

// The instants, in Unix milliseconds, between which timeLayout keeps its width.
const (
	firstMilli = -62135596800000 // the zero time.Time
	lastMilli  = 253402300799999 // the end of the year 9999
)

func formatTime(t time.Time) string {
	return formatMilli(t.UnixMilli())
}

// formatMilli edits RFC 3339 into timeLayout, because package time has a fast
// path for the one and not for the other.
func formatMilli(ms int64) string {
	t := time.UnixMilli(min(max(ms, firstMilli), lastMilli)).UTC()
	b := t.AppendFormat(make([]byte, 0, len(timeLayout)), time.RFC3339)
	b[len(time.DateOnly)] = ' '
	n := t.Nanosecond() / 1e6
	return string(append(b[:len(time.DateTime)], '.', '0'+byte(n/100), '0'+byte(n/10%10), '0'+byte(n%10)))
}

// timeColumn scans a *_at column. NULL is the zero time.
type timeColumn struct{ into *time.Time }

func (c timeColumn) Scan(src any) error {
	var text sql.NullString
	err := text.Scan(src)
	if err != nil || !text.Valid {
		return err
	}
	// DateTime also takes the fraction, or its absence in a row made by hand.
	if *c.into, err = time.Parse(time.DateTime, text.String); err != nil {
		return fmt.Errorf("%q is not a time of the form %s", text.String, timeLayout)
	}
	return nil
}

// durationColumn scans a count of units. NULL is 0.
type durationColumn struct {
	into *time.Duration
	unit time.Duration
}

func millisColumn(into *time.Duration) durationColumn {
	return durationColumn{into, time.Millisecond}
}

func (c durationColumn) Scan(src any) error {
	var n sql.NullInt64
	err := n.Scan(src)
	*c.into = time.Duration(n.Int64) * c.unit
	return err
}

// protocolColumn scans the name of a Protocol. An unknown name is 0.
type protocolColumn struct{ into *Protocol }

func (c protocolColumn) Scan(src any) error {
	for p := MQTT31; p <= MQTT5; p++ {
		if src == p.String() {
			*c.into = p
		}
	}
	return nil
}
