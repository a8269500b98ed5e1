package storage

import (
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// A Membership is a client's place in the fleet. The zero value is outside it.
type Membership struct {
	InFleet bool
	Group   string // "" if it has none
}

// A MembershipChange is a device being forgotten, ignored, taken back or regrouped.
//
// Each session records the membership that its client had last, which holds until
// the next session. So a change is needed only if no new session comes with it.
type MembershipChange struct {
	ClientID  string
	Seq       int64 // of the change, as in [Device]
	SessionID int64 // the client's latest
	At        time.Time
	Old, New  Membership
}

// MembershipChanged records c, so that reports about earlier times stay as they were.
func (r *Run) MembershipChanged(c MembershipChange) {
	r.queue.add(&insertMembershipChanges, stmt.NewRow().
		Text(c.ClientID).Int(c.Seq).Int(c.SessionID).Time(c.At).
		Bool(c.Old.InFleet).Optional(c.Old.Group).Bool(c.New.InFleet).Optional(c.New.Group).Done())
}

var insertMembershipChanges = stmt.NewInsert("membership_changes",
	"client_id, seq, session_id, changed_at, was_in_fleet, old_group, in_fleet, group_name", " ON CONFLICT DO NOTHING")
