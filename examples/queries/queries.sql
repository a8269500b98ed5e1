-- Questions to put to the audit, with the broker running or stopped:
--
--   sqlite3 -readonly -box keepwatch.db < examples/queries/queries.sql
--
-- Times are UTC text, so they compare directly with datetime().
-- docs/schema.md describes the tables.

-- Who timed out in the last hour?
SELECT timed_out_at, client_id, last_packet, silent_ms
FROM timeouts
WHERE timed_out_at > datetime('now', '-1 hour')
ORDER BY timed_out_at DESC;

-- Which devices timed out most often this week?
-- (The + keeps SQLite from reading all of history in client order.)
SELECT client_id, count(*) AS timeouts
FROM timeouts
WHERE timed_out_at > datetime('now', '-7 days') AND enforced
GROUP BY +client_id
ORDER BY timeouts DESC, client_id
LIMIT 10;

-- What happened to gw-07?
SELECT connected_at, last_seen_at, duration_ms / 1000 AS duration_s, end_reason
FROM session_leases
WHERE client_id = 'gw-07'
ORDER BY id DESC
LIMIT 20;

-- Who is connected?
-- (After a crash, these rows stay open until a broker starts again.)
SELECT client_id, remote_addr, connected_at, coalesce(expires_at, 'never') AS expires_at
FROM session_leases
WHERE ended_at IS NULL
ORDER BY id;

-- Which devices are missing, and since when?
SELECT client_id, group_name, state, reason, last_seen_at
FROM devices
WHERE state = 'overdue' OR state = 'offline' AND reason <> 'disconnect'
ORDER BY last_seen_at DESC;

-- Why did sessions end in the last day?
SELECT end_reason, count(*) AS sessions
FROM session_leases
WHERE ended_at > datetime('now', '-1 day')
GROUP BY +end_reason
ORDER BY sessions DESC, end_reason;

-- Whom would an observed policy have cut off in the last day?
SELECT timed_out_at, client_id, timeout_ms
FROM timeouts
WHERE timed_out_at > datetime('now', '-1 day') AND kind = 'keepalive' AND NOT enforced
ORDER BY timed_out_at DESC;

-- Did the broker itself stall in the last day?
SELECT ended_at, duration_ms
FROM stalls
WHERE ended_at > datetime('now', '-1 day')
ORDER BY ended_at DESC;

-- Is the audit complete?
SELECT id, node, lost_records,
  CASE
    WHEN stopped_at IS NOT NULL THEN 'stopped'
    WHEN id = max(id) OVER () AND alive_at > datetime('now', '-1 minute') THEN 'running'
    ELSE 'crashed'
  END AS state
FROM broker_runs
ORDER BY id DESC;
