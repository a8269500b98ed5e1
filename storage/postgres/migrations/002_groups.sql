CREATE INDEX session_leases_group_name ON session_leases (group_name, id) WHERE group_name IS NOT NULL;
