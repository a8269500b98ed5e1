package storage

import (
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// sessionInserts write sessions. A later state of one replaces an earlier one, but its end
// is final, except that a child's timeout gives way to the finding that its gateway was dead.
type sessionInserts struct{ write, renew stmt.Insert }

const (
	heardColumns = " last_seen_at last_packet longest_gap_ms expires_at"
	termsColumns = " keepalive_s timeout_ms sleep_ms tool expects_data"
	endColumns   = " ended_at duration_ms end_reason"
	// SQLite rewrites the indexes of every column that a statement sets, even to the value
	// that it had. So the usual statements leave out what seldom changes: the group, and
	// connected_at, which changes only when the wall clock has stepped.
	startColumns = " connected_at group_name"
)

func newSessionInserts(table string) sessionInserts {
	const all = heardColumns + termsColumns + endColumns + startColumns
	replace := upsertSessions(table, all, "TRUE")
	write := upsertSessions(table, heardColumns+termsColumns+endColumns, unchanged(startColumns)).OrElse(replace)
	if table == stmt.SessionRecords { // whose page a mere ping must leave alone
		return sessionInserts{write, upsertSessions(table, all, "NOT "+unchanged(termsColumns+startColumns))}
	}
	return sessionInserts{write, write}
}

// unchanged is SQL for whether an upsert brings the values that a session has.
func unchanged(columns string) string {
	var same []string
	for c := range strings.FieldsSeq(columns) {
		same = append(same, "s."+c+" IS NOT DISTINCT FROM excluded."+c)
	}
	return "(" + strings.Join(same, " AND ") + ")"
}

// upsertSessions inserts sessions. Of one that is there and meets cond, it sets the given columns.
func upsertSessions(table, columns, cond string) stmt.Insert {
	var set []string
	for c := range strings.FieldsSeq(columns) {
		set = append(set, c+" = excluded."+c)
	}
	return stmt.NewInsert(table+" AS s", `
		id, run_id, client_id, mqtt_client_id, username, remote_addr, listener, protocol, group_name, tool, expects_data, keepalive_s,
		connected_at, last_seen_at, last_packet, longest_gap_ms, timeout_ms, expires_at,
		ended_at, duration_ms, end_reason, sleep_ms`, `
		ON CONFLICT (id) DO UPDATE SET `+strings.Join(set, ", ")+`
		WHERE `+cond+` AND (s.ended_at IS NULL OR s.end_reason = 'timeout' AND excluded.end_reason = 'gateway')`)
}

func openSessionRow(runID int64, s Session) stmt.Row {
	return appendLease(stmt.NewRow(), runID, s).Null().Null().Null().Millis(s.Sleep).Done()
}

func endedSessionRow(runID int64, s Session) stmt.Row {
	return appendLease(stmt.NewRow(), runID, s).Time(s.EndedAt).Millis(s.Duration).Text(string(s.EndReason)).Millis(s.Sleep).Done()
}

// appendLease appends the columns that an open session has.
func appendLease(r stmt.Row, runID int64, s Session) stmt.Row {
	r = r.Int(s.ID).Int(runID).Text(s.ClientID).Optional(s.MQTTClientID).Text(s.Username).Text(s.RemoteAddr).Text(s.Listener).
		Text(s.Protocol.String()).Optional(s.Group).Bool(s.NonDevice).Bool(s.ExpectsData).Int(int64(s.Keepalive / time.Second)).
		Time(s.ConnectedAt).Time(s.LastSeenAt).Text(s.LastPacket).Millis(s.LongestGap)
	if s.Timeout == 0 {
		return r.Null().Null()
	}
	return r.Millis(s.Timeout).Time(s.ExpiresAt())
}

var insertTimeouts = stmt.NewInsert("timeouts", `
	session_id, client_id, kind, timeout_ms, last_seen_at, last_packet,
	timed_out_at, silent_ms, remote_addr, enforced, node, topic`, "")

func timeoutRow(node string, t Timeout) stmt.Row {
	return stmt.NewRow().
		Int(t.SessionID).Text(t.ClientID).Text(string(t.Kind)).Millis(t.Limit).
		Time(t.LastSeenAt).Text(t.LastPacket).
		Time(t.TimedOutAt).Millis(t.Silence).Text(t.RemoteAddr).Bool(t.Enforced).Text(node).Optional(t.Topic).Done()
}

var insertStalls = stmt.NewInsert("stalls", "run_id, ended_at, duration_ms", "")

func stallRow(runID int64, s Stall) stmt.Row {
	return stmt.NewRow().Int(runID).Time(s.EndedAt).Millis(s.Duration).Done()
}

var insertNotices = stmt.NewInsert("notices", "kind, client_id, session_id, posted_at, run_id, batch", "")
