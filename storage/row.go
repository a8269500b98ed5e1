package storage

import (
	"encoding/binary"
	"slices"
	"time"
)

// A row is the values of one table row, packed for the wait in the queue: each
// is a tag and a varint, and text is followed by its bytes. That is smaller than
// a Session without its strings, and holds no pointers for the collector to
// follow.
type row []byte

// newRow returns room on the caller's stack in which to build a row.
func newRow() row { return make(row, 0, 256) }

// done returns the row on the heap, with no room to spare.
func (r row) done() row { return slices.Clone(r) }

const (
	tagNull byte = iota
	tagBool
	tagInt
	tagTime
	tagText
	tagBytes
)

func (r row) tagged(tag byte, n int64) row { return binary.AppendVarint(append(r, tag), n) }

func (r row) null() row                  { return r.tagged(tagNull, 0) }
func (r row) int(n int64) row            { return r.tagged(tagInt, n) }
func (r row) millis(d time.Duration) row { return r.int(d.Milliseconds()) }
func (r row) time(t time.Time) row       { return r.tagged(tagTime, t.UnixMilli()) }
func (r row) text(s string) row          { return append(r.tagged(tagText, int64(len(s))), s...) }
func (r row) bytes(b []byte) row         { return append(r.tagged(tagBytes, int64(len(b))), b...) }

// optional appends s, or NULL if it is empty.
func (r row) optional(s string) row {
	if s == "" {
		return r.null()
	}
	return r.text(s)
}

func (r row) bool(b bool) row {
	if b {
		return r.tagged(tagBool, 1)
	}
	return r.tagged(tagBool, 0)
}

// unpack appends the row's values to args, as arguments for a statement.
func (r row) unpack(args []any) []any {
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
			args = append(args, formatMilli(n))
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
