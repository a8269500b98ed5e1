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

CREATE TABLE pruning (
  id        bigint PRIMARY KEY CHECK (id = 1),
  before_at timestamptz(3) NOT NULL
);
COMMENT ON TABLE pruning IS 'At most one row, once history has been pruned. The audit is complete from before_at on.';

-- Version 1 did not record when a device was forgotten or regrouped, nor keep
-- anything of a pruned session. This is what its rows still tell.
INSERT INTO membership_changes
SELECT s.client_id, 0, s.id, s.ended_at, TRUE, s.group_name, FALSE, NULL
FROM (SELECT DISTINCT client_id FROM session_leases) AS c
JOIN session_leases AS s ON s.id = (SELECT id FROM session_leases WHERE client_id = c.client_id AND NOT tool ORDER BY id DESC LIMIT 1)
WHERE EXISTS (SELECT 1 FROM device_states) AND NOT EXISTS (SELECT 1 FROM device_states WHERE client_id = c.client_id)
  AND s.ended_at IS NOT NULL;

INSERT INTO membership_changes
SELECT d.client_id, 0, s.id, coalesce((SELECT max(alive_at) FROM broker_runs), d.since_at), TRUE, s.group_name, TRUE, d.group_name
FROM device_states AS d JOIN session_leases AS s ON s.id = d.session_id
WHERE s.group_name IS DISTINCT FROM d.group_name;

INSERT INTO last_pruned_sessions
SELECT client_id, session_id, run_id, 0, since_at, since_at, since_at, 'disconnect', 0, group_name, FALSE, NULL
FROM device_states AS d
WHERE state IN ('offline', 'overdue') AND NOT EXISTS (SELECT 1 FROM session_leases WHERE id = d.session_id);
