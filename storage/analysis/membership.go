package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"slices"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A change is a [storage.MembershipChange].
type change struct {
	clientID    string
	session, at int64
	old, new    storage.Membership
}

// readChanges returns those that meet f, by client, in order. Those after the window
// count too, since they tell what a session's row said before.
func (h *history) readChanges(ctx context.Context, f stmt.Filter) (map[string][]change, error) {
	all := map[string][]change{}
	if !h.hasV2 {
		return all, nil
	}
	scan := func(rows *sql.Rows) (c change, err error) {
		err = rows.Scan(&c.clientID, &c.session, column.UnixMilli(&c.at),
			&c.old.InFleet, column.Text(&c.old.Group), &c.new.InFleet, column.Text(&c.new.Group))
		return c, err
	}
	for c, err := range stmt.Select(ctx, h.audit.source(), scan, `
		SELECT client_id, session_id, changed_at, was_in_fleet, old_group, in_fleet, group_name
		FROM membership_changes`+f.Where()+` ORDER BY client_id, session_id, seq`, f.Args...) {
		if err != nil {
			return nil, err
		}
		all[c.clientID] = append(all[c.clientID], c)
	}
	return all, nil
}

// changesOf returns those that came while s was the client's latest session.
//
// A device that is absent from presence has been forgotten. If it is not recorded
// when, as version 1 did not, it left at the end of its last session.
func (t *track) changesOf(ctx context.Context, s stay) ([]change, error) {
	first, _ := slices.BinarySearchFunc(t.changes, s.id, func(c change, id int64) int { return cmp.Compare(c.session, id) })
	end := first
	for end < len(t.changes) && t.changes[end].session == s.id {
		end++
	}
	if first < len(t.changes) || !t.absent || t.lastID != 0 || s.tool {
		return t.changes[first:end], nil
	}
	var returned bool
	err := t.audit.source().QueryRowContext(ctx,
		`SELECT EXISTS (SELECT 1 FROM session_leases WHERE client_id = $1 AND id > $2 AND NOT tool)`, t.clientID, s.id).Scan(&returned)
	if returned {
		return nil, nil
	}
	return []change{{at: s.ended, old: storage.Membership{InFleet: true, Group: s.group}}}, err
}
