// Package report prints records as a table for people, or as JSON or CSV for
// programs, all from one list of columns.
//
// Client ids and user names are chosen by whoever connects, so no text is
// trusted: each format disarms what its usual reader would act on.
package report

import (
	"encoding/json"
	"iter"
	"time"
)

// A Column is one field of a record of type T.
type Column[T any] struct {
	Name    string // the key in JSON and the header in CSV
	Heading string // in a table; if empty, tables leave the column out
	Spare   bool   // a table may leave the column out to fit
	// After is the Name of an earlier column. A table shows this one after that, and
	// only if some row has a value in it.
	After string
	Value func(*T) Value
}

// Rows is a stream of records that ends at its first error.
type Rows[T any] = iter.Seq2[T, error]

// A Value is one cell. Its zero value is null.
type Value struct {
	kind kind
	text string
	n    int64
}

type kind uint8

const (
	null kind = iota
	text
	integer
	boolean // n is 0 or 1
	instant // n is Unix milliseconds
	millis
	seconds
	share // n is billionths
	list  // text is a JSON array or object
)

// Text returns s as a Value.
func Text[S ~string](s S) Value { return Value{kind: text, text: string(s)} }

// Int returns n as a Value.
func Int(n int64) Value { return Value{kind: integer, n: n} }

// Bool returns b as a Value.
func Bool(b bool) Value {
	if b {
		return Value{kind: boolean, n: 1}
	}
	return Value{kind: boolean}
}

// Time returns t as a Value that prints in UTC, or null if t is zero.
func Time(t time.Time) Value { return Value{kind: instant, n: t.UnixMilli()}.If(!t.IsZero()) }

// Millis returns d as a Value that is exported in milliseconds.
func Millis(d time.Duration) Value { return Value{kind: millis, n: d.Milliseconds()} }

// TotalMillis is [Millis] for a sum that may be too long for a Duration.
func TotalMillis(ms int64) Value { return Value{kind: millis, n: ms} }

// Seconds returns d as a Value that is exported in seconds.
func Seconds(d time.Duration) Value { return Value{kind: seconds, n: int64(d / time.Second)} }

// Share returns f, from 0 to 1, as a Value that tables show as a percentage. It
// rounds down, so that only the whole shows as the whole.
func Share(f float64) Value { return Value{kind: share, n: int64(f * 1e9)} }

// List returns texts as a Value that is a JSON array in every format.
func List(texts []string) Value {
	array, _ := json.Marshal(append([]string{}, texts...)) // cannot fail on strings
	return Value{kind: list, text: string(array)}
}

// Object returns a JSON object as a Value that is the same in every format. It is null
// if the text is empty, or not valid.
func Object[S ~string](text S) Value {
	return Value{kind: list, text: string(text)}.If(text != "" && json.Valid([]byte(text)))
}

// If returns v if ok is true, and null otherwise.
func (v Value) If(ok bool) Value {
	if !ok {
		return Value{}
	}
	return v
}

func (v Value) time() time.Time { return time.UnixMilli(v.n).UTC() }
