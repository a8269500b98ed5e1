CREATE INDEX session_leases_silences ON session_leases (
  -- Finds the silences of one group or host around a time.
  (coalesce(group_name, rtrim(remote_addr, '0123456789'))), ended_at)
  WHERE (end_reason IN ('timeout', 'connection_lost', 'taken_over') AND sleep_ms = 0 AND NOT tool) IS TRUE;
CREATE INDEX timeouts_wake_session_id   ON timeouts (kind, session_id)   WHERE kind = 'wake';
CREATE INDEX timeouts_wake_timed_out_at ON timeouts (kind, timed_out_at) WHERE kind = 'wake';

CREATE TABLE kept_silences (
  -- What pruning has saved of old sessions and timeouts, because an incident that
  -- had not ended by then may depend on it. One row per silence.
  session_id   INTEGER NOT NULL,    -- this and the next five are as in session_leases
  run_id       INTEGER NOT NULL,
  client_id    TEXT    NOT NULL,
  remote_addr  TEXT    NOT NULL,
  group_name   TEXT,
  last_seen_at TEXT    NOT NULL,
  kind         TEXT    NOT NULL,    -- quiet, lost, asleep (a missed wake-up) or cut_off (by its broker's end)
  noticed_at   TEXT    NOT NULL,
  back_at      TEXT,                -- when the device next connected, if it had by the last pruning
  left_at      TEXT,                -- likewise, when it was forgotten or ignored
  PRIMARY KEY (session_id, noticed_at)
);
CREATE INDEX kept_silences_noticed_at ON kept_silences (noticed_at);

CREATE TABLE incident_closures (
  -- One row per incident that an operator closed. Pruning leaves these alone.
  incident  TEXT PRIMARY KEY, -- its id
  closed_at TEXT NOT NULL,
  closed_by TEXT NOT NULL     -- who they proved to be
) WITHOUT ROWID;

CREATE TABLE restored_runs (
  -- One row per run that was running when a backup was taken. Only the backup has
  -- the row, and there the run's stopped_at is the last time that it had written.
  run_id INTEGER PRIMARY KEY -- broker_runs.id
);
