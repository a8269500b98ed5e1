package storage

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Page selects a part of a result. To get the next page, set Before to the
// last ID of this one.
type Page struct {
	Before int64 // only IDs below this; 0 starts at the newest
	Limit  int   // at most this many; 0 is all
}

// A TimeoutQuery selects timeouts. A zero field matches all.
type TimeoutQuery struct {
	ClientID     string
	Group        string    // that the session was in; see [Store.CheckGroup]
	Since, Until time.Time // Since is inclusive, Until exclusive
	Kind         TimeoutKind
	Page
}

// A SessionQuery selects sessions. A zero field matches all.
type SessionQuery struct {
	ClientID     string
	Group        string    // that the session was in; see [Store.CheckGroup]
	Since, Until time.Time // open at any moment from Since up to, but excluding, Until
	Reason       EndReason
	OpenOnly     bool
	NoSpares     bool // leave out the further connections of a device that is known by its user name
	Page
}

// Timeouts streams the timeouts that match q, newest first. An error ends the
// sequence.
func (s *Store) Timeouts(ctx context.Context, q TimeoutQuery) iter.Seq2[Timeout, error] {
	return stmt.Explained(s.Source(), "timeouts", stmt.ScanRows(scanTimeout, func() (*sql.Rows, error) {
		if err := s.CheckGroup(ctx, q.Group); err != nil {
			return nil, err
		}
		f := s.filter("timeouts", q.Page)
		if q.ClientID != "" {
			f.Equal("client_id = %s", q.ClientID)
		}
		if err := s.Source().SkipBlocks(ctx, f, "timed_out_at", q.Since, q.Until); err != nil {
			return nil, err
		}
		if err := s.narrowToGroup(ctx, f, q); err != nil {
			return nil, err
		}
		if !q.Since.IsZero() || !q.Until.IsZero() {
			const cond = "timed_out_at >= %s AND timed_out_at < %s"
			f.Within(ctx, stmt.BlockBounds("timeouts", cond), cond, column.FormatTime(q.Since), column.FormatEnd(q.Until))
		}
		if q.Kind != "" {
			f.Equal("kind = %s", q.Kind)
		}
		if q.Group != "" {
			f.Check(timeoutInGroup, q.Group)
		}
		query, err := s.selectTimeouts(ctx)
		if err != nil {
			return nil, err
		}
		return f.Query(ctx, query)
	}))
}

// selectTimeouts returns SQL for what scanTimeout takes.
func (s *Store) selectTimeouts(ctx context.Context) (string, error) {
	name, err := s.nameIn(ctx, "timeouts")
	if err != nil {
		return "", err
	}
	topic, err := s.Source().Since(ctx, 2, "topic")
	return `
		SELECT id, session_id, client_id, ` + name + `, remote_addr, kind, timeout_ms, silent_ms,
			last_packet, last_seen_at, timed_out_at, enforced, node, ` + topic + `
		FROM timeouts`, err
}

func scanTimeout(rows *sql.Rows) (t Timeout, err error) {
	err = rows.Scan(&t.ID, &t.SessionID, &t.ClientID, column.Text(&t.Name), &t.RemoteAddr, (*string)(&t.Kind),
		column.Millis(&t.Limit), column.Millis(&t.Silence),
		&t.LastPacket, column.Time(&t.LastSeenAt), column.Time(&t.TimedOutAt), &t.Enforced, &t.Node, column.Text(&t.Topic))
	return t, err
}

// Sessions streams the sessions that match q, newest first. An error ends the
// sequence.
//
// Sessions that a crashed broker left open are not reported as open. They
// appear as the next broker will record them.
func (s *Store) Sessions(ctx context.Context, q SessionQuery) iter.Seq2[Session, error] {
	return stmt.Explained(s.Source(), "sessions", func(yield func(Session, error) bool) {
		if err := s.eachSession(ctx, q, yield); err != nil {
			yield(Session{}, err)
		}
	})
}

func (s *Store) eachSession(ctx context.Context, q SessionQuery, yield func(Session, error) bool) error {
	if err := s.CheckGroup(ctx, q.Group); err != nil {
		return err
	}
	dead, err := s.deadRuns(ctx)
	if err != nil {
		return err
	}
	mqttID, err := s.Source().Since(ctx, 2, "mqtt_client_id")
	if err != nil {
		return err
	}
	selectFrom, err := s.selectSessions(ctx, mqttID, dead)
	if err != nil {
		return err
	}
	parts := stmt.OnePart
	if q.inParts() {
		parts = s.Source().Parts(ctx, q.Since, q.Until, string(q.Reason), q.Before)
	}
	for part, err := range parts {
		if err != nil {
			return err
		}
		f := s.filter("session_leases", q.Page)
		part(f)
		q.narrow(ctx, f, dead)
		if q.NoSpares {
			f.Check("NOT tool OR " + mqttID + " IS NULL")
		}
		for session, err := range stmt.ScanRows(scanSession, func() (*sql.Rows, error) { return f.Query(ctx, selectFrom) }) {
			q.Limit--
			if err != nil || !yield(session, nil) || q.Limit == 0 {
				return err
			}
		}
	}
	return nil
}

// inParts reports whether q has a window, and nothing that finds its sessions sooner.
func (q SessionQuery) inParts() bool {
	return q.ClientID == "" && !q.OpenOnly && (!q.Since.IsZero() || !q.Until.IsZero())
}

// narrow adds the conditions of q that are the same at every version of the schema.
func (q SessionQuery) narrow(ctx context.Context, f *stmt.Filter, dead deadRuns) {
	orphaned := dead.cond()
	equalIfSet(f, "client_id", q.ClientID)
	if q.OpenOnly {
		f.Equal("ended_at IS NULL")
		f.Check("NOT " + orphaned)
	}
	equalIfSet(f, "group_name", q.Group)
	if since := column.FormatTime(q.Since); !q.Since.IsZero() {
		f.Check("ended_at >= %s OR ended_at IS NULL", since)
		f.Check("ended_at IS NOT NULL OR NOT "+orphaned+" OR known_until >= %s", since)
	}
	if !q.Until.IsZero() {
		f.Check("connected_at < %s", column.FormatTime(q.Until))
	}
	if q.Reason != EndBrokerCrash || len(dead) == 0 {
		equalIfSet(f, "end_reason", string(q.Reason))
		return
	}
	if !q.inParts() {
		const cond = "end_reason = %s OR ended_at IS NULL"
		f.Within(ctx, stmt.RowBounds("session_leases", cond), cond, q.Reason)
	}
	f.Check("end_reason = %s OR ended_at IS NULL AND "+orphaned, q.Reason)
}

// selectSessions returns SQL for what scanSession takes. mqttID is SQL for that column.
func (s *Store) selectSessions(ctx context.Context, mqttID string, dead deadRuns) (string, error) {
	expectsData, err := s.Source().Since(ctx, 2, "expects_data")
	if err != nil {
		return "", err
	}
	name, err := s.nameIn(ctx, "session_leases")
	return `
		SELECT id, client_id, ` + name + `, ` + mqttID + `, username, remote_addr, listener, protocol, group_name, tool, keepalive_s, timeout_ms,
			connected_at, last_seen_at, coalesce(ended_at, known_until), coalesce(duration_ms, known_ms),
			CASE WHEN session_id IS NULL THEN end_reason ELSE 'broker_crash' END, last_packet, longest_gap_ms, sleep_ms,
			` + expectsData + ` IS TRUE, (SELECT node FROM broker_runs WHERE broker_runs.id = run_id)
		FROM session_leases
		LEFT JOIN unended_sessions ON ended_at IS NULL AND session_id = id AND ` + dead.cond(), err
}

func scanSession(rows *sql.Rows) (s Session, err error) {
	err = rows.Scan(&s.ID, &s.ClientID, column.Text(&s.Name), column.Text(&s.MQTTClientID),
		&s.Username, &s.RemoteAddr, &s.Listener, protocolColumn{&s.Protocol},
		column.Text(&s.Group), &s.NonDevice, column.Seconds(&s.Keepalive), column.Millis(&s.Timeout),
		column.Time(&s.ConnectedAt), column.Time(&s.LastSeenAt), column.Time(&s.EndedAt),
		column.Millis(&s.Duration), column.Text((*string)(&s.EndReason)),
		&s.LastPacket, column.Millis(&s.LongestGap), column.Millis(&s.Sleep), &s.ExpectsData, column.Text(&s.Node))
	return s, err
}

// protocolColumn scans the name of a Protocol. An unknown name is 0.
type protocolColumn struct{ into *Protocol }

func (c protocolColumn) Scan(src any) error {
	for _, p := range []Protocol{MQTT31, MQTT311, MQTT5, Child} {
		if src == p.String() {
			*c.into = p
		}
	}
	return nil
}

func (s *Store) filter(table string, page Page) *stmt.Filter {
	return s.Source().Filter(table, page.Before, page.Limit)
}
