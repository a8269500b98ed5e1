-- 1 if a rule with publish_every watches the device, which then cannot die unseen.
ALTER TABLE session_leases ADD COLUMN expects_data BOOLEAN NOT NULL DEFAULT 0;
