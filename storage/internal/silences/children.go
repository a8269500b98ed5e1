package silences

// stranded is the source of the children of a gateway that fell silent. Each shares the
// gateway's silence, and its place, so that together they are one incident. A gateway that
// left in good order, or with its broker, has no silence to share.
//
// The gateway's session is the last to have begun before the child's.
var stranded = source{`
	SELECT child_session, run_id, child_id, remote_addr, group_name, last_seen_at, ended_at,
		CASE end_reason WHEN 'connection_lost' THEN 'lost' ELSE 'quiet' END
	FROM (SELECT id AS child_session, client_id AS child_id, listener AS gateway_id, ended_at AS stranded_at
		FROM session_leases WHERE (end_reason = 'gateway') IS TRUE) AS c
	CROSS JOIN session_leases AS x
	WHERE x.id = (SELECT id FROM session_leases WHERE client_id = gateway_id AND id < child_session ORDER BY id DESC LIMIT 1)
		AND (ended_at <= stranded_at) IS TRUE AND ` + endedSilent, "child_session", "stranded_at"}
