package storage

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"time"
)

// A Page selects a part of a result. To get the next page, set Before to the
// last ID of this one.
type Page struct {
	Before int64 // only IDs below this; 0 starts at the newest
	Limit  int   // at most this many; 0 is all
}

func (p Page) limit() string {
	if p.Limit <= 0 {
		return ""
	}
	return fmt.Sprintf(" LIMIT %d", p.Limit)
}

// A TimeoutQuery selects timeouts. A zero field matches all.
type TimeoutQuery struct {
	ClientID     string
	Since, Until time.Time // Since is inclusive, Until exclusive
	Kind         TimeoutKind
	Page
}

// A SessionQuery selects sessions. A zero field matches all.
type SessionQuery struct {
	ClientID     string
	Since, Until time.Time // open at any moment from Since up to, but excluding, Until
	Reason       EndReason
	OpenOnly     bool
	Page
}

// Timeouts streams the timeouts that match q, newest first. An error ends the
// sequence.
func (s *Store) Timeouts(ctx context.Context, q TimeoutQuery) iter.Seq2[Timeout, error] {
	return stream(s, "timeouts", q.Page, scanTimeout, func(f *filter) (*sql.Rows, error) {
		if q.ClientID != "" {
			f.equal("client_id = ?", q.ClientID)
		}
		if !q.Since.IsZero() || !q.Until.IsZero() {
			const cond = "timed_out_at >= ? AND timed_out_at < ?"
			f.within(ctx, blockBounds("timeouts", cond), cond, formatTime(q.Since), formatEnd(q.Until))
		}
		if q.Kind != "" {
			f.equal("kind = ?", q.Kind)
		}
		return f.query(ctx, selectTimeouts)
	})
}

const selectTimeouts = `
	SELECT id, session_id, client_id, remote_addr, kind, timeout_ms, silent_ms,
		last_packet, last_seen_at, timed_out_at, enforced, node
	FROM timeouts`

func scanTimeout(rows *sql.Rows) (t Timeout, err error) {
	err = rows.Scan(&t.ID, &t.SessionID, &t.ClientID, &t.RemoteAddr, (*string)(&t.Kind),
		millisColumn(&t.Limit), millisColumn(&t.Silence),
		&t.LastPacket, timeColumn{&t.LastSeenAt}, timeColumn{&t.TimedOutAt}, &t.Enforced, &t.Node)
	return t, err
}

// Sessions streams the sessions that match q, newest first. An error ends the
// sequence.
//
// Sessions that a crashed broker left open are not reported as open. They
// appear as the next broker will record them.
func (s *Store) Sessions(ctx context.Context, q SessionQuery) iter.Seq2[Session, error] {
	return explained(s, "sessions", func(yield func(Session, error) bool) {
		dead, err := s.deadRuns(ctx)
		parts := []block{wholeTable}
		if err == nil && q.ClientID == "" && !q.OpenOnly && (!q.Since.IsZero() || !q.Until.IsZero()) {
			parts, err = s.blocks(ctx, q)
		}
		if err != nil {
			yield(Session{}, err)
			return
		}
		q := q // whose limit counts down
		for _, part := range parts {
			for session, err := range scanRows(scanSession, func() (*sql.Rows, error) { return s.querySessions(ctx, q, part, dead) }) {
				if q.Limit--; !yield(session, err) || err != nil || q.Limit == 0 {
					return
				}
			}
		}
	})
}

// querySessions searches one block.
func (s *Store) querySessions(ctx context.Context, q SessionQuery, in block, dead deadRuns) (*sql.Rows, error) {
	f, orphaned := s.filter("session_leases", q.Page), dead.cond()
	if q.ClientID != "" {
		f.equal("client_id = ?", q.ClientID)
	}
	if q.OpenOnly {
		f.equal("ended_at IS NULL")
		f.check("NOT " + orphaned)
	}
	in.narrow(ctx, f, q.Since)
	if since := formatTime(q.Since); !q.Since.IsZero() {
		f.check("ended_at >= ? OR ended_at IS NULL", since)
		f.check("ended_at IS NOT NULL OR NOT "+orphaned+" OR known_until >= ?", since)
	}
	if !q.Until.IsZero() {
		f.check("connected_at < ?", formatTime(q.Until))
	}
	if q.Reason == EndBrokerCrash && len(dead) > 0 {
		if in == wholeTable {
			const cond = "end_reason = ? OR ended_at IS NULL"
			f.within(ctx, rowBounds(f.table, cond), cond, q.Reason)
		}
		f.check("end_reason = ? OR ended_at IS NULL AND "+orphaned, q.Reason)
	} else if q.Reason != "" {
		f.equal("end_reason = ?", q.Reason)
	}
	return f.query(ctx, `
		SELECT id, client_id, username, remote_addr, listener, protocol, group_name, tool, keepalive_s, timeout_ms,
			connected_at, last_seen_at, coalesce(ended_at, known_until), coalesce(duration_ms, known_ms),
			CASE WHEN session_id IS NULL THEN end_reason ELSE 'broker_crash' END, last_packet, longest_gap_ms, sleep_ms,
			(SELECT node FROM broker_runs WHERE broker_runs.id = run_id)
		FROM session_leases
		LEFT JOIN unended_sessions ON ended_at IS NULL AND session_id = id AND `+orphaned)
}

func scanSession(rows *sql.Rows) (s Session, err error) {
	err = rows.Scan(&s.ID, &s.ClientID, &s.Username, &s.RemoteAddr, &s.Listener, protocolColumn{&s.Protocol},
		textColumn{&s.Group}, &s.Tool, durationColumn{&s.Keepalive, time.Second}, millisColumn(&s.Timeout),
		timeColumn{&s.ConnectedAt}, timeColumn{&s.LastSeenAt}, timeColumn{&s.EndedAt},
		millisColumn(&s.Duration), textColumn{(*string)(&s.EndReason)},
		&s.LastPacket, millisColumn(&s.LongestGap), millisColumn(&s.Sleep), textColumn{&s.Node})
	return s, err
}
