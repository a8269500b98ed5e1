package api

import (
	"encoding/json"
	"strconv"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// A page is a part of a list.
type page struct {
	Items []json.RawMessage `json:"items"`
	Next  *string           `json:"next"` // the cursor of the next page; nil on the last
}

func object[T any](columns []report.Column[T], row T) json.RawMessage {
	return report.AppendObject(nil, columns, &row)
}

// collect reads a page of up to limit rows. Ask storage for one more, which
// shows whether there is a next page. cursor says how to go on after a row.
func collect[T any](rows report.Rows[T], columns []report.Column[T], limit int, cursor func(T) string) (page, error) {
	p := page{Items: []json.RawMessage{}}
	var last T
	size := 0
	for row, err := range rows {
		if err != nil {
			return page{}, err
		}
		if len(p.Items) == limit || size >= maxPageBytes {
			p.Next = new(cursor(last))
			break
		}
		item := object(columns, row)
		p.Items, last, size = append(p.Items, item), row, size+len(item)
	}
	return p, nil
}

// byID reads the paging of a list whose cursor is an ID.
func (p *params) byID() (page storage.Page, limit int) {
	before := parsed(p, "cursor", 0, func(s string) (int64, error) {
		id, err := strconv.ParseInt(s, 10, 64)
		if err != nil || id < 1 {
			return 0, errCursor
		}
		return id, nil
	})
	limit = p.limit()
	return storage.Page{Before: before, Limit: limit + 1}, limit
}

func idCursor(id int64) string { return strconv.FormatInt(id, 10) }

var errCursor = badRequest(`want the "next" of an earlier page`)
