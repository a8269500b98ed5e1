CREATE TABLE broker_runs (
  -- One row per start of a broker.
  -- In every table, *_at is UTC text, YYYY-MM-DD HH:MM:SS.SSS, read from the
  -- wall clock. That clock can step, so order rows by id.
  id              INTEGER PRIMARY KEY,
  node            TEXT    NOT NULL,           -- the broker's name
  started_at      TEXT    NOT NULL,
  alive_at        TEXT    NOT NULL,           -- refreshed with every write, and every 5 s
  stopped_at      TEXT,                       -- NULL while running, and after a crash
  settled_at      TEXT,                       -- when a later run cleared up after it
  lost_records    INTEGER NOT NULL DEFAULT 0, -- dropped because the write queue was full
  last_session_id INTEGER NOT NULL DEFAULT 0, -- keeps ids from being reused after pruning
  last_seq        INTEGER NOT NULL DEFAULT 0, -- keeps device_states.seq rising
  batches         INTEGER NOT NULL DEFAULT 0, -- keeps a retried write from counting twice
  news            INTEGER NOT NULL DEFAULT 0  -- its last batch that changed a device
);

CREATE TABLE session_leases (
  -- One row per connection: granted at CONNECT, renewed by anything the device
  -- sends, ended for one reason.
  id           INTEGER PRIMARY KEY, -- rises in the order in which sessions began
  run_id       INTEGER NOT NULL,    -- broker_runs.id
  client_id    TEXT    NOT NULL,
  username     TEXT    NOT NULL,    -- '' if none was given
  remote_addr  TEXT    NOT NULL,
  listener     TEXT    NOT NULL,
  protocol     TEXT    NOT NULL,    -- MQTT '3.1', '3.1.1' or '5'
  keepalive_s  INTEGER NOT NULL,    -- the keepalive in force; 0 if there is none
  timeout_ms   INTEGER,             -- the silence that ends the session; NULL is unlimited
  connected_at TEXT    NOT NULL,
  last_seen_at TEXT    NOT NULL,    -- while connected, up to about a minute behind
  expires_at   TEXT,                -- last_seen_at + timeout_ms; NULL is unlimited
  ended_at     TEXT,                -- NULL while connected, like the next two
  duration_ms  INTEGER,             -- by the monotonic clock, unless the broker crashed
  end_reason   TEXT,                -- timeout, disconnect, connection_lost, taken_over, kicked,
                                    -- protocol_error, slow_consumer, shutdown or broker_crash
  last_packet    TEXT    NOT NULL DEFAULT '', -- such as PINGREQ
  longest_gap_ms INTEGER NOT NULL DEFAULT 0,  -- between two packets, leaving out those that span a stall
  sleep_ms       INTEGER NOT NULL DEFAULT 0,  -- how long a rule lets the device sleep after this end
  group_name     TEXT,                        -- the site or gateway that a rule put it in
  tool           BOOLEAN NOT NULL DEFAULT 0   -- 1 if a rule ignores it, or the broker made its id up
);
CREATE INDEX session_leases_client_id  ON session_leases (client_id);
CREATE INDEX session_leases_ended_at   ON session_leases (ended_at);
CREATE INDEX session_leases_end_reason ON session_leases (end_reason) WHERE end_reason IS NOT NULL;
CREATE INDEX session_leases_block_connected_at ON session_leases (
  -- With the next, tells which blocks of ids hold sessions of a given time.
  (id / 8192), connected_at);
CREATE INDEX session_leases_block_ended_at ON session_leases ((id / 8192), ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE timeouts (
  -- One row per silence that outlasted its limit.
  id           INTEGER PRIMARY KEY AUTOINCREMENT,
  session_id   INTEGER NOT NULL, -- session_leases.id
  client_id    TEXT    NOT NULL,
  kind         TEXT    NOT NULL, -- what was missed: keepalive (any packet), data or wake
  timeout_ms   INTEGER NOT NULL, -- the silence that was allowed
  last_seen_at TEXT    NOT NULL,
  last_packet  TEXT    NOT NULL, -- such as PINGREQ
  timed_out_at TEXT    NOT NULL,
  silent_ms    INTEGER NOT NULL, -- the silence that was measured, by the monotonic clock
  remote_addr  TEXT    NOT NULL,
  enforced     BOOLEAN NOT NULL, -- 1 if the device was disconnected, 0 if only observed
  node         TEXT    NOT NULL  -- the broker that found it
);
CREATE INDEX timeouts_client_id    ON timeouts (client_id);
CREATE INDEX timeouts_timed_out_at ON timeouts (timed_out_at);
CREATE INDEX timeouts_kind         ON timeouts (kind);
CREATE INDEX timeouts_block_timed_out_at ON timeouts ((id / 8192), timed_out_at);

CREATE TABLE stalls (
  -- One row per stretch in which the broker did not run, and so heard nobody.
  id          INTEGER PRIMARY KEY AUTOINCREMENT,
  run_id      INTEGER NOT NULL, -- broker_runs.id
  ended_at    TEXT    NOT NULL,
  duration_ms INTEGER NOT NULL  -- by the monotonic clock
);
CREATE INDEX stalls_ended_at ON stalls (ended_at);

CREATE VIEW unended_sessions AS
  -- The sessions with no recorded end, and the last moment at which each is
  -- known to have been open. If its broker has crashed, that is when it ended.
  SELECT id AS session_id, known_until,
    CAST(round((julianday(known_until) - julianday(connected_at)) * 86400000) AS INTEGER) AS known_ms
  FROM (
    SELECT id, connected_at,
      max(connected_at, last_seen_at,
          coalesce((SELECT alive_at FROM broker_runs WHERE broker_runs.id = run_id), '')) AS known_until
    FROM session_leases
    WHERE ended_at IS NULL
  );

CREATE TABLE device_states (
  -- One row per device, as of its last change. The view devices is fresher.
  client_id    TEXT    PRIMARY KEY,
  group_name   TEXT,             -- the site or gateway that a rule puts it in
  state        TEXT    NOT NULL, -- online, stale, sleeping, overdue or offline
  reason       TEXT,             -- why it is not online, in the words of end_reason
  since_at     TEXT    NOT NULL, -- when it entered the state
  seq          INTEGER NOT NULL, -- rises with every change
  flapping     BOOLEAN NOT NULL, -- 1 while it keeps dropping
  rival_addr   TEXT,             -- the other peer, while two fight over the id
  session_id   INTEGER NOT NULL, -- its latest session, which the next four are of
  node         TEXT    NOT NULL,
  username     TEXT    NOT NULL,
  remote_addr  TEXT    NOT NULL,
  last_seen_at TEXT    NOT NULL,
  excused_ms   INTEGER NOT NULL, -- how far downtime has put off its wake-up
  dry_ms       INTEGER NOT NULL, -- connected time without the data that a rule expects
  run_id       INTEGER NOT NULL, -- the run that wrote the row,
  batch        INTEGER NOT NULL  -- and in which of its batches
) WITHOUT ROWID;

CREATE VIEW devices AS
  -- One row per device; see device_states for the columns. While a device is
  -- connected, last_seen_at is that of its session.
  SELECT client_id, state, reason, since_at,
    coalesce(CASE WHEN state IN ('online', 'stale')
      THEN (SELECT last_seen_at FROM session_leases WHERE id = session_id) END, last_seen_at) AS last_seen_at,
    group_name, flapping, rival_addr, remote_addr, username, session_id, node, seq, excused_ms, dry_ms, run_id
  FROM device_states;

CREATE TABLE lock_history (
  -- One row per grant of a lock, written before its holder is told.
  token      INTEGER PRIMARY KEY, -- the fencing token; it rises across all names
  name       TEXT    NOT NULL,
  owner      TEXT    NOT NULL,    -- what the holder calls itself
  identity   TEXT    NOT NULL,    -- who it proved to be: user:NAME, token:NAME or anonymous
  request_id TEXT    NOT NULL,
  ttl_ms     INTEGER NOT NULL,
  granted_at TEXT    NOT NULL,
  expires_at TEXT    NOT NULL,    -- while held, heartbeats reach this a second or more late
  ended_at   TEXT,                -- NULL while held, like the next two
  end_reason TEXT,                -- released, expired, revoked or session_ended
  ended_by   TEXT                 -- the identity that revoked it
);
CREATE UNIQUE INDEX lock_history_held ON lock_history (name) WHERE ended_at IS NULL;
CREATE INDEX lock_history_name        ON lock_history (name);

CREATE VIEW locks AS
  -- The locks that are held now.
  SELECT name, owner, token, granted_at, expires_at, identity, ttl_ms FROM lock_history WHERE ended_at IS NULL;
