CREATE TABLE membership_changes (
  -- One row each time that a device left the fleet, was taken back, or changed
  -- its group. From a session until the next, a device is where that session's
  -- group_name and tool say, unless that session has rows here.
  client_id    TEXT    NOT NULL,
  seq          INTEGER NOT NULL, -- as in device_states
  session_id   INTEGER NOT NULL, -- its latest session at the time
  changed_at   TEXT    NOT NULL,
  was_in_fleet BOOLEAN NOT NULL,
  old_group    TEXT,
  in_fleet     BOOLEAN NOT NULL, -- 0 if it was forgotten, or a rule began to ignore it
  group_name   TEXT,
  PRIMARY KEY (client_id, seq)
) WITHOUT ROWID;

CREATE TABLE last_pruned_sessions (
  -- One row per device, with what uptime needs of the last of its sessions that
  -- was pruned. That tells whether it was down or asleep until its next.
  client_id    TEXT    PRIMARY KEY,
  id           INTEGER NOT NULL, -- this and the next nine are as in session_leases
  run_id       INTEGER NOT NULL,
  keepalive_s  INTEGER NOT NULL,
  connected_at TEXT    NOT NULL,
  last_seen_at TEXT    NOT NULL,
  ended_at     TEXT    NOT NULL,
  end_reason   TEXT    NOT NULL,
  sleep_ms     INTEGER NOT NULL,
  group_name   TEXT,
  tool         BOOLEAN NOT NULL,
  overdue_at   TEXT              -- when it failed to wake, if that timeout is pruned too
) WITHOUT ROWID;

CREATE TABLE pruning (
  -- At most one row, once history has been pruned.
  id        INTEGER PRIMARY KEY CHECK (id = 1),
  before_at TEXT NOT NULL -- the audit is complete from this time on
);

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
