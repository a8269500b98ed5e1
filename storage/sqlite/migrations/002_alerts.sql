CREATE TABLE alerts (
  -- Problems that lasted long enough to tell someone.
  id            INTEGER PRIMARY KEY, -- as receivers know it
  name          TEXT    NOT NULL,    -- of the entry in the config that selected it
  kind          TEXT    NOT NULL,    -- offline, stale, overdue, never_seen, flapping, id_conflict, refused, incident or broker
  group_name    TEXT    NOT NULL,    -- '' if it has none
  client_id     TEXT    NOT NULL,    -- '' unless it is about one device or gateway
  fired_at      TEXT    NOT NULL,
  resolved_at   TEXT,                -- NULL while it is open
  began_at      TEXT,                -- when the problem did
  subject       TEXT    NOT NULL DEFAULT '', -- how a broker recognizes the problem after a restart
  text          TEXT    NOT NULL DEFAULT '',
  resolved_text TEXT    NOT NULL DEFAULT '',
  link          TEXT    NOT NULL DEFAULT '', -- to the dashboard
  node          TEXT    NOT NULL DEFAULT ''  -- the broker that fired it
);
CREATE INDEX alerts_resolved_at ON alerts (resolved_at);

CREATE TABLE alert_devices (
  -- The devices that an alert is about.
  alert_id  INTEGER NOT NULL,
  client_id TEXT    NOT NULL,
  PRIMARY KEY (alert_id, client_id)
) WITHOUT ROWID;
CREATE INDEX alert_devices_client_id ON alert_devices (client_id);

CREATE TABLE alert_deliveries (
  -- One row for each message to each receiver.
  alert_id INTEGER NOT NULL,
  receiver TEXT    NOT NULL, -- such as webhook; never its URL
  event    TEXT    NOT NULL, -- firing or resolved
  state    TEXT    NOT NULL, -- pending, delivered or dropped
  attempts INTEGER NOT NULL,
  tried_at TEXT,             -- the latest attempt
  error    TEXT    NOT NULL, -- why that failed, or why the message was dropped
  PRIMARY KEY (alert_id, receiver, event)
) WITHOUT ROWID;
CREATE INDEX alert_deliveries_pending ON alert_deliveries (alert_id) WHERE state = 'pending';

CREATE TABLE alert_sender (
  -- The run that sends alerts, or last did; 0 if it has resigned. There is at most one row.
  id     INTEGER PRIMARY KEY CHECK (id = 1),
  run_id INTEGER NOT NULL
);
