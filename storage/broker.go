package storage

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"
)

// A BrokerStatus says whether any broker is running on the audit.
type BrokerStatus struct {
	Running bool
	Crashed bool // none is running, and the last did not stop in good order

	// These are of the latest run that is running, or else of the last to end.
	// They are zero if there has been none.
	Node        string
	StartedAt   time.Time
	AliveAt     time.Time // when it last wrote
	LostRecords int64
}

// Broker returns the status of the audit's brokers.
func (s *Store) Broker(ctx context.Context) (b BrokerStatus, err error) {
	defer s.explain(&err, "the broker's status")
	runs, err := s.runs(ctx)
	if len(runs) == 0 {
		return b, err
	}
	r := runs[len(runs)-1]
	for _, other := range slices.Backward(runs) {
		if other.span().to > r.span().to && s.Shared() {
			r = other
		}
	}
	return BrokerStatus{r.running, !r.running && !r.stopped, r.node, r.started, r.alive, r.lost}, nil
}

// A brokerRun is a row of broker_runs.
type brokerRun struct {
	id, lost, batches, news int64
	node                    string
	started, alive          time.Time
	stopped, settled        bool

	// Store.runs sets these.
	running bool
	alone   bool // no other ran at the same time
}

const (
	runColumns = `id, lost_records, batches, news, node, started_at, coalesce(stopped_at, alive_at),
		stopped_at IS NOT NULL, settled_at IS NOT NULL`
	selectRuns = `SELECT ` + runColumns + ` FROM broker_runs`
)

// fields returns where to scan runColumns.
func (r *brokerRun) fields() []any {
	return []any{&r.id, &r.lost, &r.batches, &r.news, &r.node, timeColumn{&r.started}, timeColumn{&r.alive}, &r.stopped, &r.settled}
}

func scanRun(rows *sql.Rows) (r brokerRun, err error) {
	err = rows.Scan(r.fields()...)
	return r, err
}

func (r brokerRun) describe() string {
	return fmt.Sprintf("node %q, since %s UTC", r.node, formatTime(r.started))
}

func (r brokerRun) span() interval {
	if r.running {
		return interval{r.started.UnixMilli(), forever}
	}
	return interval{r.started.UnixMilli(), r.alive.UnixMilli()}
}

// runs returns all of them, by id.
func (s *Store) runs(ctx context.Context) ([]brokerRun, error) {
	dead, err := s.deadRuns(ctx)
	if err != nil {
		return nil, err
	}
	runs, err := gather(selectRows(ctx, s, scanRun, selectRuns+" ORDER BY id"))
	var covered int64 = firstMilli
	for i := range runs {
		r := &runs[i]
		r.running = !r.stopped && !r.settled && !slices.Contains(dead, r.id)
		span := r.span()
		r.alone = covered <= span.from && (i+1 == len(runs) || span.to <= runs[i+1].span().from)
		covered = max(covered, span.to)
	}
	return runs, err
}

// gapsBetween returns the stretches after the first start in which none of runs
// ran, in order.
func gapsBetween(runs []brokerRun) (gaps []interval) {
	var covered int64 = firstMilli
	for i, r := range runs {
		next := int64(forever)
		if i+1 < len(runs) {
			next = runs[i+1].span().from
		}
		if covered = max(covered, r.span().to); covered <= next && covered != forever {
			gaps = append(gaps, interval{covered, next})
		}
	}
	return gaps
}

// A downtime is an interval in which a broker did not listen.
type downtime struct {
	interval
	kind IncidentKind
	run  int64  // that it struck
	node string // "" if that was the only broker
}

func (r brokerRun) downtime(kind IncidentKind, i interval) downtime {
	if r.alone {
		return downtime{i, kind, r.id, ""}
	}
	return downtime{i, kind, r.id, r.node}
}

// ends returns the downtime after each of runs that is over. It lasts until the
// next run starts or, among several brokers, the next with the same name.
func ends(runs []brokerRun) (all []downtime) {
	restarted := map[string]int64{}
	for i, r := range slices.Backward(runs) {
		d := r.downtime(IncidentStop, interval{r.span().to, cmp.Or(restarted[r.node], forever)})
		if r.alone && i+1 < len(runs) {
			d.to = runs[i+1].span().from
		}
		restarted[r.node], d.to = r.span().from, max(d.to, d.from)
		switch {
		case r.running:
			continue
		case !r.stopped:
			d.kind = IncidentCrash
		case d.to != forever:
			d.kind = IncidentRestart
		}
		all = append(all, d)
	}
	return all
}

// stalls returns those of runs that reach since.
func (s *Store) stalls(ctx context.Context, runs []brokerRun, since int64) ([]downtime, error) {
	return gather(selectRows(ctx, s, func(rows *sql.Rows) (downtime, error) {
		var id, end, length int64
		err := rows.Scan(&id, instantColumn{&end}, &length)
		run := brokerRun{id: id, alone: true}
		if i, ok := slices.BinarySearchFunc(runs, id, func(r brokerRun, id int64) int { return cmp.Compare(r.id, id) }); ok {
			run = runs[i]
		}
		return run.downtime(IncidentStall, interval{end - length, end}), err
	}, `SELECT run_id, ended_at, duration_ms FROM stalls WHERE ended_at >= ?`, formatMilli(since)))
}
