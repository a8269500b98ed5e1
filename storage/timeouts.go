package storage

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// TimeoutsAfter streams the timeouts that match q and have an ID above id,
// oldest first. To follow the audit, call it again with the last ID that it
// gave. An error ends the sequence.
func (s *Store) TimeoutsAfter(ctx context.Context, id int64, q TimeoutQuery) iter.Seq2[Timeout, error] {
	f := s.filter("timeouts", q.Page)
	f.Add("id > %s", id)
	if q.ClientID != "" {
		f.Add("client_id = %s", q.ClientID)
	}
	if q.Group != "" {
		f.Check(timeoutInGroup, q.Group)
	}
	if q.Kind != "" {
		f.Add("kind = %s", q.Kind)
	}
	if !q.Since.IsZero() {
		f.Check("timed_out_at >= %s", column.FormatTime(q.Since))
	}
	if !q.Until.IsZero() {
		f.Check("timed_out_at < %s", column.FormatTime(q.Until))
	}
	if q.Before != 0 {
		f.Add("id < %s", q.Before)
	}
	return stmt.Explained(s.Source(), "timeouts", stmt.ScanRows(scanTimeout, func() (*sql.Rows, error) {
		query, err := s.selectTimeouts(ctx)
		if err != nil {
			return nil, err
		}
		return s.db.Reader().QueryContext(ctx, query+f.Where()+" ORDER BY id"+stmt.Limit(q.Limit), f.Args...)
	}))
}

// LastTimeoutID returns the ID of the newest timeout, or 0 if there is none.
func (s *Store) LastTimeoutID(ctx context.Context) (id int64, err error) {
	defer s.Source().Explain(&err, "timeouts")
	err = s.db.Reader().QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM timeouts`).Scan(&id)
	return id, err
}

// A Bucket counts the timeouts of one step of time.
type Bucket struct {
	Start time.Time
	Count int
}

const maxBuckets = 2000

// TimeoutBuckets counts timeouts over a window, by default the last 24 hours,
// oldest first and empty buckets too. Each starts on a multiple of step, so
// that a chart holds still, and counts only what lies in the window. There
// may be 2,000 at most.
func (s *Store) TimeoutBuckets(ctx context.Context, w Window, step time.Duration) (buckets []Bucket, err error) {
	defer s.Source().Explain(&err, "timeouts")
	w, err = w.Resolve(day)
	if err != nil {
		return nil, err
	}
	first := w.Since.Truncate(step)
	if step < time.Second || (w.Until.UnixMilli()-first.UnixMilli()-1)/step.Milliseconds() >= maxBuckets {
		return nil, fmt.Errorf("%w: a step of %v must be at least 1s and make at most %d buckets", ErrBadQuery, step, maxBuckets)
	}
	const count = `SELECT count(*) FROM timeouts WHERE timed_out_at >= $1 AND timed_out_at < $2`
	for start := first; start.Before(w.Until); start = start.Add(step) {
		b := Bucket{Start: start}
		from, to := max(w.Since.UnixMilli(), start.UnixMilli()), min(w.Until.UnixMilli(), start.Add(step).UnixMilli())
		if err := s.db.Reader().QueryRowContext(ctx, count, column.FormatMilli(from), column.FormatMilli(to)).Scan(&b.Count); err != nil {
			return nil, err
		}
		buckets = append(buckets, b)
	}
	return buckets, nil
}
