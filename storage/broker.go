package storage

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"
)

// A BrokerStatus says whether a broker is running on the audit.
type BrokerStatus struct {
	Running bool
	Crashed bool // it is not running, and did not stop in good order

	// These are of the latest run, and zero if there has been none.
	Node        string
	StartedAt   time.Time
	AliveAt     time.Time // when it last wrote
	LostRecords int64
}

// Broker returns the status of the audit's broker.
func (s *Store) Broker(ctx context.Context) (b BrokerStatus, err error) {
	defer s.explain(&err, "the broker's status")
	dead, err := s.lastDeadRun(ctx)
	if err != nil {
		return b, err
	}
	for r, err := range selectRows(ctx, s, scanRun, selectRuns+" ORDER BY id DESC LIMIT 1") {
		running := r.id > dead && !r.stopped
		return BrokerStatus{running, !running && !r.stopped, r.node, r.started, r.alive, r.lost}, err
	}
	return b, nil
}

type brokerRun struct {
	id, lost       int64
	node           string
	started, alive time.Time
	stopped        bool
}

const selectRuns = `SELECT id, lost_records, node, started_at, coalesce(stopped_at, alive_at), stopped_at IS NOT NULL FROM broker_runs`

func scanRun(rows *sql.Rows) (r brokerRun, err error) {
	err = rows.Scan(&r.id, &r.lost, &r.node, timeColumn{&r.started}, timeColumn{&r.alive}, &r.stopped)
	return r, err
}

// An interval runs from one Unix millisecond up to, but excluding, another.
type interval struct{ from, to int64 }

// forever is the end of an interval that has none yet.
const forever = lastMilli

func (i interval) clip(to interval) interval { return interval{max(i.from, to.from), min(i.to, to.to)} }
func (i interval) empty() bool               { return i.to <= i.from }
func (i interval) length() time.Duration {
	return time.Duration(max(i.to-i.from, 0)) * time.Millisecond
}

func instant(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// A Window is a stretch of time, from Since up to, but excluding, Until. A zero
// or future Until is now. Each query has its own default for a zero Since.
type Window struct{ Since, Until time.Time }

const day = 24 * time.Hour

// resolve applies the defaults, of which length is that of the window.
func (w Window) resolve(length time.Duration) (interval, error) {
	if !w.Until.IsZero() && w.Since.After(w.Until) {
		return interval{}, fmt.Errorf("%w: the window ends before it begins", ErrBadQuery)
	}
	if now := time.Now(); w.Until.IsZero() || w.Until.After(now) {
		w.Until = now
	}
	if w.Since.IsZero() {
		w.Since = w.Until.Add(-length)
	}
	return interval{min(w.Since.UnixMilli(), w.Until.UnixMilli()), w.Until.UnixMilli()}, nil
}

func (i interval) window() Window { return Window{instant(i.from), instant(i.to)} }

// A downtime is an interval in which no broker listened.
type downtime struct {
	interval
	kind IncidentKind
	run  int64 // that it ended; 0 for a stall
}

// downtimes returns the gaps after runs, and the stalls that reach since, in
// order of their beginnings.
func (s *Store) downtimes(ctx context.Context, since int64) (all []downtime, err error) {
	dead, err := s.lastDeadRun(ctx)
	if err != nil {
		return nil, err
	}
	runs, err := gather(selectRows(ctx, s, scanRun, selectRuns+" ORDER BY id"))
	if err != nil {
		return nil, err
	}
	for i, r := range runs {
		d := downtime{interval{r.alive.UnixMilli(), forever}, IncidentStop, r.id}
		if i+1 < len(runs) {
			d.to, d.kind = max(runs[i+1].started.UnixMilli(), d.from), IncidentRestart
		} else if r.id > dead && !r.stopped {
			break
		}
		if !r.stopped {
			d.kind = IncidentCrash
		}
		all = append(all, d)
	}
	for stall, err := range s.Stalls(ctx, instant(since)) {
		if err != nil {
			return nil, err
		}
		end := stall.EndedAt.UnixMilli()
		all = append(all, downtime{interval: interval{end - stall.Duration.Milliseconds(), end}, kind: IncidentStall})
	}
	slices.SortStableFunc(all, func(a, b downtime) int { return cmp.Compare(a.from, b.from) })
	return all, nil
}
