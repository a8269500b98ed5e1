package analysis

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A suspect is a device whose sessions are worth reading.
type suspect struct {
	clientID, group string
}

// suspicion is SQL for a number that reaches 2, summed over a device's current
// sessions, whenever diagnose would find something. It spares reading the rest.
var suspicion = fmt.Sprintf(`CASE
	WHEN timeout_ms IS NULL OR timeout_ms >= %d OR longest_gap_ms * 100 >= timeout_ms * %d THEN 2
	WHEN end_reason = 'connection_lost' THEN 1
	WHEN end_reason IN ('timeout', 'taken_over') AND longest_gap_ms < keepalive_s * 10 * %d THEN 1
	ELSE 0 END`, blindLimit.Milliseconds(), tightPercent, pingPercent)

// fleetClients is SQL for clients (client, client_group): the devices in presence
// or, if there are none, every client with a session.
const fleetClients = `WITH RECURSIVE ids (client) AS (
		SELECT (SELECT min(client_id) FROM session_leases) WHERE NOT EXISTS (SELECT 1 FROM device_states)
		UNION ALL SELECT (SELECT min(client_id) FROM session_leases WHERE client_id > client) FROM ids WHERE client IS NOT NULL),
	clients (client, client_group) AS (
		SELECT client_id, group_name FROM device_states
		UNION ALL SELECT client, (SELECT group_name FROM session_leases WHERE client_id = client ORDER BY id DESC LIMIT 1)
		FROM ids WHERE client IS NOT NULL) `

// suspects screens the devices. It also counts those of each group.
//
// The index of client ids tells which sessions are current. Their rows are then read in
// the table's order, which takes far fewer pages than going device by device.
func (a Audit) suspects(ctx context.Context, q AdviceQuery, idAbove int64) (found []suspect, groupSizes map[string]int, _ error) {
	var f stmt.Filter
	query := fleetClients + `SELECT client, client_group, (SELECT string_agg(CAST(id AS TEXT), ',') FROM (
		SELECT id FROM session_leases WHERE ` + sessionsOf("client", &f.Args, q.Until, idAbove) +
		` ORDER BY id DESC` + stmt.Limit(currentSessions) + `) AS latest) FROM clients`
	if q.Group != "" {
		f.Add("client_group = %s", q.Group)
	}
	var current []int64
	scan := func(rows *sql.Rows) (d suspect, err error) {
		var ids string
		err = rows.Scan(&d.clientID, column.Text(&d.group), column.Text(&ids))
		for text := range strings.SplitSeq(ids, ",") {
			if id, err := strconv.ParseInt(text, 10, 64); err == nil { // a device may have none
				current = append(current, id)
			}
		}
		return d, err
	}
	devices, err := stmt.Collect(stmt.Select(ctx, a.source(), scan, query+f.Where(), f.Args...))
	if err != nil {
		return nil, nil, err
	}
	groupSizes = map[string]int{}
	for _, d := range devices {
		groupSizes[d.group]++
	}
	sums, err := a.suspicions(ctx, current)
	return slices.DeleteFunc(devices, func(d suspect) bool { return sums[d.clientID] < 2 }), groupSizes, err
}

// screenBatch is how many sessions one statement screens.
const screenBatch = 4096

// suspicions sums the suspicion of some sessions, by client.
func (a Audit) suspicions(ctx context.Context, sessions []int64) (map[string]int, error) {
	type row struct {
		clientID  string
		suspicion int
	}
	scan := func(rows *sql.Rows) (r row, err error) {
		err = rows.Scan(&r.clientID, &r.suspicion)
		return r, err
	}
	sums := map[string]int{}
	slices.Sort(sessions)
	for some := range slices.Chunk(sessions, screenBatch) {
		for r, err := range stmt.Select(ctx, a.source(), scan,
			`SELECT client_id, `+suspicion+` FROM session_leases WHERE id IN (`+stmt.Numbers(some)+`) AND `+suspicion+` > 0`) {
			if err != nil {
				return nil, err
			}
			sums[r.clientID] += r.suspicion
		}
	}
	return sums, nil
}
