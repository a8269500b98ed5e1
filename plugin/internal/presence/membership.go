package presence

import "github.com/keepwatch/keepwatch/storage"

// A session's row says where in the fleet its device was. This file records the moves
// that come without a new session, so that they change no report about an earlier time.

// outside is the membership of a client that is not a device.
var outside storage.Membership

func inGroup(group string) storage.Membership { return storage.Membership{InFleet: true, Group: group} }

// recordMove notes that the latest change, which was one of d, has moved it.
func (t *Table) recordMove(id string, d *device, from, to storage.Membership) {
	if t.config.Audit != nil && from != to {
		t.config.Audit.MembershipChanged(storage.MembershipChange{
			ClientID: id, Seq: t.seq, SessionID: d.sessionID, At: t.now(), Old: from, New: to,
		})
	}
}
