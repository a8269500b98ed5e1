package storage

import (
	"cmp"
	"context"
	"database/sql"
	"iter"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Mute is a stretch of maintenance. Nobody is alerted about what it covers, and
// uptime counts that time apart.
type Mute struct {
	ID int64
	MuteTarget
	// Children says that the device is a gateway, so the ids that are its own followed
	// by a slash are covered too. It is fixed with the mute, so that the past stays as it was.
	Children bool

	// From is inclusive, and Until exclusive. They are equal if it was unmuted before it began.
	From, Until time.Time
	Reason      string

	CreatedAt time.Time
	MutedBy   string // as in [Action.Actor]
	UnmutedBy string // "" unless it was ended early
}

// A MuteTarget is what a mute covers: a device, a group, or everything. Exactly one
// field is set, so that a missing id never means everything.
type MuteTarget struct {
	ClientID string
	Group    string
	All      bool
}

// A MuteScope is a kind of [MuteTarget].
type MuteScope string

// The scopes of a mute.
const (
	ScopeDevice MuteScope = "device"
	ScopeGroup  MuteScope = "group"
	ScopeAll    MuteScope = "all"
)

// Scope returns what kind of target t is.
func (t MuteTarget) Scope() MuteScope {
	switch {
	case t.All:
		return ScopeAll
	case t.Group != "":
		return ScopeGroup
	}
	return ScopeDevice
}

// String names the target in a sentence, without control characters.
func (t MuteTarget) String() string {
	switch {
	case t.All:
		return "everything"
	case t.Group != "":
		return "group " + wording.Quote(t.Group)
	}
	return wording.Quote(t.ClientID)
}

// A MuteState says where a mute is in its life.
type MuteState string

// The states of a mute.
const (
	MuteScheduled MuteState = "scheduled"
	MuteActive    MuteState = "active"
	MuteEnded     MuteState = "ended"
)

// StateAt returns the mute's state at a time.
func (m Mute) StateAt(t time.Time) MuteState {
	switch {
	case !t.Before(m.Until):
		return MuteEnded
	case t.Before(m.From):
		return MuteScheduled
	}
	return MuteActive
}

// A MuteQuery selects mutes. A zero field matches all.
type MuteQuery struct {
	ClientID     string    // only the device's own mutes
	Group        string    // only the group's own
	Since, Until time.Time // those that end after Since, and begin before Until
	Page
}

const muteColumns = "id, client_id, children, group_name, starts_at, ends_at, reason, created_at, muted_by, unmuted_by"

// Mutes streams the mutes that match q, newest first. An error ends the sequence.
func (s *Store) Mutes(ctx context.Context, q MuteQuery) iter.Seq2[Mute, error] {
	return selectSince(ctx, s, 2, "mutes", scanMute, func() (*sql.Rows, error) {
		f := s.filter("mutes", q.Page)
		equalIfSet(f, "client_id", q.ClientID)
		equalIfSet(f, "group_name", q.Group)
		f.Add("ends_at > %s AND starts_at < %s", column.FormatTime(q.Since), column.FormatEnd(q.Until))
		return f.Query(ctx, "SELECT "+muteColumns+" FROM mutes")
	})
}

func scanMute(rows *sql.Rows) (m Mute, err error) {
	err = rows.Scan(&m.ID, column.Text(&m.ClientID), &m.Children, column.Text(&m.Group), column.Time(&m.From), column.Time(&m.Until),
		&m.Reason, column.Time(&m.CreatedAt), &m.MutedBy, column.Text(&m.UnmutedBy))
	m.All = m.ClientID == "" && m.Group == ""
	return m, err
}

// MutesCovering returns those of the mutes that match q which cover a device in a group,
// newest first. It takes no page.
func (s *Store) MutesCovering(ctx context.Context, clientID, group string, q MuteQuery) ([]Mute, error) {
	q.Page = Page{}
	all, err := stmt.Collect(s.Mutes(ctx, q))
	found := IndexMutes(all).Covering(clientID, group)
	slices.SortFunc(found, func(a, b Mute) int { return cmp.Compare(b.ID, a.ID) })
	return found, err
}

// OpenMutes returns the mutes that are active or scheduled, oldest first.
func (r *Run) OpenMutes(ctx context.Context) (_ []Mute, err error) {
	defer r.store.Source().Explain(&err, "mutes")
	return openMutes(ctx, r.store.db.Reader(), r.Now())
}

func openMutes(ctx context.Context, db stmt.Querier, now time.Time) ([]Mute, error) {
	return stmt.Collect(stmt.Select(ctx, db, scanMute, "SELECT "+muteColumns+" FROM mutes WHERE ends_at > $1 ORDER BY id", column.FormatTime(now)))
}
