package storage

import (
	"context"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
	"github.com/keepwatch/keepwatch/storage/internal/suggest"
)

// ErrUnknownGroup is wrapped by the error of a query that names a group which no
// device is in, or has been in.
var ErrUnknownGroup = errors.New("not a known group")

// An UnknownGroupError wraps [ErrUnknownGroup]. Its text has no control characters.
type UnknownGroupError struct {
	Group string
	Near  []string // known groups that resemble it, nearest first
}

func (e *UnknownGroupError) Unwrap() error { return ErrUnknownGroup }

func (e *UnknownGroupError) Error() string { return unknownText(e.Group, ErrUnknownGroup, e.Near) }

func unknownText(name string, what error, near []string) string {
	text := wording.Quote(name) + " is " + what.Error()
	if len(near) > 0 {
		text += "; did you mean " + wording.QuoteAll(near, " or ") + "?"
	}
	return text
}

// CheckGroup returns an [*UnknownGroupError] unless a device is in the group, or the
// audit records that one was. The empty name, which selects all groups, passes.
func (s *Store) CheckGroup(ctx context.Context, group string) (err error) {
	if group == "" {
		return nil
	}
	defer s.Source().Explain(&err, "groups")
	if !utf8.ValidString(group) || strings.ContainsRune(group, 0) { // which PostgreSQL cannot compare
		return &UnknownGroupError{Group: group}
	}
	migrated, err := s.Source().Has(ctx, 2)
	if err != nil {
		return err
	}
	places, names := []string{"device_states WHERE group_name = $1", "session_leases WHERE group_name = $1"}, groupsByScan
	if migrated {
		slices.Reverse(places)
		places, names = append(places, "("+formerGroups+") AS former WHERE group_name = $1", "never_seen_devices WHERE group_name = $1"), groupsByIndex
	}
	for _, place := range places {
		var known bool
		err := s.db.Reader().QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM `+place+`)`, group).Scan(&known)
		if known || err != nil {
			return err
		}
	}
	near, err := suggest.Near(group, stmt.Select(ctx, s.db.Reader(), stmt.ScanOne[string], names))
	if err != nil {
		return err
	}
	return &UnknownGroupError{group, near}
}

// These select the names of groups. The last hops from each to the next in an
// index, which version 1 of the schema lacks.
const (
	presentGroups = `SELECT group_name FROM device_states WHERE group_name IS NOT NULL`
	formerGroups  = `
		SELECT group_name FROM last_pruned_sessions WHERE group_name IS NOT NULL
		UNION SELECT group_name FROM kept_silences WHERE group_name IS NOT NULL
		UNION SELECT group_name FROM membership_changes WHERE group_name IS NOT NULL
		UNION SELECT old_group FROM membership_changes WHERE old_group IS NOT NULL`
	groupsByScan  = presentGroups + ` UNION SELECT group_name FROM session_leases WHERE group_name IS NOT NULL`
	groupsByIndex = `
		WITH RECURSIVE past (name) AS (
			SELECT min(group_name) FROM session_leases WHERE group_name IS NOT NULL
			UNION ALL SELECT (SELECT min(group_name) FROM session_leases WHERE group_name > name) FROM past WHERE name IS NOT NULL)
		SELECT name FROM past WHERE name IS NOT NULL UNION ` + presentGroups + ` UNION ` + formerGroups + `
		UNION SELECT group_name FROM never_seen_devices WHERE group_name IS NOT NULL`
)

// timeoutInGroup is SQL for a timeout whose session was in a group.
const timeoutInGroup = `(SELECT group_name FROM session_leases WHERE session_leases.id = timeouts.session_id) = %s`

// narrowToGroup finds the timeouts of a group with few sessions through its devices.
// A walk back through all timeouts might meet none of them.
func (s *Store) narrowToGroup(ctx context.Context, f *stmt.Filter, q TimeoutQuery) error {
	if q.Group == "" || q.ClientID != "" {
		return nil
	}
	indexed, err := s.Source().Has(ctx, 2)
	if !indexed {
		return err
	}
	var sessions int64
	err = s.db.Reader().QueryRowContext(ctx, `SELECT count(*) FROM (SELECT 1 FROM session_leases WHERE group_name = $1 LIMIT $2) AS some_sessions`,
		q.Group, fewSessions).Scan(&sessions)
	if sessions < fewSessions {
		f.Equal("client_id IN (SELECT client_id FROM session_leases WHERE group_name = %s)", q.Group)
	}
	return err
}

const fewSessions = 5000
