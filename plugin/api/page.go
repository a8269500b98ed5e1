package api

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// A page is a part of a list.
type page struct {
	Items []json.RawMessage `json:"items"`
	Next  *string           `json:"next"` // the cursor of the next page; nil on the last
	size  int               // of Items, in bytes
}

func (p *page) add(item json.RawMessage) { p.Items, p.size = append(p.Items, item), p.size+len(item) }

func (p *page) full(limit int) bool { return len(p.Items) == limit || p.size >= maxPageBytes }

// A whole is a list that is short enough to need no pages.
type whole[T any] struct {
	Items []T `json:"items"`
}

func object[T any](columns []report.Column[T], row T) json.RawMessage {
	return report.AppendObject(nil, columns, &row)
}

// paging is what a request says about a list whose cursor is a number.
type paging struct {
	cursor int64 // 0 for the first page
	limit  int
	began  time.Time // when the first page was asked for; see pagingInTime
}

func (p *params) paging() paging {
	return paging{cursor: parsed(p, "cursor", 0, cursorNumber), limit: p.limit()}
}

func cursorNumber(s string) (int64, error) {
	n, err := strconv.ParseUint(s, 10, 53)
	if err != nil {
		return 0, badRequest(`want the "next" of an earlier page`)
	}
	return int64(n), nil
}

// pagingInTime is paging for a list whose order moves with the clock. Its cursor is
// INDEX-TIME, so that every page can be cut from the list as it was at the first. It
// turns p's clock back to that time, so call it before reading a window.
func (p *params) pagingInTime() paging {
	now := p.now.UnixMilli()
	cursor := parsed(p, "cursor", 0, func(s string) (index int64, err error) {
		first, second, timed := strings.Cut(s, "-")
		if timed {
			now, err = cursorNumber(second)
		}
		if err != nil {
			return 0, err
		}
		return cursorNumber(first)
	})
	p.now = time.UnixMilli(now)
	return paging{cursor, p.limit(), p.now}
}

// window returns w as it was when the first page was asked for.
func (at paging) window(w storage.Window) storage.Window {
	if w.Since.Before(at.began) && (w.Until.IsZero() || w.Until.After(at.began)) {
		w.Until = at.began
	}
	return w
}

// collect reads a page of up to limit rows. Ask storage for one more, which
// shows whether there is a next page. after gives the cursor that follows a row.
func collect[T any](rows report.Rows[T], columns []report.Column[T], limit int, after func(T) int64) (page, error) {
	p := page{Items: []json.RawMessage{}}
	var cursor int64
	for row, err := range rows {
		if err != nil {
			return page{}, err
		}
		if p.full(limit) {
			p.Next = new(strconv.FormatInt(cursor, 10))
			break
		}
		p.add(object(columns, row))
		cursor = after(row)
	}
	return p, nil
}

// slice cuts a page from a list in memory. Its cursor is an index.
func slice[T any](all []T, columns []report.Column[T], at paging) page {
	rows := func(yield func(T, error) bool) {
		for _, row := range all[min(at.cursor, int64(len(all))):] {
			if !yield(row, nil) {
				return
			}
		}
	}
	index := at.cursor
	p, _ := collect(rows, columns, at.limit, func(T) int64 { index++; return index }) // rows gives no error
	if p.Next != nil && !at.began.IsZero() {
		*p.Next += "-" + strconv.FormatInt(at.began.UnixMilli(), 10)
	}
	return p
}

// reach is how long a list must be for [slice] to cut this page from it.
func (at paging) reach() int { return int(at.cursor) + at.limit + 1 }
