CREATE TABLE ignored_devices (
  -- One row per device that an ignore rule has taken out of device_states, so that
  -- it can return. A row means nothing while the device is in device_states.
  client_id    TEXT    PRIMARY KEY, -- this and the rest are as in device_states
  group_name   TEXT,
  state        TEXT    NOT NULL,
  reason       TEXT,
  since_at     TEXT    NOT NULL,
  seq          INTEGER NOT NULL,
  flapping     BOOLEAN NOT NULL,
  rival_addr   TEXT,
  session_id   INTEGER NOT NULL,
  node         TEXT    NOT NULL,
  username     TEXT    NOT NULL,
  remote_addr  TEXT    NOT NULL,
  last_seen_at TEXT    NOT NULL,
  excused_ms   INTEGER NOT NULL,
  dry_ms       INTEGER NOT NULL,
  dry_topic    TEXT,
  gateway      TEXT,
  run_id       INTEGER NOT NULL,
  batch        INTEGER NOT NULL
) WITHOUT ROWID;
