-- SQLite writes whole pages, and open sessions lie among ended ones. So what a ping changes
-- is kept in a narrow table, and session_leases becomes a view of both.
-- This file must follow all that alter session_leases as a table.

-- With this pragma, other views go on naming session_leases. Foreign keys follow the table.
PRAGMA legacy_alter_table = ON;
ALTER TABLE session_leases RENAME TO session_records;
PRAGMA legacy_alter_table = OFF;

-- The planner's statistics do not follow by themselves. ANALYZE makes their table, then reads it.
ANALYZE sqlite_schema;
UPDATE sqlite_stat1 SET tbl = 'session_records' WHERE tbl = 'session_leases';
ANALYZE sqlite_schema;

CREATE TABLE session_renewals (
  -- The latest that was heard on an open session. Read it through session_leases.
  -- A row means nothing once its session has ended.
  session_id INTEGER PRIMARY KEY,
  seen_ms    INTEGER NOT NULL, -- since 1970
  packet             NOT NULL, -- 0 for PINGREQ and 1 for PUBLISH, which take no room; else text
  gap_ms     INTEGER NOT NULL
);

CREATE VIEW session_leases AS
  -- One row per connection; see session_records for the columns. That table is behind
  -- in four of them while a session is open.
  SELECT id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
    timeout_ms, -- the silence that ends the session; NULL is unlimited
    connected_at,
    CAST(CASE WHEN ended_at IS NOT NULL THEN last_seen_at ELSE coalesce((
      SELECT strftime('%Y-%m-%d %H:%M:%f', seen_ms / 1000.0, 'unixepoch')
      FROM session_renewals WHERE session_id = id), last_seen_at) END AS TEXT) AS last_seen_at,
    CAST(CASE WHEN ended_at IS NOT NULL THEN expires_at ELSE coalesce((
      SELECT strftime('%Y-%m-%d %H:%M:%f', (seen_ms + timeout_ms) / 1000.0, 'unixepoch')
      FROM session_renewals WHERE session_id = id), expires_at) END AS TEXT) AS expires_at,
    ended_at, duration_ms, end_reason,
    CAST(CASE WHEN ended_at IS NOT NULL THEN last_packet ELSE coalesce((
      SELECT CASE packet WHEN 0 THEN 'PINGREQ' WHEN 1 THEN 'PUBLISH' ELSE packet END
      FROM session_renewals WHERE session_id = id), last_packet) END AS TEXT) AS last_packet,
    CAST(CASE WHEN ended_at IS NOT NULL THEN longest_gap_ms ELSE coalesce((
      SELECT gap_ms FROM session_renewals WHERE session_id = id), longest_gap_ms) END AS INTEGER) AS longest_gap_ms,
    sleep_ms, group_name, tool, expects_data, mqtt_client_id
  FROM session_records;

-- These are for changes by hand. keepwatch writes to the tables.
CREATE TRIGGER session_leases_insert INSTEAD OF INSERT ON session_leases BEGIN
  INSERT INTO session_records (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
    timeout_ms, connected_at, last_seen_at, expires_at, ended_at, duration_ms, end_reason,
    last_packet, longest_gap_ms, sleep_ms, group_name, tool, expects_data, mqtt_client_id)
  VALUES (new.id, new.run_id, new.client_id, new.username, new.remote_addr, new.listener, new.protocol, new.keepalive_s,
    new.timeout_ms, new.connected_at, new.last_seen_at, new.expires_at, new.ended_at, new.duration_ms, new.end_reason,
    coalesce(new.last_packet, ''), coalesce(new.longest_gap_ms, 0), coalesce(new.sleep_ms, 0), new.group_name,
    coalesce(new.tool, 0), coalesce(new.expects_data, 0), new.mqtt_client_id);
  DELETE FROM session_renewals WHERE session_id = last_insert_rowid() AND changes() > 0;
END;

CREATE TRIGGER session_leases_update INSTEAD OF UPDATE ON session_leases BEGIN
  UPDATE session_records SET (id, run_id, client_id, username, remote_addr, listener, protocol, keepalive_s,
    timeout_ms, connected_at, last_seen_at, expires_at, ended_at, duration_ms, end_reason,
    last_packet, longest_gap_ms, sleep_ms, group_name, tool, expects_data, mqtt_client_id)
  = (new.id, new.run_id, new.client_id, new.username, new.remote_addr, new.listener, new.protocol, new.keepalive_s,
    new.timeout_ms, new.connected_at, new.last_seen_at, new.expires_at, new.ended_at, new.duration_ms, new.end_reason,
    new.last_packet, new.longest_gap_ms, new.sleep_ms, new.group_name, new.tool, new.expects_data, new.mqtt_client_id)
  WHERE id = old.id;
  DELETE FROM session_renewals WHERE session_id IN (old.id, new.id) AND changes() > 0;
END;

CREATE TRIGGER session_leases_delete INSTEAD OF DELETE ON session_leases BEGIN
  DELETE FROM session_records WHERE id = old.id;
  DELETE FROM session_renewals WHERE session_id = old.id;
END;
