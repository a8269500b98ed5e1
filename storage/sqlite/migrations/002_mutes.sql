CREATE TABLE mutes (
  -- One row per stretch of maintenance. With no client_id and no group_name, it
  -- covers everything.
  id         INTEGER PRIMARY KEY,
  client_id  TEXT,
  children   BOOLEAN NOT NULL, -- the client is a gateway, so client_id/… is covered too
  group_name TEXT,
  starts_at  TEXT    NOT NULL,
  ends_at    TEXT    NOT NULL, -- an unmute moves it; equal to starts_at if it never began
  reason     TEXT    NOT NULL,
  created_at TEXT    NOT NULL,
  muted_by   TEXT    NOT NULL, -- this and the next are as actor in actions
  unmuted_by TEXT
);
CREATE INDEX mutes_ends_at ON mutes (ends_at);
