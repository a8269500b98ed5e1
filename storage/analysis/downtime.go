package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A downtime is an interval in which a broker did not listen.
type downtime struct {
	interval
	id        string // of its incident
	kind      IncidentKind
	run       int64  // that it struck
	node      string // "" if that was the only broker
	closedOut bool   // another run has ended the sessions of that one
}

func downtimeOf(r brokerrun.Record, id string, kind IncidentKind, i interval) downtime {
	if r.Alone {
		r.Node = ""
	}
	return downtime{i, id, kind, r.ID, r.Node, r.ClosedOut}
}

// retired reports whether one of several brokers has gone, and not come back.
func (d downtime) retired() bool { return d.node != "" && d.to == forever && d.kind != IncidentStall }

// spans reports whether the cause of a silence may lie in d.
func (d downtime) spans(x silences.Record) bool {
	awake := x.Kind == silences.Quiet || x.Kind == silences.Lost
	return awake && (d.node == "" || x.Run == d.run) && x.Earliest() < d.to && x.Noticed >= d.from
}

// ends returns the downtime after each of runs that is over.
func ends(runs []brokerrun.Record) (all []downtime) {
	for i, restart := range brokerrun.Restarts(runs) {
		r, kind := runs[i], IncidentStop
		switch {
		case r.Running:
			continue
		case r.Restored:
			kind = IncidentRestore
		case !r.Stopped:
			kind = IncidentCrash
		}
		all = append(all, downtimeOf(r, fmt.Sprint("run-", r.ID), kind, interval{r.To(), max(restart, r.To())}))
	}
	return all
}

// stalls returns those of runs that reach since.
func (a Audit) stalls(ctx context.Context, runs []brokerrun.Record, since int64) ([]downtime, error) {
	return stmt.Collect(stmt.Select(ctx, a.source(), func(rows *sql.Rows) (downtime, error) {
		var stall, id, end, length int64
		err := rows.Scan(&stall, &id, column.UnixMilli(&end), &length)
		run := brokerrun.Record{ID: id, Alone: true}
		if i, ok := slices.BinarySearchFunc(runs, id, func(r brokerrun.Record, id int64) int { return cmp.Compare(r.ID, id) }); ok {
			run = runs[i]
		}
		return downtimeOf(run, fmt.Sprint("stall-", stall), IncidentStall, interval{end - length, end}), err
	}, `SELECT id, run_id, ended_at, duration_ms FROM stalls WHERE ended_at >= $1`, column.FormatMilli(since)))
}
