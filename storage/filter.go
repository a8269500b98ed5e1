package storage

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// fewRows is how many IDs can be collected and sorted in a few milliseconds.
// Tests lower it.
var fewRows int64 = 20_000

// A filter builds a query whose rows come by falling ID, without sorting the
// result.
//
// The planner cannot be left to it: it does not know whether a time range
// holds ten rows or ten million, and either wrong guess reads the whole table
// for one page. So the first condition that suits an index leads the search,
// and the others only check the rows it finds. If none does, the search walks
// back from the newest row. Add the most selective conditions first.
type filter struct {
	db    *sql.DB
	table string
	page  Page

	conds  []string
	args   []any
	starts []int64 // IDs above which nothing matches
	led    bool    // a condition leads
	err    error   // deferred until query
}

func (f *filter) add(cond string, args ...any) {
	f.conds = append(f.conds, cond)
	f.args = append(f.args, args...)
}

// check adds a condition in a form for which no index is used.
func (f *filter) check(cond string, args ...any) {
	f.add("("+cond+") IS TRUE", args...)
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
// since the wall clock can step, so it leads only if they are few.
func (f *filter) within(ctx context.Context, cond string, args ...any) {
	if !f.led {
		ids := "SELECT id FROM " + f.table + " WHERE " + cond
		if f.number(ctx, fmt.Sprintf("SELECT count(*) FROM (%s LIMIT %d) AS ids", ids, fewRows), args) < fewRows {
			f.equal("id IN ("+ids+")", args...)
			return
		}
		if f.page.Before == 0 { // later pages know where to start
			f.starts = append(f.starts, f.newest(ctx, cond, args))
		}
	}
	f.check(cond, args...)
}

// newest returns the highest ID that meets cond. Unless that is a recent one,
// reading the range of the index costs less than walking back to it.
func (f *filter) newest(ctx context.Context, cond string, args []any) int64 {
	return f.number(ctx, fmt.Sprintf(`SELECT coalesce(
		(SELECT max(id) FROM %[1]s WHERE id > (SELECT max(id) FROM %[1]s) - %[3]d AND (%[2]s) IS TRUE),
		(SELECT max(id + 0) FROM %[1]s WHERE %[2]s),
		0)`, f.table, cond, fewRows), slices.Repeat(args, 2))
}

func (f *filter) number(ctx context.Context, query string, args []any) (n int64) {
	if f.err == nil {
		f.err = f.db.QueryRowContext(ctx, query, args...).Scan(&n)
	}
	return n
}

// query runs selectFrom, which takes args, for the page of matching rows.
func (f *filter) query(ctx context.Context, selectFrom string, args ...any) (*sql.Rows, error) {
	if f.err != nil {
		return nil, f.err
	}
	if f.page.Before != 0 {
		f.add("id < ?", f.page.Before)
	} else if len(f.starts) > 0 {
		f.add("id <= ?", slices.Min(f.starts))
	}
	return f.db.QueryContext(ctx, selectFrom+f.where()+" ORDER BY id DESC"+f.page.limit(), append(args, f.args...)...)
}

func (f *filter) where() string {
	if len(f.conds) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(f.conds, " AND ")
}
