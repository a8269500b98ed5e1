CREATE TABLE mutes (
  id         bigint PRIMARY KEY,
  client_id  text COLLATE "C",
  children   boolean NOT NULL,
  group_name text COLLATE "C",
  starts_at  timestamptz(3) NOT NULL,
  ends_at    timestamptz(3) NOT NULL,
  reason     text NOT NULL,
  created_at timestamptz(3) NOT NULL,
  muted_by   text NOT NULL,
  unmuted_by text
);
CREATE INDEX mutes_ends_at ON mutes (ends_at);
COMMENT ON TABLE mutes IS 'One row per stretch of maintenance. With no client_id and no group_name, it covers everything.';
