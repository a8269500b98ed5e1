CREATE TABLE alerts (
  id            bigint PRIMARY KEY,
  name          text NOT NULL,
  kind          text NOT NULL,
  group_name    text COLLATE "C" NOT NULL,
  client_id     text COLLATE "C" NOT NULL,
  fired_at      timestamptz(3) NOT NULL,
  resolved_at   timestamptz(3),
  began_at      timestamptz(3),
  subject       text NOT NULL DEFAULT '',
  text          text NOT NULL DEFAULT '',
  resolved_text text NOT NULL DEFAULT '',
  link          text NOT NULL DEFAULT '',
  node          text NOT NULL DEFAULT ''
);
CREATE INDEX alerts_resolved_at ON alerts (resolved_at);
COMMENT ON TABLE alerts IS 'Problems that lasted long enough to tell someone.';

CREATE TABLE alert_devices (
  alert_id  bigint NOT NULL,
  client_id text COLLATE "C" NOT NULL,
  PRIMARY KEY (alert_id, client_id)
);
CREATE INDEX alert_devices_client_id ON alert_devices (client_id);
COMMENT ON TABLE alert_devices IS 'The devices that an alert is about.';

CREATE TABLE alert_deliveries (
  alert_id bigint NOT NULL,
  receiver text COLLATE "C" NOT NULL,
  event    text COLLATE "C" NOT NULL,
  state    text NOT NULL,
  attempts bigint NOT NULL,
  tried_at timestamptz(3),
  error    text NOT NULL,
  PRIMARY KEY (alert_id, receiver, event)
);
CREATE INDEX alert_deliveries_pending ON alert_deliveries (alert_id) WHERE state = 'pending';
COMMENT ON TABLE alert_deliveries IS 'One row for each message to each receiver.';

CREATE TABLE alert_sender (
  id     bigint PRIMARY KEY CHECK (id = 1),
  run_id bigint NOT NULL
);
COMMENT ON TABLE alert_sender IS 'The run that sends alerts, or last did; 0 if it has resigned. There is at most one row.';
