CREATE TABLE late_wakes (
  -- One row each time that a sleeper became overdue while its session was open,
  -- and that outage ended before the session did.
  session_id   INTEGER NOT NULL, -- this and the next three are as in timeouts
  client_id    TEXT    NOT NULL,
  last_seen_at TEXT    NOT NULL,
  timed_out_at TEXT    NOT NULL,
  back_at      TEXT    NOT NULL, -- when it was heard again, or its rule was removed
  PRIMARY KEY (session_id, timed_out_at)
) WITHOUT ROWID;
CREATE INDEX late_wakes_back_at   ON late_wakes (back_at);
CREATE INDEX late_wakes_client_id ON late_wakes (client_id, back_at);
