CREATE INDEX session_leases_silences ON session_leases (
  -- Finds the silences of one group or host around a time.
  (coalesce(group_name, rtrim(remote_addr, '0123456789'))), ended_at)
  WHERE (end_reason IN ('timeout', 'connection_lost', 'taken_over') AND sleep_ms = 0 AND NOT tool) IS TRUE;
CREATE INDEX timeouts_wake_session_id   ON timeouts (kind, session_id)   WHERE kind = 'wake';
CREATE INDEX timeouts_wake_timed_out_at ON timeouts (kind, timed_out_at) WHERE kind = 'wake';

CREATE TABLE kept_silences (
  session_id   bigint NOT NULL,
  run_id       bigint NOT NULL,
  client_id    text COLLATE "C" NOT NULL,
  remote_addr  text COLLATE "C" NOT NULL,
  group_name   text,
  last_seen_at timestamptz(3) NOT NULL,
  kind         text NOT NULL,
  noticed_at   timestamptz(3) NOT NULL,
  back_at      timestamptz(3),
  left_at      timestamptz(3),
  PRIMARY KEY (session_id, noticed_at)
);
CREATE INDEX kept_silences_noticed_at ON kept_silences (noticed_at);
COMMENT ON TABLE kept_silences IS 'What pruning has saved of old sessions and timeouts, because an incident that had not ended by then may depend on it.';

CREATE TABLE incident_closures (
  incident  text PRIMARY KEY,
  closed_at timestamptz(3) NOT NULL,
  closed_by text NOT NULL
);
COMMENT ON TABLE incident_closures IS 'One row per incident that an operator closed.';

CREATE TABLE restored_runs (
  run_id bigint PRIMARY KEY
);
COMMENT ON TABLE restored_runs IS 'One row per run that was running when the backup was taken that this audit comes from.';
