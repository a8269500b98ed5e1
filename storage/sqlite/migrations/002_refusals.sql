CREATE TABLE refusals (
  -- Refused connections. One row counts those of up to an hour that are alike.
  id          INTEGER PRIMARY KEY,
  client_id   TEXT    NOT NULL, -- '' if it is not known; like other text, cut at 256 bytes
  username    TEXT    NOT NULL, -- as the client gave it, and so not proved
  remote_addr TEXT    NOT NULL, -- of the latest
  reason      TEXT    NOT NULL, -- password, certificate, tls, client_id, protocol, proxy, limit, timeout or hook
  first_at    TEXT    NOT NULL,
  last_at     TEXT    NOT NULL,
  count       INTEGER NOT NULL,
  detail      TEXT    NOT NULL DEFAULT '', -- what was wrong with the latest
  host        TEXT    NOT NULL DEFAULT '', -- remote_addr without its port
  listener    TEXT    NOT NULL DEFAULT '', -- of the latest
  mixed       BOOLEAN NOT NULL DEFAULT 0,  -- 1 if it counts those for which there were no rows left
  node        TEXT    NOT NULL DEFAULT '', -- the broker that refused them
  run_id      INTEGER,                     -- the run that keeps the row up to date,
  serial      INTEGER                      -- and its number for the row
);
CREATE UNIQUE INDEX refusals_serial ON refusals (run_id, serial);
CREATE INDEX refusals_client_id     ON refusals (client_id);
CREATE INDEX refusals_host          ON refusals (host);
CREATE INDEX refusals_last_at       ON refusals (last_at);

CREATE TABLE denied_publishes (
  -- Publishes that the ACL denied. They are counted as refusals are, and the
  -- columns mean the same.
  id          INTEGER PRIMARY KEY,
  client_id   TEXT    NOT NULL,
  username    TEXT    NOT NULL,
  remote_addr TEXT    NOT NULL,
  topic       TEXT    NOT NULL, -- in a mixed row, that of the latest
  first_at    TEXT    NOT NULL,
  last_at     TEXT    NOT NULL,
  count       INTEGER NOT NULL,
  mixed       BOOLEAN NOT NULL,
  node        TEXT    NOT NULL,
  run_id      INTEGER NOT NULL,
  serial      INTEGER NOT NULL
);
CREATE UNIQUE INDEX denied_publishes_serial ON denied_publishes (run_id, serial);
CREATE INDEX denied_publishes_client_id     ON denied_publishes (client_id);
CREATE INDEX denied_publishes_last_at       ON denied_publishes (last_at);

CREATE TABLE protocol_errors (
  -- One row per session that ended as protocol_error.
  session_id INTEGER PRIMARY KEY, -- session_leases.id
  ended_at   TEXT NOT NULL,
  detail     TEXT NOT NULL        -- what the client did wrong
);
CREATE INDEX protocol_errors_ended_at ON protocol_errors (ended_at);

CREATE TABLE actions (
  -- One row per thing that an operator did.
  id          INTEGER PRIMARY KEY AUTOINCREMENT,
  acted_at    TEXT NOT NULL,
  actor       TEXT NOT NULL, -- token:NAME, anonymous, program, or what the program calls it
  remote_addr TEXT NOT NULL, -- where the request came from; '' if from within the broker
  action      TEXT NOT NULL, -- kick, forget, set_timeout, revoke or close_incident
  target_kind TEXT NOT NULL, -- client, lock or incident
  target      TEXT NOT NULL, -- its id or name
  detail      TEXT NOT NULL, -- such as the new timeout
  node        TEXT NOT NULL  -- the broker that was asked
);
CREATE INDEX actions_target   ON actions (target);
CREATE INDEX actions_acted_at ON actions (acted_at);
