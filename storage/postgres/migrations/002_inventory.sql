CREATE TABLE inventory (
  client_id  text COLLATE "C" PRIMARY KEY,
  name       text,
  group_name text,
  rule_group text,
  labels     text,
  listed_at  timestamptz(3) NOT NULL
);
COMMENT ON TABLE inventory IS 'One row per device of the inventory that a broker loaded last.';

CREATE TABLE inventory_load (
  id        bigint PRIMARY KEY CHECK (id = 1),
  serial    bigint NOT NULL,
  node      text NOT NULL,
  loaded_at timestamptz(3) NOT NULL,
  complete  boolean NOT NULL
);
COMMENT ON TABLE inventory_load IS 'At most one row, about the latest time that a broker wrote the inventory.';

CREATE VIEW never_seen_devices AS
  SELECT client_id, name, coalesce(group_name, rule_group) AS group_name, labels, listed_at
  FROM inventory WHERE NOT EXISTS (SELECT 1 FROM device_states WHERE device_states.client_id = inventory.client_id);
COMMENT ON VIEW never_seen_devices IS 'The devices of the inventory that have not connected. They are not in the view devices.';
