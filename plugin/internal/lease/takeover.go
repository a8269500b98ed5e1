package lease

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/storage"
)

// Connections with one client id take turns. Each waits until the one ahead has left,
// so that an old will never follows a new publish, and sessions never overlap.

const (
	// handoverTimeout bounds that wait, in case a hook hangs.
	handoverTimeout = 5 * time.Second
	// lateAfter is a wait for a paused or overloaded broker in which a device may
	// have given up, and connected to another.
	lateAfter = 500 * time.Millisecond
)

// noticeTakeover asks the other brokers to end any earlier connection with a client id.
const noticeTakeover storage.NoticeKind = "takeover"

// A Turn is what AwaitTurn has found out for Begin.
type Turn struct {
	// Deadline bounds any further wait for the last connection.
	Deadline time.Time

	lateSince time.Time // when the CONNECT arrived, if that was long ago
}

// AwaitTurn queues the lease, and returns once the connection ahead has left.
func (l *Lease) AwaitTurn() Turn {
	turn := Turn{lateSince: l.awaitPeersIfLate()}
	turn.Deadline = time.Now().Add(handoverTimeout)

	t := l.table
	t.line.Lock()
	ahead := t.newest[l.client.ID]
	l.ahead, t.newest[l.client.ID] = ahead, l
	t.line.Unlock()

	if ahead != nil {
		ahead.conn.MakeWay(turn.Deadline)
	}
	return turn
}

// awaitPeersIfLate returns when the CONNECT arrived, or zero if that was only just now
// or there are no other brokers. It waits for their changes since, without the mutex.
func (l *Lease) awaitPeersIfLate() time.Time {
	config := &l.table.config
	if !config.Shared || config.Devices == nil {
		return time.Time{}
	}
	waited := l.conn.SinceData()
	if waited < lateAfter {
		return time.Time{}
	}
	arrived := config.Audit.Now().Add(-waited)
	config.Devices.AwaitPeers()
	return arrived
}

// Begin grants the lease, or else ends the connection.
func (l *Lease) Begin(turn Turn) {
	t := l.table
	t.line.Lock()
	defer t.line.Unlock()
	switch {
	case l.step != queued: // it has been ended while it waited
	case t.line.Events.Closed():
		l.refuse(packets.ErrServerShuttingDown)
	case !turn.lateSince.IsZero() && t.config.Devices.MovedSinceLocked(l.client.deviceID(), turn.lateSince):
		// As a session it would be the device's latest, and would end the live one.
		l.refuse(packets.ErrSessionTakenOver)
		go t.line.Log.Warn("refused a CONNECT that had waited here while its device connected to another broker", "client", l.client.ID)
	default:
		l.begin()
	}
}

func (l *Lease) begin() {
	t := l.table
	l.evictAhead()
	l.replaceSleeper()
	l.step, l.id, l.began = begun, t.nextID(), t.line.Clock.Now()
	l.startWatching()
	l.applyRules() // they may have changed while it waited
	l.join()
	l.admit()
	t.open++
	t.line.Events.Emit(event.Connected{Session: l.describeForAudit()})
	l.attach()
	if t.config.Shared && l.client.byUsername && !l.client.Nameless {
		// Presence tells the other brokers of the device, but not of its client id.
		t.config.Audit.Peers().Notify(storage.Notice{Kind: noticeTakeover, ClientID: l.client.ID, SessionID: l.id})
	}
}

// refuse closes a connection that never gets a lease. It has no events and no will.
func (l *Lease) refuse(code packets.Code) {
	l.evictAhead()
	l.step = ended
	l.startWatching() // Renew needs an entry to fail on
	l.stopWatching()
	l.conn.End(code)
}

// evictAhead ends the session ahead, in case it has not made way in time.
func (l *Lease) evictAhead() {
	if l.ahead != nil {
		l.ahead.EvictLocked(storage.EndTakenOver)
		l.ahead = nil
	}
}

// Leave takes a lease that has ended out of the queue. It may be called more than once.
func (l *Lease) Leave() {
	t := l.table
	t.line.Lock()
	defer t.line.Unlock()
	if t.newest[l.client.ID] == l {
		delete(t.newest, l.client.ID)
	}
}

// ShutDownQueue ends the connections that wait behind the lease, since the server
// is closing.
func (l *Lease) ShutDownQueue() {
	t := l.table
	t.line.Lock()
	defer t.line.Unlock()
	if newest := t.newest[l.client.ID]; newest != nil {
		newest.EvictLocked(storage.EndShutdown)
	}
}
