package storage

// A table is one that a copy takes along, and that Prune may delete from.
type table struct {
	name  string
	since int // the version of the schema that added it

	// expired is SQL for the rows that Prune deletes, given the time $1, and key is
	// the column that identifies a row. Both are "" if Prune leaves the table alone.
	key, expired string
}

// catalog lists the tables. Rows go before those they refer to, in case Prune is
// interrupted.
var catalog = []table{
	{"refusals", 2, "id", "last_at < $1"},
	{"denied_publishes", 2, "id", "last_at < $1"},
	{"protocol_errors", 2, "session_id", "ended_at < $1"},
	{"alert_devices", 2, "alert_id, client_id", ofExpiredAlert},
	{"alert_deliveries", 2, "alert_id, receiver, event", ofExpiredAlert},
	{"alerts", 2, "id", expiredAlert},
	{"alert_sender", 2, "", ""},
	{"actions", 2, "id", "acted_at < $1"},
	{"mutes", 2, "id", "ends_at < $1 AND id < (SELECT max(id) FROM mutes)"},
	{"late_wakes", 2, "session_id, timed_out_at", "back_at < $1"},
	{"timeouts", 1, "id", expiredTimeout},
	{"stalls", 1, "id", "ended_at < $1"},
	{"membership_changes", 2, "client_id, seq", expiredChange},
	{"session_leases", 1, "id", "ended_at < $1"},
	{"last_pruned_sessions", 2, "client_id", expiredLastSession},
	{"broker_runs", 1, "id", expiredRun},
	{"lock_history", 1, "token", "ended_at < $1 AND token < (SELECT max(token) FROM lock_history)"},
	{"device_states", 1, "", ""},
	{"inventory", 2, "", ""},
	{"inventory_load", 2, "", ""},
	{"ignored_devices", 2, "", ""},
	{"restored_runs", 2, "", ""},
	{"kept_silences", 2, "", ""},
	{"incident_closures", 2, "", ""},
	{"pruning", 2, "", ""},
}
