CREATE TABLE late_wakes (
  session_id   bigint NOT NULL,
  client_id    text COLLATE "C" NOT NULL,
  last_seen_at timestamptz(3) NOT NULL,
  timed_out_at timestamptz(3) NOT NULL,
  back_at      timestamptz(3) NOT NULL,
  PRIMARY KEY (session_id, timed_out_at)
);
CREATE INDEX late_wakes_back_at   ON late_wakes (back_at);
CREATE INDEX late_wakes_client_id ON late_wakes (client_id, back_at);
COMMENT ON TABLE late_wakes IS 'One row each time that a sleeper became overdue while its session was open, and that outage ended before the session did.';
