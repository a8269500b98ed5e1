package analysis

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// comeback, in milliseconds, is how long after a restart the absence of a device
// that the broker cut off is still the broker's doing, if it then returns. It is
// the longest that common clients wait between attempts.
const comeback = int64(2 * time.Minute / time.Millisecond)

// A history is what all devices share in one window. Each has a [track] through it.
type history struct {
	interval           // the part of the window that has not been pruned
	asked    interval  // the whole of it
	pruned   time.Time // zero unless the two differ
	only     string    // unless it is "", a tally takes the time in other groups for unobserved

	audit    Audit
	hasV2    bool       // the audit records memberships and pruning
	restarts []interval // every stretch in which no broker ran, in order
	down     []interval // the broker's downtime in the window, in order and apart
	muting   *muting    // nil if nothing was muted in the window

	// idAbove is where a search for a client's sessions begins; see [stmt.Source.IDAbove].
	idAbove func() (int64, error)
}

func (a Audit) newHistory(ctx context.Context, w storage.Window, length time.Duration) (*history, error) {
	asked, err := resolve(w, length)
	if err != nil {
		return nil, err
	}
	h := &history{interval: asked, asked: asked, audit: a}
	h.idAbove = sync.OnceValues(func() (int64, error) { return a.source().IDAbove(ctx, column.Instant(h.reach())) })
	h.hasV2, err = a.source().Has(ctx, 2)
	if err != nil {
		return nil, err
	}
	pruned, err := a.store.PrunedBefore(ctx)
	if err != nil {
		return nil, err
	}
	if pruned.UnixMilli() > h.from { // what is left of that time is the long sessions, which would flatter
		h.pruned, h.from = pruned, min(pruned.UnixMilli(), h.to)
	}
	h.muting, err = a.readMuting(ctx, h.interval)
	if err != nil {
		return nil, err
	}
	return h, h.readDowntime(ctx)
}

func (h *history) readDowntime(ctx context.Context) error {
	runs, err := h.audit.store.Runs(ctx)
	if err != nil {
		return err
	}
	for _, gap := range brokerrun.Gaps(runs) {
		h.restarts = append(h.restarts, interval{gap.From, gap.To})
	}
	stalls, err := h.audit.stalls(ctx, runs, h.from)
	down := slices.Clone(h.restarts)
	for _, stall := range stalls {
		if stall.node == "" { // or the devices had other brokers
			down = append(down, stall.interval)
		}
	}
	slices.SortFunc(down, func(a, b interval) int { return cmp.Compare(a.from, b.from) })
	var covered int64 = column.FirstMilli
	for _, d := range down {
		if part := d.clip(h.interval).clip(interval{covered, forever}); !part.empty() {
			h.down, covered = append(h.down, part), part.to
		}
	}
	return err
}

// reach is the time before which a session must have begun to bear on the window.
func (h *history) reach() int64 { return h.to + comeback }

// downBefore returns the last of the broker's downtimes to begin before a time. If
// there is none, it is empty and lies before any window.
func (h *history) downBefore(at int64) interval {
	i := sort.Search(len(h.down), func(i int) bool { return h.down[i].from >= at })
	if i == 0 {
		return interval{column.FirstMilli, column.FirstMilli}
	}
	return h.down[i-1]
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

// due returns when the sleep after s ran out, given when the device next came. It is
// forever if the session is open and the broker has not missed the device.
func (h *history) due(ctx context.Context, s stay, next int64) (int64, error) {
	plain := s.to + s.sleep
	due := plain
	switch {
	case s.ended == forever:
		due = forever
	case s.ending == endedByBroker: // and it may have been heard later than is recorded
		due = max(due, s.ended+1)
	}
	if plain >= min(next, h.to) {
		return due, nil
	}
	// After a restart the broker gave it at most a whole sleep more, and recorded a
	// timeout if that was not enough.
	for _, r := range h.restartsAfter(s.to) {
		if r.from >= due {
			break
		}
		due = max(due, r.to+s.sleep)
	}
	if due == plain && s.ended <= plain { // or else it was missed while the session was open
		return due, nil
	}
	missed := `SELECT timed_out_at FROM timeouts WHERE client_id = $1 AND (session_id = $2 AND kind = 'wake' AND timed_out_at > $3) IS TRUE`
	if h.hasV2 {
		missed += ` UNION ALL SELECT overdue_at FROM last_pruned_sessions WHERE client_id = $1 AND id = $2`
	}
	var overdue int64
	err := h.audit.source().QueryRowContext(ctx, `SELECT min(timed_out_at) FROM (`+missed+`) AS missed`,
		s.clientID, s.id, column.FormatMilli(s.to)).Scan(column.UnixMilli(&overdue))
	return cmp.Or(overdue, due), err
}
