ALTER TABLE session_leases ADD COLUMN mqtt_client_id text;
COMMENT ON COLUMN session_leases.mqtt_client_id IS 'The id in CONNECT, if client_id is the user name of a device that is known by that. Otherwise NULL.';
