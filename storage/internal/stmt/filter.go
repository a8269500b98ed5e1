package stmt

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// FewRows is how many IDs can be collected and sorted in a few milliseconds.
// Tests lower it.
var FewRows int64 = 20_000

// A Filter builds a query whose rows come by falling ID, without sorting the
// result.
//
// SQLite's planner cannot be left to it: it does not know whether a time range
// holds ten rows or ten million, and either wrong guess reads the whole table
// for one page. So the first condition that suits an index leads the search,
// and the others only check the rows it finds. If none does, the search walks
// back from the newest row. Add the most selective conditions first.
//
// PostgreSQL's planner keeps histograms, and is given the conditions as they are.
type Filter struct {
	*Dialect
	db     *sql.DB
	table  string
	before int64
	limit  int

	conds []string
	Args  Args
	led   bool  // a condition leads
	err   error // deferred until query
}

// Check adds a condition in a form for which no index is used.
func (f *Filter) Check(cond string, args ...any) {
	cond = "(" + cond + ")"
	if f.Steered {
		cond += " IS TRUE"
	}
	f.Add(cond, args...)
}

// Contains adds a search for a part of either of two columns, in any case.
func (f *Filter) Contains(column, other, part string) {
	pattern, matches := f.Match.Part(part), " "+f.Match.Operator+" %s"
	f.Add("("+column+matches+" OR "+other+matches+")", pattern, pattern)
}

// Equal adds a condition on one value of an index, whose rows are in ID order.
func (f *Filter) Equal(cond string, args ...any) {
	if f.led {
		f.Check(cond, args...)
		return
	}
	f.led = true
	f.Add(cond, args...)
}

// Within adds a condition on a range of an index. Its rows are not in ID order,
// since the wall clock can step, so it leads only if they are few. Otherwise the
// walk is kept between the two IDs that the query bounds selects, given args.
func (f *Filter) Within(ctx context.Context, bounds, cond string, args ...any) {
	if f.Steered && !f.led {
		if f.leadIfFew(ctx, "SELECT id FROM "+f.table+" WHERE "+cond, FewRows, args...) {
			return
		}
		var first, last int64
		f.scan(ctx, bounds, args, &first, &last)
		f.between(first, last)
	}
	f.Check(cond, args...)
}

// leadIfFew keeps to the IDs that a query selects if there are fewer than few,
// and reports whether there are.
func (f *Filter) leadIfFew(ctx context.Context, ids string, few int64, args ...any) bool {
	var n int64
	f.scan(ctx, fmt.Sprintf("SELECT count(*) FROM (%s LIMIT %d) AS ids", ids, few), args, &n)
	if n < few {
		f.Equal("id IN ("+ids+")", args...)
	}
	return n < few
}

// RowBounds selects the first and last ID that meet cond, by reading them all
// from its index.
func RowBounds(table, cond string) string {
	return "SELECT coalesce(min(id + 0), 0), coalesce(max(id + 0), 0) FROM " + table + " WHERE " + cond
}

// between keeps to a range of IDs. It takes over the page's start, since a
// search can use only one upper bound.
func (f *Filter) between(first, last int64) {
	if f.before == 0 || last < f.before {
		f.before = last + 1
	}
	f.Add("id >= %s", first)
}

func (f *Filter) scan(ctx context.Context, query string, args []any, into ...any) {
	if f.err == nil {
		f.err = f.db.QueryRowContext(ctx, new(Args).Bind(query, args...), args...).Scan(into...)
	}
}

// Query runs selectFrom for the page of matching rows.
func (f *Filter) Query(ctx context.Context, selectFrom string) (*sql.Rows, error) {
	query, err := f.Finish(selectFrom)
	if err != nil {
		return nil, err
	}
	return f.db.QueryContext(ctx, query, f.Args...)
}

// Finish returns the SQL that [Filter.Query] would run, which takes f.Args.
func (f *Filter) Finish(selectFrom string) (string, error) {
	if f.before != 0 {
		f.Add("id < %s", f.before)
	}
	return selectFrom + f.Where() + " ORDER BY id DESC" + Limit(f.limit), f.err
}

// Where is SQL for the conditions so far, which take f.Args.
func (f *Filter) Where() string {
	if len(f.conds) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(f.conds, " AND ")
}

// Add adds a condition, which has a %s for each of args.
func (f *Filter) Add(cond string, args ...any) { f.conds = append(f.conds, f.Args.Bind(cond, args...)) }

// Filter starts a query of table for at most limit rows with IDs below before.
// Zero lifts either bound.
func (s Source) Filter(table string, before int64, limit int) *Filter {
	return &Filter{Dialect: s.Dialect, db: s.DB, table: table, before: before, limit: limit}
}

// Limit is SQL for at most n rows, or for all if n is 0.
func Limit(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf(" LIMIT %d", n)
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// EscapeLike makes text match only itself in LIKE ... ESCAPE '\'.
func EscapeLike(text string) string { return likeEscaper.Replace(text) }
