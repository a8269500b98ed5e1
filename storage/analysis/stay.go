package analysis

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"iter"
	"strconv"
	"strings"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/silences"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A stay is a session, reduced to when the device was there. One that fell silent
// or asleep was there until it was last heard.
type stay struct {
	interval
	clientID, group string
	id              int64
	ended           int64 // when the session did; forever if it is open
	ending          int64
	sleep           int64 // how long it may then stay away; 0 if it is no sleeper
	tool            bool
}

// The endings of a stay that matter, as stayEnding gives them.
const (
	endedByTakeover = 1 // of a device that was not silent
	endedByBroker   = 2
	endedByGateway  = 3 // of a child, about which nothing is known until the gateway is back
)

// These are SQL about a row of session_leases, or of last_pruned_sessions. An open
// session needs no care after a crash, since the broker's downtime covers it.
const (
	stayEnding = `CASE end_reason WHEN 'taken_over' THEN CAST(NOT ` + silences.SilentTakeover + ` AS INTEGER)
		WHEN 'shutdown' THEN 2 WHEN 'broker_crash' THEN 2 WHEN 'restore' THEN 2 WHEN 'gateway' THEN 3 ELSE 0 END`
	stayHeard = `CASE WHEN sleep_ms > 0 OR end_reason = 'timeout' OR ` + silences.SilentTakeover + ` THEN last_seen_at END`

	stayColumns = `id, ` + stayEnding + `, sleep_ms, tool, connected_at, ended_at, ` + stayHeard + `, client_id, group_name`

	// packedStay is stayColumns as one text, which [unpacker.stay] reads.
	packedStay = `concat_ws(',', id, ` + stayEnding + `, sleep_ms, tool, connected_at, coalesce(ended_at, ''), coalesce(` + stayHeard + `, ''),
		octet_length(client_id), client_id, coalesce(octet_length(group_name), 0), coalesce(group_name, ''))`
)

// end sets when s ended, and when its device was last heard if that counts instead.
// Zero stands for NULL.
func (s *stay) end(ended, heard int64) {
	s.ended = cmp.Or(ended, forever)
	s.to = cmp.Or(heard, s.ended)
}

// stayScanner scans stayColumns.
func stayScanner() func(*sql.Rows) (stay, error) {
	var s stay
	var ended, heard int64
	into := []any{&s.id, &s.ending, &s.sleep, &s.tool, column.UnixMilli(&s.from), column.UnixMilli(&ended), column.UnixMilli(&heard),
		&s.clientID, column.Text(&s.group)}
	return func(rows *sql.Rows) (stay, error) {
		s, ended, heard = stay{}, 0, 0
		err := rows.Scan(into...)
		s.end(ended, heard)
		return s, err
	}
}

// stays returns the sessions that f selects, newest first.
//
// Each value from SQLite is a call into C, which costs more than finding the row.
// So there, all the rows come as one text, and f must select only some thousands.
// That is read before stays returns, and the stays' strings are parts of it.
func (a Audit) stays(ctx context.Context, f *stmt.Filter) iter.Seq2[stay, error] {
	if !f.Steered {
		return stmt.ScanRows(stayScanner(), func() (*sql.Rows, error) {
			return f.Query(ctx, `SELECT `+stayColumns+` FROM session_leases`)
		})
	}
	var u unpacker
	query, err := f.Finish(`SELECT ` + packedStay + ` AS packed FROM session_leases`)
	if err == nil { // SQLite keeps the order of a subquery for group_concat
		err = a.source().QueryRowContext(ctx, `SELECT group_concat(packed) FROM (`+query+`)`, f.Args...).Scan(column.Text(&u.rest))
	}
	u.err = err
	return func(yield func(stay, error) bool) {
		for u.rest != "" && u.err == nil {
			s := u.stay()
			if u.err == nil && !yield(s, nil) {
				return
			}
		}
		if u.err != nil {
			yield(stay{}, u.err)
		}
	}
}

// An unpacker reads fields with commas between them. It keeps its first error.
type unpacker struct {
	rest string
	err  error
}

func (u *unpacker) stay() stay {
	s := stay{id: u.number(), ending: u.number(), sleep: u.number(), tool: u.number() != 0}
	s.from = u.instant()
	s.end(u.instant(), u.instant())
	s.clientID, s.group = u.text(), u.text()
	return s
}

func (u *unpacker) field() string {
	n := strings.IndexByte(u.rest, ',')
	if n < 0 {
		n = len(u.rest)
	}
	return u.take(n)
}

func (u *unpacker) take(n int) (field string) {
	field, u.rest = u.rest[:n], u.rest[min(n+1, len(u.rest)):]
	return field
}

func (u *unpacker) check(n int64, err error) int64 {
	if err != nil && u.err == nil {
		u.err = err
	}
	return n
}

func (u *unpacker) number() int64 {
	field := u.field()
	if field == "0" { // as most are
		return 0
	}
	return u.check(strconv.ParseInt(field, 10, 64))
}

func (u *unpacker) instant() int64 {
	field := u.field()
	if field == "" {
		return 0
	}
	return u.check(column.ParseMilli(field))
}

// text reads a length, and that many bytes, which may be commas too.
func (u *unpacker) text() string {
	n := u.number()
	if n < 0 || n > int64(len(u.rest)) {
		n = u.check(0, errors.New("a session has a column of the wrong type"))
	}
	return u.take(int(n))
}
