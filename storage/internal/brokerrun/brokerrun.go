// Package brokerrun reads the table broker_runs, which has a row for each start of a broker.
package brokerrun

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Forever is the end, in Unix milliseconds, of what has not ended yet.
const Forever = column.LastMilli

// DeadAfter is how long a run's row must stay unchanged before its peers take it for dead.
const DeadAfter = 5 * time.Second

// A Record is one row.
type Record struct {
	ID, Lost       int64
	Batches        int64 // how many it has written
	LastChange     int64 // the last of them that had something for its peers
	Node           string
	Started, Alive time.Time
	Stopped        bool
	ClosedOut      bool // another run has ended its sessions and adopted its devices

	// Scan leaves these to the caller.
	Running  bool
	Alone    bool // no other ran at the same time
	Restored bool // it was running when the backup was taken that this audit comes from
}

// Columns are what [Record.Fields] scans, and Select reads them.
const (
	Columns = `id, lost_records, batches, news, node, started_at, coalesce(stopped_at, alive_at),
		stopped_at IS NOT NULL, settled_at IS NOT NULL`
	Select = `SELECT ` + Columns + ` FROM broker_runs`
)

// Fields returns where to scan Columns.
func (r *Record) Fields() []any {
	return []any{&r.ID, &r.Lost, &r.Batches, &r.LastChange, &r.Node, column.Time(&r.Started), column.Time(&r.Alive), &r.Stopped, &r.ClosedOut}
}

// Scan scans a row of Select.
func Scan(rows *sql.Rows) (r Record, err error) {
	err = rows.Scan(r.Fields()...)
	return r, err
}

// All returns every run, by id.
func All(ctx context.Context, db stmt.Querier) ([]Record, error) {
	return stmt.Collect(stmt.Select(ctx, db, Scan, Select+" ORDER BY id"))
}

func (r Record) String() string {
	return fmt.Sprintf("node %q, since %s UTC", r.Node, column.FormatTime(r.Started))
}

// From returns the Unix millisecond at which the run began.
func (r Record) From() int64 { return r.Started.UnixMilli() }

// To returns the one at which it ended, or Forever.
func (r Record) To() int64 {
	if r.Running {
		return Forever
	}
	return r.Alive.UnixMilli()
}

// Restarts returns, for each of runs, when the next one started or, among several
// brokers, the next with the same name. That is Forever if none has.
func Restarts(runs []Record) []int64 {
	restarts, next := make([]int64, len(runs)), map[string]int64{}
	for i, r := range slices.Backward(runs) {
		restarts[i] = cmp.Or(next[r.Node], Forever)
		if r.Alone && i+1 < len(runs) {
			restarts[i] = runs[i+1].From()
		}
		next[r.Node] = r.From()
	}
	return restarts
}

// A Gap is a stretch of Unix milliseconds in which no broker ran.
type Gap struct{ From, To int64 }

// Gaps returns those after the first of runs started, in order.
func Gaps(runs []Record) (gaps []Gap) {
	var covered int64 = column.FirstMilli
	for i, r := range runs {
		next := int64(Forever)
		if i+1 < len(runs) {
			next = runs[i+1].From()
		}
		covered = max(covered, r.To())
		if covered <= next && covered != Forever {
			gaps = append(gaps, Gap{covered, next})
		}
	}
	return gaps
}
