package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A client's sessions are read in pages that grow from the first size to the second.
const firstPage, longestPage = 8, 4096

// follow takes one client through the window, on a track from start.
//
// If the client was connected but never in the fleet, as an ignored one is, follow
// starts again, as if it had joined with its first session in the window.
func (h *history) follow(ctx context.Context, start func() *track) error {
	outsider, err := h.followDevice(ctx, start())
	if err != nil || !outsider {
		return err
	}
	t := start()
	defer t.finish()
	return h.eachStayOf(ctx, t.clientID, func(s stay) error {
		s.tool, s.group = false, ""
		return t.add(ctx, s)
	})
}

func (h *history) followDevice(ctx context.Context, t *track) (outsider bool, err error) {
	var f stmt.Filter
	f.Add("client_id = %s", t.clientID)
	changes, err := h.readChanges(ctx, f)
	if err != nil {
		return false, err
	}
	late, err := h.readLateWakes(ctx, f)
	if err != nil {
		return false, err
	}
	t.changes, t.late = changes[t.clientID], late[t.clientID]
	err = h.audit.source().QueryRowContext(ctx, `
		SELECT EXISTS (SELECT 1 FROM device_states) AND NOT EXISTS (SELECT 1 FROM device_states WHERE client_id = $1)`, t.clientID).Scan(&t.absent)
	if err != nil {
		return false, err
	}
	var connected bool
	err = h.eachStayOf(ctx, t.clientID, func(s stay) error {
		connected = connected || !interval{s.from, s.ended}.clip(h.interval).empty()
		return t.add(ctx, s)
	})
	if err != nil {
		return false, err
	}
	err = h.complete(ctx, []*track{t})
	return connected && !t.member, err
}

// eachStayOf calls f for a client's sessions that were open in the window, newest first.
func (h *history) eachStayOf(ctx context.Context, clientID string, f func(stay) error) error {
	before, err := h.idAbove()
	if err != nil {
		return err
	}
	for size := firstPage; ; size = min(8*size, longestPage) {
		page := h.audit.source().Filter("session_leases", before, size)
		page.Equal("client_id = %s", clientID)
		page.Check("connected_at < %s", column.FormatMilli(h.reach()))
		stays, err := stmt.Collect(h.audit.stays(ctx, page))
		if err != nil {
			return err
		}
		for _, s := range stays {
			if s.ended < h.from {
				return nil
			}
			if err := f(s); err != nil {
				return err
			}
			before = s.id
		}
		if len(stays) < size {
			return nil
		}
	}
}

// complete takes tracks that have had the sessions in the window back to its start.
// It looks for the session before those, wherever the audit still has it.
func (h *history) complete(ctx context.Context, tracks []*track) error {
	open := slices.Clone(tracks)
	for _, earlier := range []func(context.Context, []*track) ([]stay, error){h.earlierStays, h.prunedStays, h.rememberedStays} {
		open = slices.DeleteFunc(open, (*track).done)
		for some := range slices.Chunk(open, stmt.RowsPerInsert) {
			stays, err := earlier(ctx, some)
			if err != nil {
				return err
			}
			for _, s := range stays {
				t := some[slices.IndexFunc(some, func(t *track) bool { return t.clientID == s.clientID })]
				if err := t.add(ctx, s); err != nil {
					return err
				}
			}
		}
	}
	for _, t := range tracks {
		t.finish()
	}
	return nil
}

// wanted is SQL for a table of the tracks' clients, and the ids that their sessions
// must be below. For a track without a session so far, that is above.
func wanted(tracks []*track, above int64) (with string, args stmt.Args) {
	rows := make([]string, len(tracks))
	for i, t := range tracks {
		rows[i] = args.Bind("(CAST(%s AS TEXT), CAST(%s AS BIGINT))", t.clientID, cmp.Or(t.lastID, above))
	}
	return `WITH wanted (client, below) AS (VALUES ` + strings.Join(rows, ", ") + `) `, args
}

// earlierStays returns each track's last session to have ended before the window.
func (h *history) earlierStays(ctx context.Context, tracks []*track) ([]stay, error) {
	above, err := h.idAbove()
	if err != nil {
		return nil, err
	}
	with, args := wanted(tracks, above)
	ofDevice := "NOT tool"
	if h.hasV2 {
		ofDevice += " OR EXISTS (SELECT 1 FROM membership_changes AS c WHERE c.client_id = client AND session_id = s.id)"
	}
	query := with + `SELECT ` + stayColumns + ` FROM wanted JOIN session_leases ON id = (
		SELECT id FROM session_leases AS s WHERE client_id = client AND id < below
			AND (` + args.Bind("ended_at < %s", column.FormatMilli(h.from)) + ` AND (` + ofDevice + `)) IS TRUE
		ORDER BY id DESC LIMIT 1)`
	return stmt.Collect(stmt.Select(ctx, h.audit.source(), stayScanner(), query, args...))
}

func (h *history) prunedStays(ctx context.Context, tracks []*track) ([]stay, error) {
	if !h.hasV2 {
		return nil, nil
	}
	with, args := wanted(tracks, math.MaxInt64)
	return stmt.Collect(stmt.Select(ctx, h.audit.source(), stayScanner(),
		with+`SELECT `+stayColumns+` FROM wanted JOIN last_pruned_sessions ON client_id = client AND id < below`, args...))
}

// rememberedStays stand in for the sessions of devices of which version 1 has pruned
// them all. Such a device counts from when it entered its present state.
func (h *history) rememberedStays(ctx context.Context, tracks []*track) ([]stay, error) {
	scan := func(rows *sql.Rows) (s stay, err error) {
		var state string
		err = rows.Scan(&s.clientID, column.Text(&s.group), &s.id, column.UnixMilli(&s.from), &state)
		s.end(s.from, 0)
		if storage.State(state) == storage.Sleeping {
			s.sleep = forever
		}
		return s, err
	}
	with, args := wanted(tracks, math.MaxInt64)
	return stmt.Collect(stmt.Select(ctx, h.audit.source(), scan, with+`
		SELECT client_id, group_name, session_id, since_at, state FROM wanted JOIN device_states ON client_id = client AND session_id < below
		WHERE state NOT IN ('online', 'stale') AND NOT EXISTS (SELECT 1 FROM session_leases WHERE id = session_id)`, args...))
}
