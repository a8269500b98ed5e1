CREATE TABLE membership_changes (
  client_id    text COLLATE "C" NOT NULL,
  seq          bigint NOT NULL,
  session_id   bigint NOT NULL,
  changed_at   timestamptz(3) NOT NULL,
  was_in_fleet boolean NOT NULL,
  old_group    text,
  in_fleet     boolean NOT NULL,
  group_name   text,
  PRIMARY KEY (client_id, seq)
);
COMMENT ON TABLE membership_changes IS 'One row each time that a device left the fleet, was taken back, or changed its group.';

CREATE TABLE last_pruned_sessions (
  client_id    text COLLATE "C" PRIMARY KEY,
  id           bigint NOT NULL,
  run_id       bigint NOT NULL,
  keepalive_s  bigint NOT NULL,
  connected_at timestamptz(3) NOT NULL,
  last_seen_at timestamptz(3) NOT NULL,
  ended_at     timestamptz(3) NOT NULL,
  end_reason   text NOT NULL,
  sleep_ms     bigint NOT NULL,
  group_name   text,
  tool         boolean NOT NULL,
  overdue_at   timestamptz(3)
);
COMMENT ON TABLE last_pruned_sessions IS 'One row per device, with what uptime needs of the last of its sessions that was pruned.';

-- Pruning an audit at version 1 has made this table already.
CREATE TABLE IF NOT EXISTS pruning (
  id        bigint PRIMARY KEY CHECK (id = 1),
  before_at timestamptz(3) NOT NULL
);
COMMENT ON TABLE pruning IS 'At most one row, once history has been pruned. The audit is complete from before_at on.';

CREATE INDEX session_leases_block_connected_at ON session_leases (
  -- Tells which blocks of ids hold sessions of a given time. The expression is the last
  -- id of a block: of 32,768 ids that were counted, or of 5 hours of ids from the clock.
  (id | CASE WHEN id < 68719476736 THEN 32767 ELSE 68719476735 END) DESC, connected_at);
CREATE INDEX session_leases_block_ended_at ON session_leases (
  -- Finds the few sessions of a block that lasted until a much later time.
  (id | CASE WHEN id < 68719476736 THEN 32767 ELSE 68719476735 END) DESC, coalesce(ended_at, 'infinity'));
CREATE INDEX timeouts_block_timed_out_at ON timeouts (
  (id | CASE WHEN id < 68719476736 THEN 32767 ELSE 68719476735 END) DESC, timed_out_at);
