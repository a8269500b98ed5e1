package stmt

import (
	"bytes"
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

// An unpacker turns rows into arguments for a statement. Most values are those of the row
// before, so it keeps the last of each column, and need not format or allocate it again.
type unpacker []field

type field struct {
	packed Row
	value  any
}

// unpack appends the values of r to args.
func (u *unpacker) unpack(args []any, r Row) []any {
	for i := 0; len(r) > 0; i++ {
		if i == len(*u) {
			*u = append(*u, r.first())
		} else if !bytes.HasPrefix(r, (*u)[i].packed) {
			(*u)[i] = r.first()
		}
		args, r = append(args, (*u)[i].value), r[len((*u)[i].packed):]
	}
	return args
}

func (r Row) first() field {
	n, width := binary.Varint(r[1:])
	head, rest := r[:1+width], r[1+width:]
	switch r[0] {
	case tagBool:
		return field{head, n != 0}
	case tagInt:
		return field{head, n}
	case tagTime:
		return field{head, column.FormatMilli(n)}
	case tagText:
		return field{r[:len(head)+int(n)], string(rest[:n])}
	case tagBytes:
		return field{r[:len(head)+int(n)], []byte(rest[:n])}
	}
	return field{head, nil}
}
