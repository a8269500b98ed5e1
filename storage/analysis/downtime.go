package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A downtime is an interval in which a broker did not listen.
type downtime struct {
	interval
	kind IncidentKind
	run  int64  // that it struck
	node string // "" if that was the only broker
}

func downtimeOf(r brokerrun.Record, kind IncidentKind, i interval) downtime {
	if r.Alone {
		return downtime{i, kind, r.ID, ""}
	}
	return downtime{i, kind, r.ID, r.Node}
}

// ends returns the downtime after each of runs that is over. It lasts until the
// next run starts or, among several brokers, the next with the same name.
func ends(runs []brokerrun.Record) (all []downtime) {
	restarted := map[string]int64{}
	for i, r := range slices.Backward(runs) {
		d := downtimeOf(r, IncidentStop, interval{r.To(), cmp.Or(restarted[r.Node], forever)})
		if r.Alone && i+1 < len(runs) {
			d.to = runs[i+1].From()
		}
		restarted[r.Node], d.to = r.From(), max(d.to, d.from)
		switch {
		case r.Running:
			continue
		case !r.Stopped:
			d.kind = IncidentCrash
		case d.to != forever:
			d.kind = IncidentRestart
		}
		all = append(all, d)
	}
	return all
}

// stalls returns those of runs that reach since.
func (a Audit) stalls(ctx context.Context, runs []brokerrun.Record, since int64) ([]downtime, error) {
	return stmt.Collect(stmt.Select(ctx, a.source(), func(rows *sql.Rows) (downtime, error) {
		var id, end, length int64
		err := rows.Scan(&id, column.UnixMilli(&end), &length)
		run := brokerrun.Record{ID: id, Alone: true}
		if i, ok := slices.BinarySearchFunc(runs, id, func(r brokerrun.Record, id int64) int { return cmp.Compare(r.ID, id) }); ok {
			run = runs[i]
		}
		return downtimeOf(run, IncidentStall, interval{end - length, end}), err
	}, `SELECT run_id, ended_at, duration_ms FROM stalls WHERE ended_at >= $1`, column.FormatMilli(since)))
}
