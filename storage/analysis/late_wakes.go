package analysis

import (
	"context"
	"database/sql"
	"slices"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A lateWake is a [storage.LateWake].
type lateWake struct {
	clientID                  string
	session, heard, due, back int64
}

// readLateWakes returns those in the window that meet f, by client, latest first.
func (h *history) readLateWakes(ctx context.Context, f stmt.Filter) (map[string][]lateWake, error) {
	all := map[string][]lateWake{}
	if !h.hasV2 {
		return all, nil
	}
	scan := func(rows *sql.Rows) (w lateWake, err error) {
		err = rows.Scan(&w.clientID, &w.session, column.UnixMilli(&w.heard), column.UnixMilli(&w.due), column.UnixMilli(&w.back))
		return w, err
	}
	f.Add("back_at > %s AND last_seen_at < %s", column.FormatMilli(h.from), column.FormatMilli(h.to))
	for w, err := range stmt.Select(ctx, h.audit.source(), scan, `
		SELECT client_id, session_id, last_seen_at, timed_out_at, back_at
		FROM late_wakes`+f.Where()+` ORDER BY session_id DESC, timed_out_at DESC`, f.Args...) {
		if err != nil {
			return nil, err
		}
		all[w.clientID] = append(all[w.clientID], w)
	}
	return all, nil
}

// takeLateWakes returns those of s, and drops them and any later ones from t.
func (t *track) takeLateWakes(s stay) []lateWake {
	end := slices.IndexFunc(t.late, func(w lateWake) bool { return w.session < s.id })
	if end < 0 {
		end = len(t.late)
	}
	its := t.late[:end]
	t.late = t.late[end:]
	return slices.DeleteFunc(its, func(w lateWake) bool { return w.session != s.id })
}
