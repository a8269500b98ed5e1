package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// An AdviceQuery selects the devices to advise on. Each is judged by its latest
// ten sessions in the window. A zero field matches all.
type AdviceQuery struct {
	storage.Window
	Group string
}

// Advise finds the devices and groups whose keepalive is set wrongly. The most harmful
// kind comes first, and within a kind the advice for the most devices.
func (a Audit) Advise(ctx context.Context, q AdviceQuery) (_ []Advice, err error) {
	defer a.source().Explain(&err, "advice")
	w, err := q.Resolve(0)
	if err != nil {
		return nil, err
	}
	if err := a.store.CheckGroup(ctx, q.Group); err != nil {
		return nil, err
	}
	broker, err := a.store.Broker(ctx)
	if err != nil {
		return nil, err
	}
	now := time.UnixMilli(min(w.Until.UnixMilli(), broker.AliveAt.UnixMilli()))
	idAbove, err := a.source().IDAbove(ctx, w.Until)
	if err != nil {
		return nil, err
	}
	expectsData, err := a.source().Since(ctx, 2, "expects_data")
	if err != nil {
		return nil, err
	}
	suspects, groupSizes, err := a.suspects(ctx, q, idAbove)
	if err != nil {
		return nil, err
	}
	found := make([]Advice, len(suspects))
	readers, reading := errgroup.WithContext(ctx)
	readers.SetLimit(stmt.Readers)
	for i, d := range suspects {
		readers.Go(func() error {
			s, err := a.sample(reading, d.clientID, q.Window, idAbove, expectsData)
			if advice := diagnose(d.clientID, d.group, s, now); advice != nil {
				found[i] = *advice
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(a Advice) bool { return a.Kind == "" })
	found = foldAdvice(found, groupSizes)
	slices.SortFunc(found, func(a, b Advice) int {
		return cmp.Or(slices.Index(byHarm, a.Kind)-slices.Index(byHarm, b.Kind), len(b.ClientIDs)-len(a.ClientIDs),
			cmp.Compare(a.Group, b.Group), cmp.Compare(a.ClientIDs[0], b.ClientIDs[0]))
	})
	return found, addNames(ctx, a, found, (*Advice).device)
}

// A suspect is a device whose sessions are worth reading.
type suspect struct {
	clientID, group string
	suspicion       int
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
func (a Audit) suspects(ctx context.Context, q AdviceQuery, idAbove int64) (found []suspect, groupSizes map[string]int, _ error) {
	var f stmt.Filter
	query := fleetClients + `SELECT client, client_group, (SELECT coalesce(sum(suspicion), 0) FROM (
		SELECT ` + suspicion + ` AS suspicion FROM session_leases WHERE ` + sessionsOf("client", &f.Args, q.Until, idAbove) +
		` ORDER BY id DESC` + stmt.Limit(currentSessions) + `) AS latest) FROM clients`
	if q.Group != "" {
		f.Add("client_group = %s", q.Group)
	}
	scan := func(rows *sql.Rows) (d suspect, err error) {
		err = rows.Scan(&d.clientID, column.Text(&d.group), &d.suspicion)
		return d, err
	}
	groupSizes = map[string]int{}
	for d, err := range stmt.Select(ctx, a.source(), scan, query+f.Where(), f.Args...) {
		if err != nil {
			return nil, nil, err
		}
		groupSizes[d.group]++
		if d.suspicion >= 2 {
			found = append(found, d)
		}
	}
	return found, groupSizes, nil
}

// sessionsOf is SQL for the sessions of a client that began before until.
func sessionsOf(client string, args *stmt.Args, until time.Time, idAbove int64) string {
	cond := "client_id = " + client
	if !until.IsZero() {
		cond += args.Bind(" AND id < %s AND (connected_at < %s) IS TRUE", idAbove, column.FormatTime(until))
	}
	return cond
}

// sample reads what diagnose needs of a device's latest sessions in a window.
// expectsData is SQL for that column.
func (a Audit) sample(ctx context.Context, clientID string, w storage.Window, idAbove int64, expectsData string) (sample, error) {
	args := stmt.Args{clientID}
	query := `SELECT protocol = '5', tool OR protocol = 'child', ` + expectsData + ` IS TRUE,
			keepalive_s, timeout_ms, connected_at, last_seen_at, ended_at, end_reason, longest_gap_ms, sleep_ms
		FROM session_leases WHERE ` + sessionsOf("$1", &args, w.Until, idAbove) + ` ORDER BY id DESC` + stmt.Limit(recentSessions)
	all, err := stmt.Collect(stmt.Select(ctx, a.source(), scanSample, query, args...))
	return sample(all).until(func(x storage.Session) bool { return !x.EndedAt.IsZero() && x.EndedAt.Before(w.Since) }), err
}

func scanSample(rows *sql.Rows) (x storage.Session, err error) {
	var mqtt5 bool
	err = rows.Scan(&mqtt5, &x.NonDevice, &x.ExpectsData, column.Seconds(&x.Keepalive), column.Millis(&x.Timeout),
		column.Time(&x.ConnectedAt), column.Time(&x.LastSeenAt), column.Time(&x.EndedAt),
		column.Text((*string)(&x.EndReason)), column.Millis(&x.LongestGap), column.Millis(&x.Sleep))
	if mqtt5 {
		x.Protocol = storage.MQTT5
	}
	return x, err
}

// foldAdvice makes one finding of those that a group's devices share, if it is
// the group's: it is true of half of them, or three are cut off in the same way.
func foldAdvice(all []Advice, groupSizes map[string]int) (folded []Advice) {
	bySetting := func(a, b Advice) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Keepalive, b.Keepalive), cmp.Compare(a.Limit, b.Limit))
	}
	slices.SortFunc(all, func(a, b Advice) int { return cmp.Or(bySetting(a, b), cmp.Compare(a.Idle, b.Idle)) })
	for len(all) > 0 {
		head, n := all[0], 1
		for n < len(all) && bySetting(head, all[n]) == 0 && (head.Kind != AdviceIdleCut || all[n].Idle-head.Idle <= 2*tolerance(head.Idle)) {
			n++
		}
		size, onThePath := groupSizes[head.Group], head.Kind == AdviceIdleCut || head.Kind == AdviceIdleDrop
		if head.Group != "" && (n >= 2 && 2*n >= size || n >= 3 && onThePath) {
			folded = append(folded, mergeAdvice(all[:n], size))
		} else {
			folded = append(folded, all[:n]...)
		}
		all = all[n:]
	}
	return folded
}

// mergeAdvice adds up findings that are in order of their idle times.
func mergeAdvice(all []Advice, groupSize int) Advice {
	sum := all[len(all)/2]
	sum.GroupSize, sum.ClientIDs, sum.Sessions, sum.Examined = groupSize, nil, 0, 0
	for _, a := range all {
		sum.ClientIDs = append(sum.ClientIDs, a.ClientIDs...)
		sum.Sessions += a.Sessions
		sum.Examined += a.Examined
		sum.LongestGap = max(sum.LongestGap, a.LongestGap)
		sum.CanBeTold = sum.CanBeTold && a.CanBeTold
	}
	slices.Sort(sum.ClientIDs)
	return sum
}
