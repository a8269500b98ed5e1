-- A child of a gateway has a row in session_leases for each stretch in which it was
-- alive. Its protocol is 'child', and its listener is the gateway's id.

-- The device that it is a child of.
ALTER TABLE device_states ADD COLUMN gateway TEXT;
CREATE INDEX device_states_gateway ON device_states (gateway) WHERE gateway IS NOT NULL;

-- The topic filter that dry_ms is about; NULL is any topic.
ALTER TABLE device_states ADD COLUMN dry_topic TEXT;

-- The topic filter on which data was missed; NULL is any topic.
ALTER TABLE timeouts ADD COLUMN topic TEXT;

DROP VIEW devices;
CREATE VIEW devices AS
  -- One row per device; see device_states for the columns. While a device is
  -- connected, last_seen_at is that of its session, unless it is a child that has
  -- had no message since its gateway came back.
  SELECT client_id, state, reason, since_at,
    coalesce(CASE WHEN state IN ('online', 'stale') AND (gateway IS NULL OR dry_ms = 0)
      THEN (SELECT last_seen_at FROM session_leases WHERE id = session_id) END, last_seen_at) AS last_seen_at,
    group_name, flapping, rival_addr, remote_addr, username, session_id, node, seq, excused_ms, dry_ms, run_id
  FROM device_states;
