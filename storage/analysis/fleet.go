package analysis

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// fleet returns the tracks of all devices, or those of a group. They are what
// track would give, but read in one pass over the window.
func (h *history) fleet(ctx context.Context, group string) ([]*track, error) {
	var f stmt.Filter
	if group != "" {
		f.Add("group_name = %s", group)
	}
	all, err := stmt.Collect(stmt.Select(ctx, h.audit.source(), func(rows *sql.Rows) (*track, error) {
		t := &track{stays: make([]stay, 0, 8)}
		return t, rows.Scan(&t.clientID, column.Text(&t.group))
	}, `SELECT client_id, group_name FROM device_states`+f.Where()+` ORDER BY client_id`, f.Args...))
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
	for tracks := range slices.Chunk(late, stmt.RowsPerInsert) {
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
func (h *history) eachStay(ctx context.Context, devicesOnly bool, f func(clientID string, s stay)) error {
	since, until := column.Instant(h.from), column.Instant(h.to+comeback)
	blocks, err := h.audit.source().Blocks(ctx, since, until, "", 0)
	if err != nil {
		return err
	}
	var clientID string
	scan := stayScanner(column.Text(&clientID))
	for _, b := range blocks {
		in := h.audit.source().Filter("session_leases", 0, 0)
		b.Narrow(ctx, in, since)
		in.Check("(ended_at >= %s OR ended_at IS NULL) AND connected_at < %s", column.FormatTime(since), column.FormatTime(until))
		if devicesOnly {
			in.Check("NOT tool")
		}
		for s, err := range stmt.ScanRows(scan, func() (*sql.Rows, error) {
			return in.Query(ctx, `SELECT client_id, `+stayColumns+` FROM session_leases`)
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
	var args stmt.Args
	var wanted []string
	for i, t := range tracks {
		below := int64(math.MaxInt64)
		if len(t.stays) > 0 {
			below = t.stays[len(t.stays)-1].id
		}
		wanted = append(wanted, args.Bind("(CAST(%s AS INTEGER), CAST(%s AS TEXT), CAST(%s AS BIGINT))", i, t.clientID, below))
	}
	query := `WITH wanted (n, client, below) AS (VALUES ` + strings.Join(wanted, ", ") + `)
		SELECT n, ` + stayColumns + ` FROM wanted JOIN session_leases ON id = (
			SELECT id FROM session_leases WHERE client_id = client AND id < below AND ` + args.Bind("(connected_at < %s) IS TRUE", column.FormatMilli(h.to+comeback)) + `
			ORDER BY id DESC LIMIT 1)`
	var n int64
	for s, err := range stmt.Select(ctx, h.audit.source(), stayScanner(&n), query, args...) {
		if err != nil {
			return err
		}
		tracks[n].stays = append(tracks[n].stays, s)
	}
	return nil
}
