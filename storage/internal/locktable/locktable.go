// Package locktable reads and writes the table lock_history, which has a row for each grant.
package locktable

import (
	"database/sql"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// TokenAt returns the token that goes with a time: the microseconds since 1970. No
// store grants a million locks a second, so tokens that start there stay behind the
// clock, and a database that has forgotten them still starts above them all. They
// are below 2^53, and so exact in JavaScript, until the year 2255.
func TokenAt(t time.Time) int64 { return t.UnixMicro() }

// Columns are those of a grant.
const Columns = `token, name, owner, identity, request_id, ttl_ms, granted_at, expires_at`

// Fields returns where to scan Columns.
func Fields(g *lock.Grant) []any {
	return []any{
		&g.Token, &g.Name, &g.Owner, &g.Identity, &g.RequestID, column.Millis(&g.TTL),
		column.Time(&g.GrantedAt), column.Time(&g.ExpiresAt),
	}
}

// Scan scans Columns.
func Scan(rows *sql.Rows) (g lock.Grant, err error) {
	err = rows.Scan(Fields(&g)...)
	return g, err
}

var insertGrants = stmt.NewInsert("lock_history", Columns+", ended_at, end_reason, ended_by", `
	ON CONFLICT (token) DO UPDATE SET
		expires_at = excluded.expires_at, ended_at = excluded.ended_at, end_reason = excluded.end_reason, ended_by = excluded.ended_by`)

// Write records the last state of each grant among those that ended and
// those that were open. Ends go first, since a name has room for one open grant.
func Write(tx stmt.Execer, ended []lock.End, open []lock.Grant) error {
	var rows []stmt.Row
	written := make(map[int64]bool, len(ended)+len(open))
	grantRow := func(g lock.Grant) stmt.Row {
		written[g.Token] = true
		return stmt.NewRow().Int(g.Token).Text(g.Name).Text(g.Owner).Text(g.Identity).Text(g.RequestID).
			Millis(g.TTL).Time(g.GrantedAt).Time(g.ExpiresAt)
	}
	for _, end := range ended {
		rows = append(rows, grantRow(end.Grant).Time(end.At).Text(string(end.Reason)).Optional(end.By).Done())
	}
	for _, g := range open {
		if !written[g.Token] {
			rows = append(rows, grantRow(g).Null().Null().Null().Done())
		}
	}
	return insertGrants.Exec(tx, rows)
}
