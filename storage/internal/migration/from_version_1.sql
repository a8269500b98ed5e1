-- Version 1 did not record when a device was forgotten or regrouped, nor keep
-- anything of a pruned session. This is what its rows still tell.
INSERT INTO membership_changes
SELECT s.client_id, 0, s.id, s.ended_at, TRUE, s.group_name, FALSE, NULL
FROM (SELECT DISTINCT client_id FROM session_leases) AS c
JOIN session_leases AS s ON s.id = (SELECT id FROM session_leases WHERE client_id = c.client_id AND NOT tool ORDER BY id DESC LIMIT 1)
WHERE EXISTS (SELECT 1 FROM device_states) AND NOT EXISTS (SELECT 1 FROM device_states WHERE client_id = c.client_id)
  AND s.ended_at IS NOT NULL;

INSERT INTO membership_changes
SELECT d.client_id, 0, s.id, coalesce((SELECT max(alive_at) FROM broker_runs), d.since_at), TRUE, s.group_name, TRUE, d.group_name
FROM device_states AS d JOIN session_leases AS s ON s.id = d.session_id
WHERE s.group_name IS DISTINCT FROM d.group_name;

INSERT INTO last_pruned_sessions
SELECT client_id, session_id, run_id, 0, since_at, since_at, since_at, 'disconnect', 0, group_name, FALSE, NULL
FROM device_states AS d
WHERE state IN ('offline', 'overdue') AND NOT EXISTS (SELECT 1 FROM session_leases WHERE id = d.session_id);

-- It could mark a backup only in the sessions that the backup ended.
INSERT INTO restored_runs
SELECT DISTINCT run_id FROM session_leases WHERE end_reason = 'restore';
