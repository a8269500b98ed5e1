-- A device can be known by its user name, which is then its client_id in every table.
-- This is the id that such a device sent in CONNECT, and NULL for any other.
ALTER TABLE session_leases ADD COLUMN mqtt_client_id TEXT;
