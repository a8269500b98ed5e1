package silences

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// departure is SQL for a row m of membership_changes with which a device left the fleet,
// and was not taken back before a time. It has a %s for that.
const departure = `NOT m.in_fleet AND NOT EXISTS (SELECT 1 FROM membership_changes AS later
	WHERE later.client_id = m.client_id AND later.seq > m.seq AND later.session_id = m.session_id AND later.in_fleet AND later.changed_at < %s)`

// missing returns the silences that had been noticed before a time, and whose devices
// had neither come back nor left the fleet.
func (r Reader) missing(ctx context.Context, at int64) (Set, error) {
	ids, err := r.lastSessions(ctx, at)
	if err != nil {
		return nil, err
	}
	found, err := r.Of(ctx, ids...)
	if err != nil {
		return nil, err
	}
	// Only a device's departure is in doubt, since each session was its last.
	left := map[int64]int64{}
	if r.migrated {
		type leaving struct{ session, at int64 }
		scan := func(rows *sql.Rows) (d leaving, err error) {
			err = rows.Scan(&d.session, column.UnixMilli(&d.at))
			return d, err
		}
		var args stmt.Args
		query := args.Bind(`SELECT session_id, max(changed_at) FROM membership_changes AS m
			WHERE changed_at < %s AND `+departure+` GROUP BY session_id`, column.FormatMilli(at), column.FormatMilli(r.asOf))
		for d, err := range stmt.Select(ctx, r.db, scan, query, args...) {
			if err != nil {
				return nil, err
			}
			left[d.session] = d.at
		}
	}
	maps.DeleteFunc(found, func(_ Key, x Record) bool { return x.Noticed >= at || left[x.Session] >= x.Noticed })
	return found, nil
}

// lastSessions returns the last session before a time of each device that may not
// have been connected then.
func (r Reader) lastSessions(ctx context.Context, at int64) ([]int64, error) {
	// Presence has the answer for a device that has not changed since. Each of the others
	// costs a search, so those that one pass over the latest sessions finds connected go first.
	changed, pruned, late := `SELECT client_id FROM device_states WHERE since_at >= $1`, "NULL", ""
	notOverdue := `sleep_ms = 0`
	if !r.presence {
		changed = `SELECT DISTINCT client_id FROM session_leases WHERE (connected_at < $1) IS TRUE`
	}
	if r.migrated {
		changed += ` UNION ALL SELECT client_id FROM membership_changes WHERE changed_at >= $1`
		notOverdue += ` OR NOT EXISTS (SELECT 1 FROM timeouts WHERE kind = 'wake' AND session_id = latest.id)`
		late = `SELECT session_id FROM late_wakes WHERE back_at >= $1 AND timed_out_at < $1 UNION ALL`
		pruned = `(SELECT id FROM last_pruned_sessions AS p WHERE p.client_id = absent.client_id)`
	}
	var count int64
	if err := r.db.QueryRowContext(ctx, `SELECT count(*) FROM (`+changed+`) AS changed`, column.FormatMilli(at)).Scan(&count); err != nil {
		return nil, err
	}
	above, err := r.db.IDAbove(ctx, column.Instant(at))
	if err != nil {
		return nil, err
	}
	return stmt.Collect(stmt.Select(ctx, r.db, stmt.ScanOne[int64], late+`
		SELECT session_id FROM device_states WHERE since_at < $1 AND state IN ('offline', 'overdue')
		UNION ALL SELECT coalesce((
			SELECT id FROM session_leases AS s WHERE s.client_id = absent.client_id AND id < $2 AND (connected_at < $1 AND `+notSpare+`) IS TRUE
			ORDER BY id DESC LIMIT 1), `+pruned+`, 0)
		FROM (`+changed+` EXCEPT
			SELECT client_id FROM (SELECT id, client_id, connected_at, ended_at, sleep_ms FROM session_leases WHERE id < $2 ORDER BY id DESC LIMIT $3) AS latest
			WHERE connected_at < $1 AND (ended_at >= $1 OR ended_at IS NULL) AND (`+notOverdue+`)) AS absent`, column.FormatMilli(at), above, count))
}

// Follow finds out what became of the devices of some records.
func (r Reader) Follow(ctx context.Context, all []Record) error {
	for some := range slices.Chunk(all, stmt.RowsPerInsert) {
		var args stmt.Args
		wanted := make([]string, len(some))
		for i, x := range some {
			wanted[i] = args.Bind("(CAST(%s AS INTEGER), CAST(%s AS TEXT), CAST(%s AS BIGINT), CAST(%s AS "+r.db.Dialect.TimeType+"))",
				i, x.ClientID, x.Session, column.FormatMilli(x.Noticed))
		}
		scan := func(rows *sql.Rows) (i int, err error) {
			var back, left int64
			var known bool
			err = rows.Scan(&i, column.UnixMilli(&back), column.UnixMilli(&left), &known)
			if back == 0 && left == 0 && r.presence && !known { // version 1 does not say when
				left = some[i].Noticed
			}
			some[i].Back, some[i].Left = back, left
			return i, err
		}
		query := `WITH wanted (n, client, session, noticed) AS (VALUES ` + strings.Join(wanted, ", ") + `)
			SELECT n, ` + r.fate(&args) + `, EXISTS (SELECT 1 FROM device_states WHERE client_id = client) FROM wanted`
		if _, err := stmt.Collect(stmt.Select(ctx, r.db, scan, query, args...)); err != nil {
			return err
		}
	}
	return nil
}

// fate is SQL for the Back and Left of a silence, given as client, session and noticed.
func (r Reader) fate(args *stmt.Args) string {
	const next = `(SELECT connected_at FROM session_leases WHERE client_id = client AND id > session AND ` + notSpare + ` ORDER BY id LIMIT 1)`
	if !r.migrated {
		return next + `, NULL`
	}
	const (
		kept    = ` FROM kept_silences WHERE session_id = session AND noticed_at = noticed`
		changes = ` FROM membership_changes AS m WHERE client_id = client AND changed_at >= noticed`
	)
	return args.Bind(`coalesce(
			(SELECT back_at FROM late_wakes WHERE session_id = session AND timed_out_at = noticed),
			(SELECT coalesce(back_at, (SELECT noticed_at FROM session_leases AS s WHERE id = session AND s.last_seen_at > noticed_at))`+kept+`),
			`+next+`),
		coalesce(
			(SELECT left_at`+kept+` AND NOT EXISTS (SELECT 1`+changes+` AND session_id = session)),
			(SELECT min(changed_at)`+changes+` AND session_id >= session AND `+departure+`))`, column.FormatMilli(r.asOf))
}
