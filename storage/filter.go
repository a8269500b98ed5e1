package storage

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// fewRows is how many IDs can be collected and sorted in a few milliseconds.
// Tests lower it.
var fewRows int64 = 20_000

// A filter builds a query whose rows come by falling ID, without sorting the
// result.
//
// SQLite's planner cannot be left to it: it does not know whether a time range
// holds ten rows or ten million, and either wrong guess reads the whole table
// for one page. So the first condition that suits an index leads the search,
// and the others only check the rows it finds. If none does, the search walks
// back from the newest row. Add the most selective conditions first.
//
// PostgreSQL's planner keeps histograms, and is given the conditions as they are.
type filter struct {
	*dialect
	db    *sql.DB
	table string
	page  Page

	conds []string
	args  []any
	led   bool  // a condition leads
	err   error // deferred until query
}

func (s *Store) filter(table string, page Page) *filter {
	return &filter{dialect: s.sql, db: s.db.Reader(), table: table, page: page}
}

func (f *filter) add(cond string, args ...any) {
	f.conds = append(f.conds, cond)
	f.args = append(f.args, args...)
}

// check adds a condition in a form for which no index is used.
func (f *filter) check(cond string, args ...any) {
	if cond = "(" + cond + ")"; f.steered {
		cond += " IS TRUE"
	}
	f.add(cond, args...)
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// contains adds a search for a part of a column, in either case of ASCII letters.
func (f *filter) contains(column, part string) {
	f.add(column+" "+f.like+` ? ESCAPE '\'`, "%"+likeEscaper.Replace(part)+"%")
}

// equal adds a condition on one value of an index, whose rows are in ID order.
func (f *filter) equal(cond string, args ...any) {
	if f.led {
		f.check(cond, args...)
		return
	}
	f.led = true
	f.add(cond, args...)
}

// within adds a condition on a range of an index. Its rows are not in ID order,
// since the wall clock can step, so it leads only if they are few. Otherwise the
// walk is kept between the two IDs that the query bounds selects, given args.
func (f *filter) within(ctx context.Context, bounds, cond string, args ...any) {
	if f.steered && !f.led {
		if f.leadIfFew(ctx, "SELECT id FROM "+f.table+" WHERE "+cond, fewRows, args...) {
			return
		}
		var first, last int64
		f.scan(ctx, bounds, args, &first, &last)
		f.between(first, last)
	}
	f.check(cond, args...)
}

// leadIfFew keeps to the IDs that a query selects if there are fewer than few,
// and reports whether there are.
func (f *filter) leadIfFew(ctx context.Context, ids string, few int64, args ...any) bool {
	var n int64
	if f.scan(ctx, fmt.Sprintf("SELECT count(*) FROM (%s LIMIT %d) AS ids", ids, few), args, &n); n < few {
		f.equal("id IN ("+ids+")", args...)
	}
	return n < few
}

// rowBounds selects the first and last ID that meet cond, by reading them all
// from its index.
func rowBounds(table, cond string) string {
	return "SELECT coalesce(min(id + 0), 0), coalesce(max(id + 0), 0) FROM " + table + " WHERE " + cond
}

// between keeps to a range of IDs. It takes over the page's start, since a
// search can use only one upper bound.
func (f *filter) between(first, last int64) {
	if f.page.Before == 0 || last < f.page.Before {
		f.page.Before = last + 1
	}
	f.add("id >= ?", first)
}

func (f *filter) scan(ctx context.Context, query string, args []any, into ...any) {
	if f.err == nil {
		f.err = f.db.QueryRowContext(ctx, query, args...).Scan(into...)
	}
}

// query runs selectFrom, which takes args, for the page of matching rows.
func (f *filter) query(ctx context.Context, selectFrom string, args ...any) (*sql.Rows, error) {
	if f.err != nil {
		return nil, f.err
	}
	if f.page.Before != 0 {
		f.add("id < ?", f.page.Before)
	}
	return f.db.QueryContext(ctx, selectFrom+f.where()+" ORDER BY id DESC"+f.page.limit(), append(args, f.args...)...)
}

func (f *filter) where() string {
	if len(f.conds) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(f.conds, " AND ")
}
