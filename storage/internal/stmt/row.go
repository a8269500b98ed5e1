package stmt

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// A Row is the values of one table row, packed for the wait in the queue: each
// is a tag and a varint, and text is followed by its bytes. That is smaller than
// a Session without its strings, and holds no pointers for the collector to
// follow.
type Row []byte

// NewRow returns room on the caller's stack in which to build a row.
func NewRow() Row { return make(Row, 0, 256) }

// Done returns the row on the heap, with no room to spare.
func (r Row) Done() Row { return slices.Clone(r) }

const (
	tagNull byte = iota
	tagBool
	tagInt
	tagTime
	tagText
	tagBytes
)

func (r Row) tagged(tag byte, n int64) Row { return binary.AppendVarint(append(r, tag), n) }

func (r Row) Null() Row                  { return r.tagged(tagNull, 0) }
func (r Row) Int(n int64) Row            { return r.tagged(tagInt, n) }
func (r Row) Millis(d time.Duration) Row { return r.Int(d.Milliseconds()) }
func (r Row) Time(t time.Time) Row       { return r.tagged(tagTime, t.UnixMilli()) }
func (r Row) Text(s string) Row          { return append(r.tagged(tagText, int64(len(s))), s...) }
func (r Row) Bytes(b []byte) Row         { return append(r.tagged(tagBytes, int64(len(b))), b...) }

// Optional appends s, or NULL if it is empty.
func (r Row) Optional(s string) Row {
	if s == "" {
		return r.Null()
	}
	return r.Text(s)
}

func (r Row) Bool(b bool) Row {
	if b {
		return r.tagged(tagBool, 1)
	}
	return r.tagged(tagBool, 0)
}

// unpack appends the row's values to args, as arguments for a statement.
func (r Row) unpack(args []any) []any {
	for len(r) > 0 {
		tag := r[0]
		n, width := binary.Varint(r[1:])
		r = r[1+width:]
		switch tag {
		case tagNull:
			args = append(args, nil)
		case tagBool:
			args = append(args, n != 0)
		case tagInt:
			args = append(args, n)
		case tagTime:
			args = append(args, column.FormatMilli(n))
		case tagText:
			args = append(args, string(r[:n]))
			r = r[n:]
		case tagBytes:
			args = append(args, []byte(r[:n]))
			r = r[n:]
		}
	}
	return args
}
