CREATE INDEX session_leases_group_name ON session_leases (group_name) WHERE group_name IS NOT NULL;
