package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"sort"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// comeback, in milliseconds, is how long after a restart the absence of a device
// that the broker cut off is still the broker's doing, if it then returns. It is
// the longest that common clients wait between attempts.
const comeback = int64(2 * time.Minute / time.Millisecond)

// A history replays devices' sessions over one window.
type history struct {
	interval
	audit    Audit
	restarts []interval // every stretch in which no broker ran, in order
	down     []interval // the broker's downtime in the window, in order and apart
}

// A track is what a history needs of one client.
type track struct {
	clientID, group string
	stays           []stay // by id: those in the window, and the one before them
}

// A stay is a session, reduced to when the device was there.
type stay struct {
	interval
	id     int64
	ending int64
	due    int64 // the end of its sleep; 0 if it had none
}

// The endSentences of a stay that matter, as stayColumns gives them.
const (
	endedByTakeover = 1 // of a device that was not silent
	endedByBroker   = 2
)

func (a Audit) newHistory(ctx context.Context, w storage.Window, length time.Duration) (*history, error) {
	in, err := resolve(w, length)
	if err != nil {
		return nil, err
	}
	runs, err := a.store.Runs(ctx)
	if err != nil {
		return nil, err
	}
	h := &history{interval: in, audit: a}
	for _, gap := range brokerrun.Gaps(runs) {
		h.restarts = append(h.restarts, interval{gap.From, gap.To})
	}
	stalls, err := a.stalls(ctx, runs, in.from)
	down := slices.Clone(h.restarts)
	for _, stall := range stalls {
		if stall.node == "" { // or the devices had other brokers
			down = append(down, stall.interval)
		}
	}
	slices.SortFunc(down, func(a, b interval) int { return cmp.Compare(a.from, b.from) })
	var covered int64 = column.FirstMilli
	for _, d := range down {
		if part := d.clip(in).clip(interval{covered, forever}); !part.empty() {
			h.down, covered = append(h.down, part), part.to
		}
	}
	return h, err
}

// replay calls emit with phases that cover the window in order. A session too
// short to measure is an empty PhaseUp, which still parts two outages.
func (h *history) replay(t *track, emit func(Phase, interval)) {
	at := h.from
	down := h.down
	advance := func(p Phase, to int64) {
		for to = min(to, h.to); at < to; {
			for len(down) > 0 && down[0].to <= at {
				down = down[1:]
			}
			phase, end := p, to
			if p != PhaseUnobserved && len(down) > 0 {
				end = min(to, down[0].from)
				if end <= at {
					phase, end = PhaseBrokerDown, min(to, down[0].to)
				}
			}
			emit(phase, interval{at, end})
			at = end
		}
	}
	if len(t.stays) > 0 {
		advance(PhaseUnobserved, t.stays[0].from)
	}
	for i, s := range t.stays {
		next := int64(forever)
		if i+1 < len(t.stays) {
			next = t.stays[i+1].from
		}
		emit(PhaseUp, interval{at, at})
		advance(PhaseUp, min(s.to, next))
		switch {
		case s.ending == endedByTakeover && next <= s.to+jitter:
			advance(PhaseUp, next)
		case s.ending == endedByBroker:
			if restarted := h.restartedAfter(s.to); next > restarted+comeback {
				advance(PhaseBrokerDown, restarted)
			} else {
				advance(PhaseBrokerDown, next)
			}
		case s.due != 0:
			advance(PhaseSleeping, min(s.due, next))
		}
		advance(PhaseDown, next)
	}
	advance(PhaseUnobserved, forever)
}

// restartsAfter returns the restarts that were not over before a time.
func (h *history) restartsAfter(at int64) []interval {
	return h.restarts[sort.Search(len(h.restarts), func(i int) bool { return h.restarts[i].to >= at }):]
}

// restartedAfter returns when the broker that went down at about a time started
// again, or that time if none did. It passes over runs too short for a device to
// come back in.
func (h *history) restartedAfter(at int64) int64 {
	for _, r := range h.restartsAfter(at) {
		if r.from > at+comeback {
			break
		}
		at = r.to
	}
	return at
}

// excuse puts off the end of each sleep that a restart fell into and the device
// overslept. The broker gave it at most a whole sleep more, and recorded a
// timeout if that was not enough.
func (h *history) excuse(ctx context.Context, t *track) error {
	for i := range t.stays {
		s := &t.stays[i]
		if s.due == 0 || i+1 < len(t.stays) && t.stays[i+1].from <= s.due {
			continue
		}
		due := s.due
		for _, r := range h.restartsAfter(s.to) {
			if r.from >= due {
				break
			}
			due = r.to + s.due - s.to
		}
		if due == s.due {
			continue
		}
		var overdue int64
		err := h.audit.source().QueryRowContext(ctx, `
			SELECT min(timed_out_at) FROM timeouts WHERE client_id = $1 AND (session_id = $2 AND kind = 'wake') IS TRUE`,
			t.clientID, s.id).Scan(column.UnixMilli(&overdue))
		if err != nil {
			return err
		}
		s.due = cmp.Or(overdue, due)
	}
	return nil
}

// A device that fell silent was gone from when it was last heard. An open session
// needs no care after a crash, since the broker's downtime covers it.
const stayColumns = `id, connected_at,
	CASE WHEN end_reason = 'timeout' OR ` + silentTakeover + ` THEN last_seen_at ELSE ended_at END,
	CASE end_reason WHEN 'taken_over' THEN CAST(NOT ` + silentTakeover + ` AS INTEGER)
		WHEN 'shutdown' THEN 2 WHEN 'broker_crash' THEN 2 ELSE 0 END,
	sleep_ms`

// stayScanner scans stayColumns, after any others into first.
func stayScanner(first ...any) func(*sql.Rows) (stay, error) {
	var s stay
	var sleep time.Duration
	into := append(first, &s.id, column.UnixMilli(&s.from), column.UnixMilli(&s.to), &s.ending, column.Millis(&sleep))
	return func(rows *sql.Rows) (stay, error) {
		s = stay{interval: interval{to: forever}}
		err := rows.Scan(into...)
		if sleep > 0 {
			s.due = s.to + sleep.Milliseconds()
		}
		return s, err
	}
}

// track reads one client's sessions.
func (h *history) track(ctx context.Context, clientID string) (*track, error) {
	t := &track{clientID: clientID}
	query := `SELECT ` + stayColumns + ` FROM session_leases WHERE client_id = $1 AND (connected_at < $2) IS TRUE ORDER BY id DESC`
	for s, err := range stmt.Select(ctx, h.audit.source(), stayScanner(), query, clientID, column.FormatMilli(h.to+comeback)) {
		if err != nil {
			return nil, err
		}
		t.stays = append(t.stays, s)
		if h.reaches(t) {
			break
		}
	}
	return t, h.complete(ctx, t)
}

// reaches reports whether the stays that have been read, newest first, go back
// to the start of the window.
func (h *history) reaches(t *track) bool {
	return len(t.stays) > 0 && t.stays[len(t.stays)-1].from <= h.from
}

// complete readies a track whose stays have been read, newest first.
func (h *history) complete(ctx context.Context, t *track) error {
	slices.Reverse(t.stays)
	if len(t.stays) > 0 {
		return h.excuse(ctx, t)
	}
	for d, err := range stmt.Select(ctx, h.audit.source(), scanState, `SELECT state, since_at, session_id FROM device_states WHERE client_id = $1`, t.clientID) {
		t.stays = remembered(d)
		return err
	}
	return nil
}

// remembered stands in for the sessions of a device that have all been pruned.
func remembered(d storage.Device) []stay {
	since := d.Since.UnixMilli()
	s := stay{interval: interval{since, since}, id: d.SessionID}
	switch {
	case d.State.Connected():
		return nil
	case d.State == storage.Sleeping:
		s.due = forever
	}
	return []stay{s}
}

func scanState(rows *sql.Rows) (d storage.Device, err error) {
	err = rows.Scan((*string)(&d.State), column.Time(&d.Since), &d.SessionID)
	return d, err
}
