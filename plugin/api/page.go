package api

import (
	"encoding/json"
	"strconv"

	"github.com/keepwatch/keepwatch/internal/report"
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
}

func (p *params) paging() paging {
	cursor := parsed(p, "cursor", 0, func(s string) (int64, error) {
		n, err := strconv.ParseUint(s, 10, 53)
		if err != nil {
			return 0, badRequest(`want the "next" of an earlier page`)
		}
		return int64(n), nil
	})
	return paging{cursor, p.limit()}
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
	return p
}

// reach is how long a list must be for [slice] to cut this page from it.
func (at paging) reach() int { return int(at.cursor) + at.limit + 1 }
