// Package silences reads from the audit which devices fell silent, and what became
// of them. Times are Unix milliseconds.
//
// An incident is not stored, but computed from the silences in one place. Those
// that matter at a given time are the recent ones, and the ones around each silence
// whose device is still missing. [Reader.Relevant] reads these, so its cost does not
// depend on how old an incident is. [Reader.Keep] saves the same ones from pruning.
package silences

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/internal/outage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Record is a silence as the audit has it.
type Record struct {
	outage.Silence
	Kind Kind
	Run  int64 // of the session
	Addr string

	// These are 0 if it has not happened, and until [Reader.Follow] has looked.
	Back int64 // when the device next connected, or woke late
	Left int64 // when it was forgotten, or a rule began to ignore it
}

// A Kind says how a silence was noticed.
type Kind string

// The kinds, as the table kept_silences names them.
const (
	Quiet  Kind = "quiet"   // it was dropped for its silence, or came back before that
	Lost   Kind = "lost"    // its connection was closed or reset
	Asleep Kind = "asleep"  // it missed its wake-up
	CutOff Kind = "cut_off" // its broker went down; this one belongs to no place
)

// Resolved returns when the device came back or left the fleet, or column.LastMilli.
func (x Record) Resolved() int64 {
	at := int64(column.LastMilli)
	for _, t := range []int64{x.Back, x.Left} {
		if t != 0 {
			at = min(at, max(t, x.Noticed))
		}
	}
	return at
}

// A Key identifies a silence. A session ends in at most one, but a sleeper can miss
// many wake-ups on one connection.
type Key struct {
	Session int64
	Missed  int64 // when a missed wake-up was noticed; 0 for the other kinds
}

// KeyOf returns the key of x.
func KeyOf(x outage.Silence) Key {
	if x.Place.Sleepers {
		return Key{x.Session, x.Noticed}
	}
	return Key{Session: x.Session}
}

// A Set holds records by their keys.
type Set map[Key]Record

// Outages returns those of at least atLeast devices, as [outage.Find] does.
func (s Set) Outages(atLeast int) [][]outage.Silence {
	all := make([]outage.Silence, 0, len(s))
	for _, x := range s {
		if x.Kind != CutOff {
			all = append(all, x.Silence)
		}
	}
	return outage.Find(all, atLeast)
}

// RunsCutOff returns the runs that have a [CutOff] in the set.
func (s Set) RunsCutOff() map[int64]bool {
	runs := map[int64]bool{}
	for _, x := range s {
		if x.Kind == CutOff {
			runs[x.Run] = true
		}
	}
	return runs
}

// A Reader reads the silences of one audit, for one question.
type Reader struct {
	asOf     int64 // a device that was taken back before this has not left the fleet
	db       stmt.Source
	migrated bool // the schema has the tables and indexes of version 2
	presence bool // it knows some devices, so one that it does not know was forgotten
	children bool // some gateway has gone with its children
}

// NewReader returns a reader of db.
func NewReader(ctx context.Context, db stmt.Source, asOf int64) (r Reader, err error) {
	r.db, r.asOf = db, asOf
	r.migrated, err = db.Has(ctx, 2)
	if err == nil {
		err = db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM device_states),
			EXISTS (SELECT 1 FROM session_leases WHERE end_reason = 'gateway')`).Scan(&r.presence, &r.children)
	}
	return r, err
}

// SilentTakeover is SQL for a session whose device had gone quiet, and came back
// on a new connection before the old one timed out.
const SilentTakeover = `(end_reason = 'taken_over' AND keepalive_s > 0
	AND round((julianday(ended_at) - julianday(last_seen_at)) * 86400000) > keepalive_s * 1000)`

// These are SQL about a session x. The first two are spelled as in the index
// session_leases_silences.
const (
	placeKey   = `coalesce(group_name, rtrim(remote_addr, '0123456789'))`
	mayBeQuiet = `(end_reason IN ('timeout', 'connection_lost', 'taken_over') AND sleep_ms = 0 AND NOT tool) IS TRUE`

	// A device that is known by its user name can have several connections. The one that
	// stands for it is followed by the next, and the others are spares.
	notSpare        = `NOT (tool AND client_id = username)`
	leftAnotherOpen = `(client_id = username AND (
		SELECT connected_at < x.ended_at AND run_id = x.run_id FROM session_leases
		WHERE client_id = x.client_id AND id > x.id AND NOT tool ORDER BY id LIMIT 1) IS TRUE)`

	// A device that was dropped for publishing no data was not silent.
	endedSilent = mayBeQuiet + ` AND NOT ` + leftAnotherOpen + ` AND CASE end_reason
		WHEN 'taken_over' THEN ` + SilentTakeover + `
		WHEN 'timeout' THEN CASE WHEN expires_at <= ended_at THEN TRUE ELSE EXISTS (SELECT 1 FROM timeouts AS t
			WHERE t.client_id = x.client_id AND (t.session_id = x.id AND t.kind = 'keepalive' AND t.enforced) IS TRUE) END
		ELSE TRUE END`

	endedByBroker = `(NOT tool AND sleep_ms = 0 AND protocol <> 'child' AND coalesce(end_reason, 'broker_crash') IN ('shutdown', 'broker_crash', 'restore')) IS TRUE`
)

// placeKeyOf is placeKey in Go.
func placeKeyOf(x Record) string {
	if x.Place.Group != "" {
		return x.Place.Group
	}
	return strings.TrimRight(x.Addr, "0123456789")
}

// A source is where silences are recorded. Its query selects what scan takes, and
// ends in a WHERE clause that can be added to. The rest names its columns.
type source struct{ query, session, noticed string }

var (
	sessions = source{`
		SELECT id, run_id, client_id, remote_addr, group_name, last_seen_at, ended_at,
			CASE end_reason WHEN 'connection_lost' THEN 'lost' ELSE 'quiet' END
		FROM session_leases AS x WHERE ` + endedSilent, "id", "ended_at"}

	cutOffs = source{`
		SELECT id, run_id, client_id, remote_addr, group_name, last_seen_at, coalesce(ended_at, last_seen_at), 'cut_off'
		FROM session_leases WHERE ` + endedByBroker, "id", "ended_at"}

	kept = source{`
		SELECT session_id, run_id, client_id, remote_addr, group_name, last_seen_at, noticed_at, kind
		FROM kept_silences WHERE TRUE`, "session_id", "noticed_at"}
)

// wakeUps is the source of missed wake-ups. The session before one may have been pruned.
// If the device was heard on it again, and that ended no outage, its peers had only taken
// its broker for dead.
func (r Reader) wakeUps() source {
	run, group, tool, pruned := "s.run_id", "s.group_name", "s.tool", ""
	wokeLate := "FALSE"
	if r.migrated {
		wokeLate = `EXISTS (SELECT 1 FROM late_wakes AS w WHERE w.session_id = x.session_id AND w.timed_out_at = x.timed_out_at)`
		// While a session is open, its row follows the rules. The changes tell how it was.
		const changes = ` FROM membership_changes AS m WHERE m.client_id = x.client_id AND m.session_id = x.session_id`
		run, tool = "s.run_id, p.run_id", "s.tool AND NOT EXISTS (SELECT 1"+changes+")"
		group = `coalesce(
			(SELECT coalesce(m.group_name, '')` + changes + ` AND in_fleet AND changed_at < x.timed_out_at ORDER BY seq DESC LIMIT 1),
			(SELECT coalesce(m.old_group, '')` + changes + ` ORDER BY seq LIMIT 1), s.group_name, p.group_name)`
		pruned = " LEFT JOIN last_pruned_sessions AS p ON p.client_id = x.client_id AND p.id = x.session_id"
	}
	return source{`
		SELECT x.session_id, coalesce(` + run + `, 0), x.client_id, x.remote_addr, ` + group + `, x.last_seen_at, x.timed_out_at, 'asleep'
		FROM timeouts AS x LEFT JOIN session_leases AS s ON s.id = x.session_id` + pruned + `
		WHERE x.kind = 'wake' AND (` + tool + ` OR s.last_seen_at > x.timed_out_at AND NOT ` + wokeLate + `) IS NOT TRUE`, "x.session_id", "x.timed_out_at"}
}

// A search is for the records of a source that meet cond.
type search struct {
	from source
	cond string
	args []any
}

// during is the search for those that were noticed in a span. Their order keeps SQLite
// from going through the span once for each place.
func (from source) during(s span) search {
	cond := fmt.Sprintf("%[1]s >= $1 AND %[1]s < $2 ORDER BY %[1]s", from.noticed)
	return search{from, cond, []any{column.FormatMilli(s.from), column.FormatMilli(s.to)}}
}

// read returns what some searches find, and want accepts unless it is nil. Of two
// records with one key, that of the later search stands.
func (r Reader) read(ctx context.Context, want func(Record) bool, searches ...search) (Set, error) {
	results := make([][]Record, len(searches))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(stmt.Readers)
	for i, s := range searches {
		if s.from == kept && !r.migrated || s.from == stranded && !r.children {
			continue
		}
		readers.Go(func() error {
			for x, err := range stmt.Select(ctx, r.db, newScanner(), s.from.query+" AND "+s.cond, s.args...) {
				if err != nil {
					return err
				}
				if want == nil || want(x) {
					results[i] = append(results[i], x)
				}
			}
			return nil
		})
	}
	err := readers.Wait()
	var n int
	for _, some := range results {
		n += len(some)
	}
	found := make(Set, n)
	for _, some := range results {
		for _, x := range some {
			found[KeyOf(x.Silence)] = x
		}
	}
	return found, err
}

func newScanner() func(*sql.Rows) (Record, error) {
	var x Record
	var group string
	into := []any{
		&x.Session, &x.Run, &x.ClientID, &x.Addr, column.Text(&group),
		column.UnixMilli(&x.Heard), column.UnixMilli(&x.Noticed), (*string)(&x.Kind),
	}
	return func(rows *sql.Rows) (Record, error) {
		group = ""
		err := rows.Scan(into...)
		x.Place, x.Noticed = outage.PlaceOf(group, x.Addr), max(x.Heard, x.Noticed)
		x.Place.Sleepers, x.Closed = x.Kind == Asleep, x.Kind == Lost
		return x, err
	}
}

// Of returns the silences in which the given sessions ended, or that followed them.
func (r Reader) Of(ctx context.Context, ids ...int64) (Set, error) {
	if len(ids) == 0 {
		return Set{}, nil
	}
	var searches []search
	list := stmt.Numbers(ids)
	for _, from := range []source{cutOffs, sessions, stranded, r.wakeUps(), kept} {
		searches = append(searches, search{from: from, cond: from.session + " IN (" + list + ")"})
	}
	return r.read(ctx, nil, searches...)
}

// CutOffBy returns the sessions that ended with a run, which went down at a given time.
func (r Reader) CutOffBy(ctx context.Context, run, at int64) (Set, error) {
	return r.read(ctx, nil,
		search{cutOffs, "(ended_at BETWEEN $1 AND $2 OR ended_at IS NULL) AND (run_id = $3) IS TRUE",
			[]any{column.FormatMilli(at - stopping), column.FormatMilli(at + stopping), run}},
		search{kept, "kind = 'cut_off' AND run_id = $1", []any{run}})
}

// stopping is more than lies between the end of a run and that of its sessions.
const stopping = 30 * minute

const minute = 60_000
