-- A child of a gateway has a row in session_leases for each stretch in which it was
-- alive. Its protocol is 'child', and its listener is the gateway's id.

-- The device that it is a child of.
ALTER TABLE device_states ADD COLUMN gateway text COLLATE "C";
CREATE INDEX device_states_gateway ON device_states (gateway) WHERE gateway IS NOT NULL;

-- The topic filter that dry_ms is about; NULL is any topic.
ALTER TABLE device_states ADD COLUMN dry_topic text;

-- The topic filter on which data was missed; NULL is any topic.
ALTER TABLE timeouts ADD COLUMN topic text;
