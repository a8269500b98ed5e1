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

-- Pruning an audit at version 1 has made this table already.
CREATE TABLE IF NOT EXISTS pruning (
  -- At most one row, once history has been pruned.
  id        INTEGER PRIMARY KEY CHECK (id = 1),
  before_at TEXT NOT NULL -- the audit is complete from this time on
);
