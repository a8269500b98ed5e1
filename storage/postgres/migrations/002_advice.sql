ALTER TABLE session_leases ADD COLUMN expects_data boolean NOT NULL DEFAULT FALSE;
COMMENT ON COLUMN session_leases.expects_data IS 'A rule with publish_every watches the device, which then cannot die unseen.';
