package storage

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// PrunedBefore returns the time before which history has been pruned, or the zero
// time if none has. Answers about earlier times may be incomplete.
func (s *Store) PrunedBefore(ctx context.Context) (before time.Time, err error) {
	defer s.Source().Explain(&err, "how far history is pruned")
	recorded, err := s.traits.HasTable(ctx, s.db.Reader(), "pruning")
	if !recorded {
		return time.Time{}, err
	}
	err = s.db.Reader().QueryRowContext(ctx, `SELECT max(before_at) FROM pruning`).Scan(column.Time(&before))
	return before, err
}

// preserve readies the audit for the loss of what has expired in tables, if anything
// has. It saves what later windows need of that, and then moves the horizon.
func (s *Store) preserve(ctx context.Context, before time.Time, tables []table, version int) error {
	conds := make([]string, len(tables))
	for i, t := range tables {
		conds[i] = "EXISTS (SELECT 1 FROM " + t.name + " WHERE " + t.expired + ")"
	}
	var expired bool
	err := s.db.Reader().QueryRowContext(ctx, "SELECT "+strings.Join(conds, " OR "), column.FormatTime(before)).Scan(&expired)
	if !expired {
		return err
	}
	if version < 2 {
		err = s.addHorizon(ctx)
	} else {
		err = s.keep(ctx, before)
	}
	if err != nil {
		return err
	}
	_, err = s.db.Writer().ExecContext(ctx, `INSERT INTO pruning (id, before_at) VALUES (1, $1)
		ON CONFLICT (id) DO UPDATE SET before_at = excluded.before_at WHERE excluded.before_at > pruning.before_at`,
		column.FormatMilli(min(before.UnixMilli(), time.Now().UnixMilli())))
	return err
}

func (s *Store) keep(ctx context.Context, before time.Time) error {
	if err := s.keepSilences(ctx, before); err != nil {
		return err
	}
	return s.keepLastSessions(ctx, before)
}

// keepLastSessions copies each device's last session to have ended before a time to
// last_pruned_sessions. Without it, a device that was away then would be unobserved.
func (s *Store) keepLastSessions(ctx context.Context, before time.Time) error {
	// The || keeps SQLite from walking the whole table in the order of client ids.
	ids, err := stmt.Collect(stmt.Select(ctx, s.db.Reader(), stmt.ScanOne[int64], `
		SELECT id FROM (
			SELECT client_id || '' AS client_id, max(id) AS id FROM session_leases AS s
			WHERE ended_at < $1 AND (NOT tool OR EXISTS (SELECT 1 FROM membership_changes WHERE client_id = s.client_id AND session_id = s.id)
				OR EXISTS (SELECT 1 FROM ignored_devices WHERE client_id = s.client_id AND session_id = s.id))
			GROUP BY client_id || '') AS last
		WHERE `+matters("last")+` AND NOT `+superseded("last", "id")+` ORDER BY client_id`, column.FormatTime(before)))
	if err != nil {
		return err
	}
	for some := range slices.Chunk(ids, pruneBatch) {
		_, err := s.db.Writer().ExecContext(ctx, `
			INSERT INTO last_pruned_sessions (`+lastSessionColumns+`)
			SELECT `+lastSessionColumns+` FROM session_leases WHERE id IN (`+stmt.Numbers(some)+`) AND ended_at IS NOT NULL ORDER BY client_id
			ON CONFLICT (client_id) DO UPDATE SET
				id = excluded.id, run_id = excluded.run_id, keepalive_s = excluded.keepalive_s, connected_at = excluded.connected_at,
				last_seen_at = excluded.last_seen_at, ended_at = excluded.ended_at, end_reason = excluded.end_reason,
				sleep_ms = excluded.sleep_ms, group_name = excluded.group_name, tool = excluded.tool, overdue_at = NULL
			WHERE excluded.id > last_pruned_sessions.id`)
		if err != nil {
			return err
		}
		if len(some) == pruneBatch {
			clock.Sleep(ctx, s.traits.PrunePause)
		}
	}
	_, err = s.db.Writer().ExecContext(ctx, `
		UPDATE last_pruned_sessions AS l SET overdue_at = timed_out_at FROM timeouts AS t
		WHERE t.kind = 'wake' AND t.timed_out_at < $1 AND l.client_id = t.client_id AND l.id = t.session_id
			AND t.timed_out_at > l.last_seen_at AND overdue_at IS NULL`, column.FormatTime(before))
	return err
}

const lastSessionColumns = `client_id, id, run_id, keepalive_s, connected_at, last_seen_at, ended_at, end_reason, sleep_ms, group_name, tool`

// matters is SQL for whether the client of a table's row can be in the fleet after $1.
func matters(table string) string {
	ofClient := " AS m WHERE m.client_id = " + table + ".client_id"
	return `(EXISTS (SELECT 1 FROM device_states` + ofClient + `)
		OR EXISTS (SELECT 1 FROM ignored_devices` + ofClient + `)
		OR EXISTS (SELECT 1 FROM membership_changes` + ofClient + ` AND m.changed_at >= $1)
		OR EXISTS (SELECT 1 FROM session_leases` + ofClient + ` AND (m.ended_at < $1) IS NOT TRUE))`
}

// superseded is SQL for whether, before $1, a device had a session after the one whose
// id is in a column of a table.
func superseded(table, id string) string {
	return `EXISTS (SELECT 1 FROM session_leases AS later WHERE later.client_id = ` + table + `.client_id
		AND later.id > ` + table + "." + id + ` AND (later.connected_at < $1 AND NOT later.tool) IS TRUE)`
}

// These are SQL for rows that no answer about the time after $1 needs.
var (
	expiredLastSession = `ended_at < $1 AND (NOT ` + matters("last_pruned_sessions") + ` OR ` + superseded("last_pruned_sessions", "id") + `)`
	expiredChange      = `changed_at < $1 AND (NOT ` + matters("membership_changes") + ` OR ` + superseded("membership_changes", "session_id") + `)`
)

const (
	// expiredTimeout spares the missed wake-up that a session which stays has not made up for.
	expiredTimeout = `timed_out_at < $1 AND (kind <> 'wake' OR NOT EXISTS (SELECT 1 FROM session_leases AS s
		WHERE s.id = timeouts.session_id AND s.last_seen_at < timeouts.timed_out_at AND (s.ended_at < $1) IS NOT TRUE))`

	// runOfNothingKept spares the restarts that can explain a device's absence.
	runOfNothingKept = `id < (SELECT min(run_id) FROM (
		SELECT max(id) AS run_id FROM broker_runs
		UNION ALL SELECT run_id FROM last_pruned_sessions WHERE sleep_ms > 0 OR end_reason IN ('shutdown', 'broker_crash', 'restore')
		UNION ALL SELECT run_id FROM kept_silences WHERE kind = 'cut_off') AS kept)`
)
