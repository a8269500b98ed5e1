package storage

import (
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A later state of a session replaces an earlier one, but its end is final, except
// that a child's timeout gives way to the finding that its gateway was dead.
// connected_at changes only when the wall clock has stepped.
var insertSessions = stmt.NewInsert("session_leases", `
	id, run_id, client_id, mqtt_client_id, username, remote_addr, listener, protocol, group_name, tool, expects_data, keepalive_s,
	connected_at, last_seen_at, last_packet, longest_gap_ms, timeout_ms, expires_at,
	ended_at, duration_ms, end_reason, sleep_ms`, `
	ON CONFLICT (id) DO UPDATE SET
		connected_at = excluded.connected_at,
		last_seen_at = excluded.last_seen_at,
		last_packet  = excluded.last_packet,
		longest_gap_ms = excluded.longest_gap_ms,
		group_name   = excluded.group_name,
		tool         = excluded.tool,
		expects_data = excluded.expects_data,
		keepalive_s  = excluded.keepalive_s,
		timeout_ms   = excluded.timeout_ms,
		expires_at   = excluded.expires_at,
		ended_at     = excluded.ended_at,
		duration_ms  = excluded.duration_ms,
		end_reason   = excluded.end_reason,
		sleep_ms     = excluded.sleep_ms
	WHERE session_leases.ended_at IS NULL OR session_leases.end_reason = 'timeout' AND excluded.end_reason = 'gateway'`)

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
