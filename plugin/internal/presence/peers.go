package presence

import (
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// On a shared store, every broker knows every device. A device belongs to the broker
// that has its latest session, and session ids say which that is. This file takes in
// what the other brokers report.

// An owner says which broker answers for a device.
type owner uint8

const (
	elsewhere owner = iota // another does, or none if there is nothing to wait for
	here                   // its latest session was here
	adopted                // this one: it sleeps, and the broker that had it is gone
)

// ApplyPeerChanges takes in one round of changes. It holds the mutex for one at a time.
func (t *Table) ApplyPeerChanges(changes storage.PeerChanges) {
	for _, n := range changes.Notices {
		if n.Kind == storage.NoticeForget || n.Kind == storage.NoticeIgnore {
			t.whileRunning(func() { t.applyForget(n) })
		}
	}
	if changes.Rewound {
		t.each(func(d *device) {
			if d.owner != elsewhere {
				t.republish(d)
			}
		})
	}
	for _, known := range changes.Devices {
		t.whileRunning(func() { t.applyPeerChange(known) })
	}
	t.releaseOlder()
	if changes.CutOff {
		t.whileRunning(t.pending.releaseAll)
	} else {
		t.whileRunning(t.pending.advance)
	}
}

// releaseOlder lets the departures go ahead that this round has cleared, one at a time.
// It takes the mutex itself.
func (t *Table) releaseOlder() {
	t.line.Lock()
	cleared := slices.Collect(maps.Keys(t.pending.older))
	t.line.Unlock()
	timeline.InSteps(t.line, slices.Values(cleared), func(d *device) {
		if t.pending.older[d] != nil { // or it is back
			t.pending.release(d)
		}
	})
}

// whileRunning calls f with the mutex held, unless the hook has stopped.
func (t *Table) whileRunning(f func()) {
	t.line.Lock()
	defer t.line.Unlock()
	if !t.line.Events.Closed() {
		f()
	}
}

// applyForget takes out a device that a peer has forgotten, or begun to ignore.
func (t *Table) applyForget(n storage.Notice) {
	if n.Kind == storage.NoticeForget && t.ignored[n.ClientID].SessionID <= n.SessionID {
		delete(t.ignored, n.ClientID)
	}
	d := t.devices[n.ClientID]
	if d == nil || d.sessionID > n.SessionID || t.condition(d).State == storage.NeverSeen {
		return
	}
	t.pending.release(d)
	switch {
	case n.Kind == storage.NoticeIgnore && d.session != nil:
		t.republish(d) // until this broker has the rule too
	case n.Kind == storage.NoticeIgnore && (d.owner == elsewhere || !t.condition(d).State.Connected()):
		t.setAside(d)
	case d.owner == elsewhere:
		t.line.Events.Notify(t.remove(d))
	case t.condition(d).State.Connected():
		t.republish(d) // that broker believed this one dead
	default:
		t.endHalfOpen(d)
		t.line.Events.Emit(t.remove(d)) // since a late write of this broker may have brought it back
	}
}

func (t *Table) applyPeerChange(known storage.KnownDevice) {
	t.seq = max(t.seq, known.Seq)
	d := t.devices[known.ClientID]
	switch {
	case d == nil:
		d = t.add(blankStatus(known.ClientID))
	case known.SessionID < d.sessionID:
		return
	case known.SessionID == d.sessionID && d.owner == here && (d.session != nil || known.State != storage.Overdue):
		t.republish(d)
		return
	case known.SessionID == d.sessionID && d.owner == adopted && known.State == storage.Sleeping && known.Seq < t.status(d).Seq:
		return // two brokers have taken it back at once, and the later waits for it
	case d.owner == here:
		t.handOver(d)
	case t.condition(d).State.Connected() && known.State == storage.Offline && isDrop(known.Reason):
		t.countDrop(d)
	}

	// Brokers that have heard the same give the same seq.
	old, st := t.status(d), statusOf(known.Device)
	changed := st.condition != old.condition || st.Seq > old.Seq && st.Since != old.Since
	if changed {
		st.Seq = max(st.Seq, old.Seq+1)
		t.replace(d, st)
	}
	t.restore(d, known)
	if changed {
		t.line.Events.Notify(t.changed(d))
	}
	if d.owner == adopted {
		t.applyRules(d)
	}
	if known.Reason == storage.EndGateway {
		t.resumeChild(d) // whose gateway may have come here
	}
}

// restore gives d, which has its status, the rest of what another run knew of it.
func (t *Table) restore(d *device, known storage.KnownDevice) {
	t.seq = max(t.seq, known.Seq)
	d.owner, d.sessionID, d.username, d.addr = elsewhere, known.SessionID, known.Username, known.RemoteAddr
	d.stopSleep()
	t.restoreData(d, known.Device)
	if known.RivalAddr != "" || d.details != nil {
		d.detail().conflict.rivalAddr = known.RivalAddr
	}
	if known.Ours && known.State == storage.Sleeping {
		d.owner = adopted
		t.resumeSleep(d, known.Device)
	}
}

// republish repeats the status of one of this broker's own devices. A peer that took
// the broker for dead has said otherwise, or the database has lost it.
func (t *Table) republish(d *device) {
	t.renewChild(d)
	st := *t.status(d)
	st.Seq = t.nextSeq()
	t.replace(d, &st)
	t.line.Events.Emit(t.changed(d))
}

// handOver lets go of a device that has moved to another broker. The end of its
// session here changes no state, since that is no longer the device's latest.
func (t *Table) handOver(d *device) {
	if d.session != nil {
		t.pending.enabled = true // as it is about to be, since the store has answered
		d.session.Lease.EvictLocked(storage.EndTakenOver)
		t.countTakeover(d, new(Condition))
	}
	t.endChild(d.child, storage.EndGateway)
	t.pending.cancel(d)
}

// AwaitPeers returns once the other brokers' changes up to now have been taken in,
// or are not to be had.
func (t *Table) AwaitPeers() {
	heard := make(chan struct{})
	t.line.Lock()
	t.pending.add(new(device), func() { close(heard) })
	t.line.Unlock()
	<-heard
}

// StopAwaitingPeersLocked lets the departures that wait, for other brokers or for their
// turn, go ahead.
func (t *Table) StopAwaitingPeersLocked() {
	t.pending.releaseAll()
	for _, g := range t.gateways {
		g.following.Finish()
	}
}

// MovedSinceLocked reports whether a device has connected to another broker after a time.
func (t *Table) MovedSinceLocked(id string, since time.Time) bool {
	d := t.devices[id]
	return d != nil && d.owner != here && cluster.SessionTime(d.sessionID).After(since)
}
