-- A child of a gateway has a row in session_leases for each stretch in which it was
-- alive. Its protocol is 'child', and its listener is the gateway's id.

-- The device that it is a child of.
ALTER TABLE device_states ADD COLUMN gateway text COLLATE "C";
CREATE INDEX device_states_gateway ON device_states (gateway) WHERE gateway IS NOT NULL;

-- The topic filter that dry_ms is about; NULL is any topic.
ALTER TABLE device_states ADD COLUMN dry_topic text;

-- The topic filter on which data was missed; NULL is any topic.
ALTER TABLE timeouts ADD COLUMN topic text;

-- A child that has had no message since its gateway came back keeps its own last_seen_at.
CREATE OR REPLACE VIEW devices AS
  SELECT client_id, state, reason, since_at,
    coalesce(CASE WHEN state IN ('online', 'stale') AND (gateway IS NULL OR dry_ms = 0) THEN (
      SELECT greatest(s.last_seen_at, CASE WHEN s.ended_at IS NULL THEN r.alive_at - s.timeout_ms * interval '1 millisecond' END)
      FROM session_leases AS s JOIN broker_runs AS r ON r.id = s.run_id WHERE s.id = session_id) END, last_seen_at) AS last_seen_at,
    group_name, flapping, rival_addr, remote_addr, username, session_id, node, seq, excused_ms, dry_ms, run_id
  FROM device_states;
