package storage

import (
	"context"
	"fmt"
	"iter"
	"time"
)

// TimeoutsAfter streams the timeouts that match q and have an ID above id,
// oldest first. To follow the audit, call it again with the last ID that it
// gave. An error ends the sequence.
func (s *Store) TimeoutsAfter(ctx context.Context, id int64, q TimeoutQuery) iter.Seq2[Timeout, error] {
	f := s.filter("timeouts", q.Page)
	f.add("id > ?", id)
	if q.ClientID != "" {
		f.add("client_id = ?", q.ClientID)
	}
	if q.Kind != "" {
		f.add("kind = ?", q.Kind)
	}
	if !q.Since.IsZero() {
		f.check("timed_out_at >= ?", formatTime(q.Since))
	}
	if !q.Until.IsZero() {
		f.check("timed_out_at < ?", formatTime(q.Until))
	}
	if q.Before != 0 {
		f.add("id < ?", q.Before)
	}
	query := selectTimeouts + f.where() + " ORDER BY id" + q.limit()
	return explained(s, "timeouts", selectRows(ctx, s, scanTimeout, query, f.args...))
}

// LastTimeoutID returns the ID of the newest timeout, or 0 if there is none.
func (s *Store) LastTimeoutID(ctx context.Context) (id int64, err error) {
	defer s.explain(&err, "timeouts")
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
	defer s.explain(&err, "timeouts")
	in, err := w.resolve(day)
	if err != nil {
		return nil, err
	}
	w = in.window()
	first := w.Since.Truncate(step)
	if step < time.Second || (in.to-first.UnixMilli()-1)/step.Milliseconds() >= maxBuckets {
		return nil, fmt.Errorf("%w: a step of %v must be at least 1s and make at most %d buckets", ErrBadQuery, step, maxBuckets)
	}
	const count = `SELECT count(*) FROM timeouts WHERE timed_out_at >= ? AND timed_out_at < ?`
	for start := first; start.Before(w.Until); start = start.Add(step) {
		b, part := Bucket{Start: start}, in.clip(interval{start.UnixMilli(), start.Add(step).UnixMilli()})
		if err := s.db.Reader().QueryRowContext(ctx, count, formatMilli(part.from), formatMilli(part.to)).Scan(&b.Count); err != nil {
			return nil, err
		}
		buckets = append(buckets, b)
	}
	return buckets, nil
}
