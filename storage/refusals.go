package storage

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A RefusalReason is the kind of cause for which a connection was refused.
type RefusalReason string

// The reasons for a refusal.
const (
	RefusedPassword    RefusalReason = "password"    // a wrong or missing login
	RefusedCertificate RefusalReason = "certificate" // the client's is missing or not trusted, or it does not trust the broker's
	RefusedTLS         RefusalReason = "tls"         // the TLS handshake failed otherwise
	RefusedClientID    RefusalReason = "client_id"   // too long, empty, or someone else's
	RefusedProtocol    RefusalReason = "protocol"    // not MQTT, or a CONNECT that is malformed or not supported
	RefusedProxy       RefusalReason = "proxy"       // a PROXY header that is not believed, malformed or missing
	RefusedLimit       RefusalReason = "limit"       // of connections, handshakes, sessions or size
	RefusedTimeout     RefusalReason = "timeout"     // it began to speak, but no whole CONNECT came in time
	RefusedHook        RefusalReason = "hook"        // another hook would not have it, for a cause of its own
)

// RefusalReasons lists every RefusalReason.
func RefusalReasons() []RefusalReason {
	return []RefusalReason{
		RefusedPassword, RefusedCertificate, RefusedTLS, RefusedClientID, RefusedProtocol,
		RefusedProxy, RefusedLimit, RefusedTimeout, RefusedHook,
	}
}

// A Tally counts what one client was refused, alike, within an hour. Its text is cut
// at 256 bytes.
type Tally struct {
	ID              int64  // of the row; 0 in an event
	ClientID        string // "" if the client did not get as far as giving one
	Name            string // that the inventory now gives to ClientID; set when read from the audit
	Username        string
	RemoteAddr      string // of the latest
	FirstAt, LastAt time.Time
	Count           int64
	// Mixed is set if the tally counts those for which there were no rows left, as in
	// a storm. It then has no Username, and no ClientID unless they all had that one.
	Mixed bool
	Node  string
}

// A Refusal counts refused connections. Its ClientID and Username are not proved.
type Refusal struct {
	Tally
	Reason   RefusalReason
	Detail   string // what was wrong with the latest
	Listener string // of the latest
}

// A Denial counts publishes that the ACL denied.
type Denial struct {
	Tally
	Topic string // if Mixed, that of the latest
}

// A later state of a tally replaces an earlier one.
const (
	tallyColumns = "client_id, username, remote_addr, first_at, last_at, count, mixed, node"
	updateTally  = ` ON CONFLICT (run_id, serial) DO UPDATE SET
		remote_addr = excluded.remote_addr, last_at = excluded.last_at, count = excluded.count, `
)

var (
	insertRefusals = stmt.NewInsert("refusals", "run_id, serial, "+tallyColumns+", reason, detail, listener, host",
		updateTally+"detail = excluded.detail, listener = excluded.listener, host = excluded.host")
	insertDenials = stmt.NewInsert("denied_publishes", "run_id, serial, "+tallyColumns+", topic",
		updateTally+"topic = excluded.topic")
)

// Refused records the present state of a tally. The serial tells it from the run's
// other tallies, of either kind. Like a renewal, it replaces a state that is still
// waiting, and yields to other records.
func (r *Run) Refused(serial int64, f Refusal) {
	row := r.tallyRow(serial, f.Tally).Text(string(f.Reason)).Text(peertext.Clip(f.Detail)).Text(f.Listener).Text(peertext.Host(f.RemoteAddr))
	r.queue.tally(serial, record{&insertRefusals, row.Done()})
}

// Denied is [Run.Refused] for publishes.
func (r *Run) Denied(serial int64, d Denial) {
	r.queue.tally(serial, record{&insertDenials, r.tallyRow(serial, d.Tally).Text(peertext.Clip(d.Topic)).Done()})
}

func (r *Run) tallyRow(serial int64, t Tally) stmt.Row {
	return stmt.NewRow().Int(r.id).Int(serial).Text(peertext.Clip(t.ClientID)).Text(peertext.Clip(t.Username)).Text(t.RemoteAddr).
		Time(t.FirstAt).Time(t.LastAt).Int(t.Count).Bool(t.Mixed).Text(r.node)
}

// A RefusalQuery selects refusals. A zero field matches all.
type RefusalQuery struct {
	ClientID     string
	Host         string // an IP address, whose port is ignored
	Username     string
	Reason       RefusalReason
	Since, Until time.Time // the rows whose time, from first to last, reaches into this
	Page
}

// Refusals streams the refusals that match q, the latest to begin first. An error
// ends the sequence.
func (s *Store) Refusals(ctx context.Context, q RefusalQuery) iter.Seq2[Refusal, error] {
	scan := func(rows *sql.Rows) (r Refusal, err error) {
		err = rows.Scan(r.scanners((*string)(&r.Reason), &r.Detail, &r.Listener)...)
		return r, err
	}
	return selectSince(ctx, s, 2, "refusals", scan, func() (*sql.Rows, error) {
		host, ok := peertext.IP(q.Host)
		if !ok && q.Host != "" {
			return nil, fmt.Errorf("%w: %s is not an IP address", ErrBadQuery, wording.Quote(peertext.Clip(q.Host)))
		}
		f := s.filter("refusals", q.Page)
		equalIfSet(f, "client_id", peertext.Clip(q.ClientID))
		equalIfSet(f, "host", host)
		narrowTallies(ctx, f, "refusals", q.Since, q.Until)
		equalIfSet(f, "username", peertext.Clip(q.Username))
		equalIfSet(f, "reason", string(q.Reason))
		name, err := s.nameIn(ctx, "refusals")
		if err != nil {
			return nil, err
		}
		return f.Query(ctx, "SELECT id, "+name+", "+tallyColumns+", reason, detail, listener FROM refusals")
	})
}

// A DenialQuery selects denied publishes, as a [RefusalQuery] does refusals.
type DenialQuery struct {
	ClientID     string
	Since, Until time.Time
	Page
}

// Denials streams the denied publishes that match q, the latest to begin first. An
// error ends the sequence.
func (s *Store) Denials(ctx context.Context, q DenialQuery) iter.Seq2[Denial, error] {
	scan := func(rows *sql.Rows) (d Denial, err error) {
		err = rows.Scan(d.scanners(&d.Topic)...)
		return d, err
	}
	return selectSince(ctx, s, 2, "denied publishes", scan, func() (*sql.Rows, error) {
		f := s.filter("denied_publishes", q.Page)
		equalIfSet(f, "client_id", peertext.Clip(q.ClientID))
		narrowTallies(ctx, f, "denied_publishes", q.Since, q.Until)
		name, err := s.nameIn(ctx, "denied_publishes")
		if err != nil {
			return nil, err
		}
		return f.Query(ctx, "SELECT id, "+name+", "+tallyColumns+", topic FROM denied_publishes")
	})
}

// scanners returns where the id, the name and tallyColumns go, and then the rest.
func (t *Tally) scanners(rest ...any) []any {
	return append([]any{
		&t.ID, column.Text(&t.Name), &t.ClientID, &t.Username, &t.RemoteAddr,
		column.Time(&t.FirstAt), column.Time(&t.LastAt), &t.Count, &t.Mixed, &t.Node,
	}, rest...)
}

func narrowTallies(ctx context.Context, f *stmt.Filter, table string, since, until time.Time) {
	if !since.IsZero() {
		const cond = "last_at >= %s"
		f.Within(ctx, stmt.RowBounds(table, cond), cond, column.FormatTime(since))
	}
	if !until.IsZero() {
		f.Check("first_at < %s", column.FormatTime(until))
	}
}

func equalIfSet(f *stmt.Filter, name, value string) {
	if value != "" {
		f.Equal(name+" = %s", value)
	}
}

// selectSince streams the rows of a table that a version of the schema added. A
// database that is older has none.
func selectSince[T any](ctx context.Context, s *Store, version int, what string, scan func(*sql.Rows) (T, error), query func() (*sql.Rows, error)) iter.Seq2[T, error] {
	return stmt.Explained(s.Source(), what, func(yield func(T, error) bool) {
		has, err := s.Source().Has(ctx, version)
		if err != nil {
			var none T
			yield(none, err)
		} else if has {
			stmt.ScanRows(scan, query)(yield)
		}
	})
}
