package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"net"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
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
// was noticed. The cause of a closed connection is also close to the closing.
type silence struct {
	interval
	began    int64 // when it was last heard, or its connection was closed
	session  int64
	run      int64 // of the session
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

// silentTakeover is SQL for a session whose device had gone quiet, and came back
// on a new connection before the old one timed out.
const silentTakeover = `(end_reason = 'taken_over' AND keepalive_s > 0
	AND round((julianday(ended_at) - julianday(last_seen_at)) * 86400000) > keepalive_s * 1000)`

// alreadyTimedOut is SQL for a session x that ended in a silence which an
// observed timeout has recorded.
const alreadyTimedOut = `(x.expires_at <= x.ended_at AND EXISTS (SELECT 1 FROM timeouts AS t WHERE t.client_id = x.client_id
	AND (t.session_id = x.id AND t.kind = 'keepalive' AND t.timed_out_at > x.last_seen_at) IS TRUE))`

const timeoutsWithSessions = "timeouts AS x LEFT JOIN session_leases AS s ON s.id = x.session_id"

// silenceSources are where silences are recorded, as SQL about a row x and the
// columns of its session.
var silenceSources = []struct {
	from, cond, session, noticed, closed, back string
	sleepers                                   bool
}{
	{
		from: timeoutsWithSessions, cond: "x.kind = 'keepalive'", session: "x.session_id", noticed: "x.timed_out_at", closed: "FALSE",
		back: `coalesce(CASE WHEN NOT x.enforced AND s.last_seen_at > x.timed_out_at THEN s.last_seen_at END,
			` + nextConnection("x.session_id") + `)`,
	},
	{
		from: timeoutsWithSessions, cond: "x.kind = 'wake'", session: "x.session_id", noticed: "x.timed_out_at", closed: "FALSE",
		back: nextConnection("x.session_id"), sleepers: true,
	},
	{
		from: "session_leases AS x", session: "x.id", noticed: "x.ended_at", closed: "end_reason = 'connection_lost'",
		cond: "CASE WHEN end_reason = 'connection_lost' OR " + silentTakeover + " THEN " + alreadyTimedOut + " IS NOT TRUE END",
		back: nextConnection("x.id"),
	},
}

// silences returns those of devices that were noticed in an interval. If only is
// set, it returns those of one place, and does not find out who came back.
func (a Audit) silences(ctx context.Context, noticed interval, only *place) (all []silence, err error) {
	for _, source := range silenceSources {
		if only != nil && only.sleepers != source.sleepers {
			continue
		}
		f := a.source().Filter("", 0, 0)
		f.Add(source.noticed+" BETWEEN %s AND %s", column.FormatMilli(noticed.from), column.FormatMilli(noticed.to))
		f.Check(source.cond)
		f.Check("tool IS NOT TRUE")
		if only != nil {
			source.back = "NULL"
			if only.kind == IncidentGroup {
				f.Check("group_name = %s", only.name)
			} else {
				f.Contains("x.remote_addr", only.name)
			}
		}
		query := "SELECT " + source.session + ", coalesce(run_id, 0), x.client_id, x.remote_addr, group_name, x.last_seen_at, " +
			source.noticed + ", " + source.closed + ", " + source.back + " FROM " + source.from + f.Where()
		for x, err := range stmt.Select(ctx, a.source(), scanSilence, query, f.Args...) {
			if err != nil {
				return nil, err
			}
			x.place.sleepers = source.sleepers
			if only == nil || x.place == *only {
				all = append(all, x)
			}
		}
	}
	return all, nil
}

func scanSilence(rows *sql.Rows) (x silence, err error) {
	var addr, group string
	var heard, noticed int64
	var closed bool
	err = rows.Scan(&x.session, &x.run, &x.clientID, &addr, column.Text(&group),
		column.UnixMilli(&heard), column.UnixMilli(&noticed), &closed, column.UnixMilli(&x.back))
	noticed = max(heard, noticed)
	x.place, x.began, x.interval = placeOf(group, addr), heard, interval{heard, noticed + jitter}
	if closed {
		x.began, x.from = noticed, max(heard, noticed-jitter)
	}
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

// onset returns when the first and the last silence of a group began.
func onset(group []silence) interval {
	byBeginning := func(a, b silence) int { return cmp.Compare(a.began, b.began) }
	return interval{slices.MinFunc(group, byBeginning).began, slices.MaxFunc(group, byBeginning).began}
}

// count counts the devices of some silences.
func (inc *Incident) count(struck []silence) {
	devices := map[string]bool{}
	for _, x := range struck {
		devices[x.clientID] = true
	}
	inc.Devices = len(devices)
}
