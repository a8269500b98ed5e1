CREATE TABLE ignored_devices (
  client_id    text COLLATE "C" PRIMARY KEY,
  group_name   text,
  state        text NOT NULL,
  reason       text,
  since_at     timestamptz(3) NOT NULL,
  seq          bigint NOT NULL,
  flapping     boolean NOT NULL,
  rival_addr   text,
  session_id   bigint NOT NULL,
  node         text NOT NULL,
  username     text NOT NULL,
  remote_addr  text NOT NULL,
  last_seen_at timestamptz(3) NOT NULL,
  excused_ms   bigint NOT NULL,
  dry_ms       bigint NOT NULL,
  dry_topic    text,
  gateway      text,
  run_id       bigint NOT NULL,
  batch        bigint NOT NULL
);
COMMENT ON TABLE ignored_devices IS 'One row per device that an ignore rule has taken out of device_states. It means nothing while the device is back there.';
