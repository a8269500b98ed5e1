package storage

import (
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A LateWake is an outage within one session: a sleeper became overdue, and was then
// heard again on the same connection.
type LateWake struct {
	SessionID  int64
	ClientID   string
	LastSeenAt time.Time // before the outage
	TimedOutAt time.Time // as in its [Timeout]
	BackAt     time.Time
}

// WokeLate records w, of which the session's own row keeps no trace.
func (r *Run) WokeLate(w LateWake) {
	r.queue.add(&insertLateWakes, stmt.NewRow().
		Int(w.SessionID).Text(w.ClientID).Time(w.LastSeenAt).Time(w.TimedOutAt).Time(w.BackAt).Done())
}

var insertLateWakes = stmt.NewInsert("late_wakes",
	"session_id, client_id, last_seen_at, timed_out_at, back_at", " ON CONFLICT DO NOTHING")
