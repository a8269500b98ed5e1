package storage

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// An Action is something that an operator did.
type Action struct {
	ID         int64
	At         time.Time
	Actor      string // token:NAME, anonymous, program, or what the program calls it
	RemoteAddr string // where the request came from; "" if from within the broker
	Kind       ActionKind
	TargetKind TargetKind
	Target     string // its id or name
	Detail     string // such as the new timeout; cut at 256 bytes
	Node       string // the broker that was asked
}

// An ActionKind says what was done.
type ActionKind string

// The kinds of action.
const (
	ActionKick          ActionKind = "kick"
	ActionForget        ActionKind = "forget"
	ActionSetTimeout    ActionKind = "set_timeout"
	ActionRevoke        ActionKind = "revoke"
	ActionCloseIncident ActionKind = "close_incident"
	ActionMute          ActionKind = "mute"
	ActionUnmute        ActionKind = "unmute"
)

// ActionKinds lists every ActionKind.
func ActionKinds() []ActionKind {
	return []ActionKind{ActionKick, ActionForget, ActionSetTimeout, ActionRevoke, ActionCloseIncident, ActionMute, ActionUnmute}
}

// A TargetKind says to what kind of thing an action was done.
type TargetKind string

// The kinds of target.
const (
	TargetClient   TargetKind = "client"
	TargetLock     TargetKind = "lock"
	TargetIncident TargetKind = "incident"
	TargetGroup    TargetKind = "group"
	TargetAll      TargetKind = "all" // the whole fleet
)

const actionColumns = "acted_at, actor, remote_addr, action, target_kind, target, detail, node"

var insertActions = stmt.NewInsert("actions", actionColumns, "")

// Acted records an action, as done now on this broker.
func (r *Run) Acted(a Action) {
	r.queue.add(&insertActions, stmt.NewRow().Time(r.Now()).Text(a.Actor).Text(a.RemoteAddr).
		Text(string(a.Kind)).Text(string(a.TargetKind)).Text(a.Target).Text(peertext.Clip(a.Detail)).Text(r.node).Done())
}

// An ActionQuery selects actions. A zero field matches all.
type ActionQuery struct {
	ClientID     string // those whose target is this client
	Target       string // of any kind
	Actor        string
	Kind         ActionKind
	Since, Until time.Time // Since is inclusive, Until exclusive
	Page
}

// Actions streams the actions that match q, newest first. An error ends the sequence.
func (s *Store) Actions(ctx context.Context, q ActionQuery) iter.Seq2[Action, error] {
	return selectSince(ctx, s, 2, "actions", scanAction, func() (*sql.Rows, error) {
		f := s.filter("actions", q.Page)
		if q.ClientID != "" {
			f.Equal("target = %s", q.ClientID)
			f.Check("target_kind = %s", TargetClient)
		}
		equalIfSet(f, "target", q.Target)
		if !q.Since.IsZero() || !q.Until.IsZero() {
			const cond = "acted_at >= %s AND acted_at < %s"
			f.Within(ctx, stmt.RowBounds("actions", cond), cond, column.FormatTime(q.Since), column.FormatEnd(q.Until))
		}
		equalIfSet(f, "actor", q.Actor)
		equalIfSet(f, "action", string(q.Kind))
		return f.Query(ctx, "SELECT id, "+actionColumns+" FROM actions")
	})
}

func scanAction(rows *sql.Rows) (a Action, err error) {
	err = rows.Scan(&a.ID, column.Time(&a.At), &a.Actor, &a.RemoteAddr,
		(*string)(&a.Kind), (*string)(&a.TargetKind), &a.Target, &a.Detail, &a.Node)
	return a, err
}
