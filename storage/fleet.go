package storage

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
)

// fleet returns the tracks of all devices, or those of a group. They are what
// track would give, but read in one pass over the window.
func (h *history) fleet(ctx context.Context, group string) ([]*track, error) {
	var f filter
	if group != "" {
		f.add("group_name = ?", group)
	}
	all, err := gather(selectRows(ctx, h.store, func(rows *sql.Rows) (*track, error) {
		t := &track{stays: make([]stay, 0, 8)}
		return t, rows.Scan(&t.clientID, textColumn{&t.group})
	}, `SELECT client_id, group_name FROM device_states`+f.where()+` ORDER BY client_id`, f.args...))
	if err != nil {
		return nil, err
	}
	byID := make(map[string]*track, len(all))
	for _, t := range all {
		byID[t.clientID] = t
	}
	everyone := len(all) == 0 && group == ""
	err = h.eachStay(ctx, everyone, func(clientID string, s stay) {
		t := byID[clientID]
		if t == nil && everyone {
			t = &track{clientID: clientID}
			byID[clientID], all = t, append(all, t)
		}
		if t != nil {
			t.stays = append(t.stays, s)
		}
	})
	if err != nil {
		return nil, err
	}

	late := slices.DeleteFunc(slices.Clone(all), h.reaches)
	for tracks := range slices.Chunk(late, rowsPerInsert) {
		if err := h.addEarlier(ctx, tracks); err != nil {
			return nil, err
		}
	}
	for _, t := range all {
		if err := h.complete(ctx, t); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// eachStay calls f for the sessions that were open in the window, newest first.
func (h *history) eachStay(ctx context.Context, skipTools bool, f func(clientID string, s stay)) error {
	since, until := instant(h.from), instant(h.to+comeback)
	blocks, err := h.store.blocks(ctx, SessionQuery{Since: since, Until: until})
	if err != nil {
		return err
	}
	var clientID string
	scan := stayScanner(textColumn{&clientID})
	for _, b := range blocks {
		in := h.store.filter("session_leases", Page{})
		b.narrow(ctx, in, since)
		in.check("(ended_at >= ? OR ended_at IS NULL) AND connected_at < ?", formatTime(since), formatTime(until))
		if skipTools {
			in.check("NOT tool")
		}
		for s, err := range scanRows(scan, func() (*sql.Rows, error) {
			return in.query(ctx, `SELECT client_id, `+stayColumns+` FROM session_leases`)
		}) {
			if err != nil {
				return err
			}
			f(clientID, s)
		}
	}
	return nil
}

// addEarlier gives each track the session before those that it has.
func (h *history) addEarlier(ctx context.Context, tracks []*track) error {
	var args []any
	for i, t := range tracks {
		below := int64(math.MaxInt64)
		if len(t.stays) > 0 {
			below = t.stays[len(t.stays)-1].id
		}
		args = append(args, i, t.clientID, below)
	}
	query := `WITH wanted (n, client, below) AS (VALUES (CAST(? AS INTEGER), CAST(? AS TEXT), CAST(? AS BIGINT))` +
		strings.Repeat(", (?, ?, ?)", len(tracks)-1) + `)
		SELECT n, ` + stayColumns + ` FROM wanted JOIN session_leases ON id = (
			SELECT id FROM session_leases WHERE client_id = client AND id < below AND (connected_at < ?) IS TRUE
			ORDER BY id DESC LIMIT 1)`
	var n int64
	for s, err := range selectRows(ctx, h.store, stayScanner(&n), query, append(args, formatMilli(h.to+comeback))...) {
		if err != nil {
			return err
		}
		tracks[n].stays = append(tracks[n].stays, s)
	}
	return nil
}
