package storage

import "time"

// A later state of a session replaces an earlier one, but its end is final.
// connected_at changes only when the wall clock has stepped.
var insertSessions = newInsert("session_leases", `
	id, run_id, client_id, username, remote_addr, listener, protocol, group_name, tool, keepalive_s,
	connected_at, last_seen_at, last_packet, longest_gap_ms, timeout_ms, expires_at,
	ended_at, duration_ms, end_reason, sleep_ms`, `
	ON CONFLICT (id) DO UPDATE SET
		connected_at = excluded.connected_at,
		last_seen_at = excluded.last_seen_at,
		last_packet  = excluded.last_packet,
		longest_gap_ms = excluded.longest_gap_ms,
		group_name   = excluded.group_name,
		tool         = excluded.tool,
		keepalive_s  = excluded.keepalive_s,
		timeout_ms   = excluded.timeout_ms,
		expires_at   = excluded.expires_at,
		ended_at     = excluded.ended_at,
		duration_ms  = excluded.duration_ms,
		end_reason   = excluded.end_reason,
		sleep_ms     = excluded.sleep_ms
	WHERE session_leases.ended_at IS NULL`)

func openSessionRow(runID int64, s Session) row {
	return newRow().lease(runID, s).null().null().null().int(0).done()
}

func endedSessionRow(runID int64, s Session) row {
	return newRow().lease(runID, s).time(s.EndedAt).millis(s.Duration).text(string(s.EndReason)).millis(s.Sleep).done()
}

// lease appends the columns that an open session has.
func (r row) lease(runID int64, s Session) row {
	r = r.int(s.ID).int(runID).text(s.ClientID).text(s.Username).text(s.RemoteAddr).text(s.Listener).
		text(s.Protocol.String()).optional(s.Group).bool(s.Tool).int(int64(s.Keepalive / time.Second)).
		time(s.ConnectedAt).time(s.LastSeenAt).text(s.LastPacket).millis(s.LongestGap)
	if s.Timeout == 0 {
		return r.null().null()
	}
	return r.millis(s.Timeout).time(s.ExpiresAt())
}

var insertTimeouts = newInsert("timeouts", `
	session_id, client_id, kind, timeout_ms, last_seen_at, last_packet,
	timed_out_at, silent_ms, remote_addr, enforced, node`, "")

func timeoutRow(node string, t Timeout) row {
	return newRow().
		int(t.SessionID).text(t.ClientID).text(string(t.Kind)).millis(t.Limit).
		time(t.LastSeenAt).text(t.LastPacket).
		time(t.TimedOutAt).millis(t.Silence).text(t.RemoteAddr).bool(t.Enforced).text(node).done()
}

var insertStalls = newInsert("stalls", "run_id, ended_at, duration_ms", "")

func stallRow(runID int64, s Stall) row {
	return newRow().int(runID).time(s.EndedAt).millis(s.Duration).done()
}
