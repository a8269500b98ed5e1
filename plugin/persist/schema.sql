-- Version 1 of the file of MQTT state. Times are Unix milliseconds. Properties and
-- subscription identifiers are encoded as in MQTT 5. A checksum is the CRC-32C of
-- the rest of its row.

CREATE TABLE sessions (
  id          INTEGER PRIMARY KEY,
  client_id   TEXT NOT NULL,
  username    TEXT NOT NULL,
  remote_addr TEXT NOT NULL,
  listener    TEXT NOT NULL,
  protocol    INTEGER NOT NULL, -- 3, 4 or 5
  clean       INTEGER NOT NULL,
  expiry_s    INTEGER NOT NULL, -- 4294967295 is for ever
  left_at     INTEGER NOT NULL, -- 0 while the client is connected
  checksum    INTEGER NOT NULL
);

CREATE TABLE subscriptions (
  session_id          INTEGER NOT NULL,
  filter              TEXT NOT NULL,
  identifier          INTEGER NOT NULL, -- 0 for none
  qos                 INTEGER NOT NULL,
  retain_handling     INTEGER NOT NULL,
  no_local            INTEGER NOT NULL,
  retain_as_published INTEGER NOT NULL,
  checksum            INTEGER NOT NULL,
  PRIMARY KEY (session_id, filter)
) WITHOUT ROWID;

-- Each queued message, once for all the queues that it is in.
CREATE TABLE messages (
  id         INTEGER PRIMARY KEY,
  topic      TEXT NOT NULL,
  origin     TEXT NOT NULL,    -- the publisher's client id
  created_at INTEGER NOT NULL,
  expires_at INTEGER NOT NULL, -- 0 for never
  qos        INTEGER NOT NULL,
  retain     INTEGER NOT NULL,
  properties BLOB NOT NULL,
  payload    BLOB NOT NULL,
  checksum   INTEGER NOT NULL
);

-- The sessions' queues, in order of id.
CREATE TABLE deliveries (
  id          INTEGER PRIMARY KEY,
  session_id  INTEGER NOT NULL,
  message_id  INTEGER NOT NULL, -- 0 once only PUBREL is due
  identifiers BLOB NOT NULL,
  packet_id   INTEGER NOT NULL,
  qos         INTEGER NOT NULL,
  retain      INTEGER NOT NULL,
  sent        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL
);

-- QoS 2 messages that a client has published and not yet released.
CREATE TABLE receipts (
  session_id INTEGER NOT NULL,
  packet_id  INTEGER NOT NULL,
  checksum   INTEGER NOT NULL,
  PRIMARY KEY (session_id, packet_id)
) WITHOUT ROWID;

-- One for a topic at most. An index of topics would cost a page for each message written.
CREATE TABLE retained (
  id         INTEGER PRIMARY KEY,
  topic      TEXT NOT NULL,
  origin     TEXT NOT NULL,
  created_at INTEGER NOT NULL,
  expires_at INTEGER NOT NULL,
  qos        INTEGER NOT NULL,
  retain     INTEGER NOT NULL,
  properties BLOB NOT NULL,
  payload    BLOB NOT NULL,
  checksum   INTEGER NOT NULL
);

-- Wills that are retained or delayed.
CREATE TABLE wills (
  id          INTEGER PRIMARY KEY,
  session_id  INTEGER NOT NULL, -- that it waits in if it is delayed, or else 0
  client_id   TEXT NOT NULL,
  username    TEXT NOT NULL,
  remote_addr TEXT NOT NULL,
  listener    TEXT NOT NULL,
  protocol    INTEGER NOT NULL,
  topic       TEXT NOT NULL,
  lifetime_s  INTEGER NOT NULL, -- its Message Expiry Interval
  delay_s     INTEGER NOT NULL,
  qos         INTEGER NOT NULL,
  retain      INTEGER NOT NULL,
  properties  BLOB NOT NULL,
  payload     BLOB NOT NULL,
  checksum    INTEGER NOT NULL
);

-- At most one row.
CREATE TABLE broker (
  id          INTEGER PRIMARY KEY,
  alive_until INTEGER NOT NULL, -- after a crash, when connected clients are taken to have left
  checksum    INTEGER NOT NULL
);
