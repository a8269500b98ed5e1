CREATE TABLE inventory (
  -- One row per device of the inventory that a broker loaded last.
  client_id  TEXT PRIMARY KEY,
  name       TEXT,
  group_name TEXT,         -- as the inventory gives it
  rule_group TEXT,         -- if it gives none, that of a rule for this client id
  labels     TEXT,         -- its other columns, as a JSON object
  listed_at  TEXT NOT NULL -- since when it has been in the inventory
) WITHOUT ROWID;

CREATE TABLE inventory_load (
  -- At most one row, about the latest time that a broker wrote the inventory.
  id        INTEGER PRIMARY KEY CHECK (id = 1),
  serial    INTEGER NOT NULL, -- rises with each load; an earlier one that is still writing stops
  node      TEXT    NOT NULL,
  loaded_at TEXT    NOT NULL,
  complete  BOOLEAN NOT NULL  -- 0 until all its rows are written
);

CREATE VIEW never_seen_devices AS
  -- The devices of the inventory that have not connected. They are not in the view devices.
  SELECT client_id, name, coalesce(group_name, rule_group) AS group_name, labels, listed_at
  FROM inventory WHERE NOT EXISTS (SELECT 1 FROM device_states WHERE device_states.client_id = inventory.client_id);
