package storage

import (
	"cmp"
	"context"
	"database/sql"
	"net"
	"slices"
	"time"
)

const (
	// jitter, in milliseconds, is how far apart one cause can close connections.
	jitter = 2000

	// horizon, in milliseconds, is how far from a window the rest of an incident
	// is looked for.
	horizon = int64(30 * time.Minute / time.Millisecond)
)

// A silence is a device that fell silent or lost its connection. Whatever caused
// it happened in its interval: after the device was last heard, and before that
// was noticed.
type silence struct {
	interval
	session  int64
	clientID string
	place    place
	back     int64 // when it was heard again; 0 if it was not
}

// A place is what devices can have in common: a group, or else a host.
type place struct {
	kind IncidentKind
	name string
	// sleepers are apart from the rest, since their silences are so long that
	// they would overlap any.
	sleepers bool
}

func placeOf(group, addr string) place {
	if group != "" {
		return place{kind: IncidentGroup, name: group}
	}
	if host, _, err := net.SplitHostPort(addr); err == nil {
		addr = host
	}
	return place{kind: IncidentAddress, name: addr}
}

// nextConnection is SQL for when x.client_id first connected after a session.
func nextConnection(session string) string {
	return `(SELECT n.connected_at FROM session_leases AS n
		WHERE n.client_id = x.client_id AND n.id > ` + session + ` ORDER BY n.id LIMIT 1)`
}

// silenceSources are where silences are recorded, as SQL about a row x.
var silenceSources = []struct {
	table, cond, session, noticed, back string
	sleepers                            bool
}{
	{
		table: "timeouts", cond: "x.kind = 'keepalive'", session: "x.session_id", noticed: "x.timed_out_at",
		back: `coalesce(
			CASE WHEN x.enforced = 0 THEN
				(SELECT last_seen_at FROM session_leases WHERE id = x.session_id AND last_seen_at > x.timed_out_at) END,
			` + nextConnection("x.session_id") + `)`,
	},
	{
		table: "timeouts", cond: "x.kind = 'wake'", session: "x.session_id", noticed: "x.timed_out_at",
		back: nextConnection("x.session_id"), sleepers: true,
	},
	{
		table: "session_leases", cond: "x.end_reason = 'connection_lost'", session: "x.id", noticed: "x.ended_at",
		back: nextConnection("x.id"),
	},
}

// silences returns those that were noticed in an interval. If only is set, it
// returns those of one place, and does not find out who came back.
func (s *Store) silences(ctx context.Context, noticed interval, only *place) (all []silence, err error) {
	for _, source := range silenceSources {
		if only != nil && only.sleepers != source.sleepers {
			continue
		}
		const group = "(SELECT group_name FROM device_states AS d WHERE d.client_id = x.client_id)"
		var f filter
		f.add(source.noticed+" BETWEEN ? AND ?", formatMilli(noticed.from), formatMilli(noticed.to))
		f.check(source.cond)
		if only != nil {
			source.back = "NULL"
			if only.kind == IncidentGroup {
				f.add(group+" = ?", only.name)
			} else {
				f.contains("x.remote_addr", only.name)
			}
		}
		query := "SELECT " + source.session + ", x.client_id, x.remote_addr, " + group + ", x.last_seen_at, " +
			source.noticed + ", " + source.back + " FROM " + source.table + " AS x" + f.where()
		for x, err := range selectRows(ctx, s, scanSilence, query, f.args...) {
			if err != nil {
				return nil, err
			}
			if x.place.sleepers = source.sleepers; only == nil || x.place == *only {
				all = append(all, x)
			}
		}
	}
	return all, nil
}

func scanSilence(rows *sql.Rows) (x silence, err error) {
	var addr, group string
	err = rows.Scan(&x.session, &x.clientID, &addr, textColumn{&group},
		instantColumn{&x.from}, instantColumn{&x.to}, instantColumn{&x.back})
	x.place, x.to = placeOf(group, addr), max(x.from, x.to)+jitter
	return x, err
}

// together parts silences into groups that one instant explains, taking the
// instant that explains most first, and returns those of at least atLeast. So a
// stray silence cannot split an outage, nor a trickle of them add up to one.
func together(silences []silence, atLeast int) (groups [][]silence) {
	if len(silences) < atLeast {
		return nil
	}
	slices.SortFunc(silences, func(a, b silence) int { return cmp.Compare(a.from, b.from) })
	ends := make([]int64, len(silences))
	for i, x := range silences {
		ends[i] = x.to
	}
	slices.Sort(ends)

	// Of equals, the one nearest the middle keeps the recursion shallow.
	var best, most, ended int
	offCentre := func(i int) int { return max(i, len(silences)-i) }
	for i, x := range silences {
		for ends[ended] < x.from {
			ended++
		}
		if n := i + 1 - ended; n > most || n == most && offCentre(i) < offCentre(best) {
			best, most = i, n
		}
	}
	if most < atLeast {
		return nil
	}
	var before, group []silence
	for _, x := range silences[:best+1] {
		if x.to < silences[best].from {
			before = append(before, x)
		} else {
			group = append(group, x)
		}
	}
	return slices.Concat(together(before, atLeast), [][]silence{group}, together(silences[best+1:], atLeast))
}

// lastHeard returns when the first and the last of a group were last heard.
func lastHeard(group []silence) interval { return interval{group[0].from, group[len(group)-1].from} }
