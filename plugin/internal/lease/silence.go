package lease

import (
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file renews a lease for each packet, and ends it when none comes.

// kernelClockError is how far the kernel's account of a connection can differ from
// ours for one and the same packet.
const kernelClockError = 20 * time.Millisecond

// Renew notes a packet from the client. It reports false if the session ended first;
// the packet must then be dropped. It does not allocate, and leaves the mutex alone
// unless a timeout has just passed. Calls for one lease must not overlap.
func (l *Lease) Renew(packetType byte) bool {
	gap, ok := l.entry.TouchGap()
	if !ok {
		l.Expire(Unlimited) // in case the wheel has decided so, and has yet to say it
		return false
	}
	if gap > time.Duration(l.longestGap.Load()) && !l.table.line.Wheel.StalledWithin(gap) {
		l.longestGap.Store(int64(gap))
	}
	if l.lastPacket.Load() != uint32(packetType) { // a store costs far more
		l.lastPacket.Store(uint32(packetType))
	}
	if trial := l.trial.Load(); trial != nil {
		l.renewTrial(trial)
	}
	if devices := l.table.config.Devices; devices != nil {
		devices.Heard(&l.device)
	}
	return true
}

// Recheck is called by the wheel. The connection may know of life that has not yet
// become a packet: a slow upload, or bytes that wait behind the broker's own work.
func (l *Lease) Recheck(silence time.Duration) time.Duration { return l.conn.Silence(silence) }

// Expire is called by the wheel. It ends the session as timed out, unless it is over.
// limit is the timeout that has passed, or Unlimited for the present one.
func (l *Lease) Expire(limit time.Duration) {
	sinceData := l.conn.SinceData()
	l.table.line.Lock()
	defer l.table.line.Unlock()
	if l.step == ended {
		return
	}
	if limit != Unlimited {
		l.timeout = limit // SetTimeout may have come just too late
	}
	r := l.describeEnd(storage.EndTimeout)
	// The time that the broker took over the last packet was not held against the
	// client, but the record gives its whole silence.
	lastData := r.EndedAt.Add(-sinceData)
	if r.LastSeenAt.Sub(lastData) > kernelClockError && lastData.After(r.ConnectedAt) {
		r.LastSeenAt = lastData
	}
	l.conn.End(disconnectCodes[storage.EndTimeout])
	l.table.line.Events.Emit(timedOut(r, r.LastSeenAt, r.EndedAt, r.Timeout, true))
	l.finish(r)
}

// timedOut describes a silence of the session r.
func timedOut(r storage.Session, from, to time.Time, limit time.Duration, enforced bool) event.TimedOut {
	return event.TimedOut{Timeout: storage.Timeout{
		Node: r.Node, SessionID: r.ID, ClientID: r.ClientID, RemoteAddr: r.RemoteAddr,
		Kind: storage.KindKeepalive, Limit: limit, Silence: to.Sub(from), Enforced: enforced,
		LastPacket: r.LastPacket, LastSeenAt: from, TimedOutAt: to,
	}}
}

func (l *Lease) startWatching() {
	l.entry = l.table.line.Wheel.Watch(l, l.timeout)
	l.startTrial()
}

func (l *Lease) startTrial() {
	if l.terms.ObserveOnly && l.trial.Load() == nil {
		l.trial.Store(l.table.line.Wheel.Watch(trial{l}, l.trialed))
	}
}

func (l *Lease) stopWatching() {
	l.eachEntry(func(e *timeline.Entry, _ time.Duration) { e.Stop() })
}

// eachEntry calls f with what the lease has on the wheel, and the timeout for each.
func (l *Lease) eachEntry(f func(*timeline.Entry, time.Duration)) {
	f(l.entry, l.timeout)
	if trial := l.trial.Load(); trial != nil {
		f(trial, l.trialed)
	}
}

// A trial watches a session against a timeout that is not enforced.
type trial struct{ *Lease }

func (t trial) Expire(limit time.Duration) {
	line := t.table.line
	line.Lock()
	defer line.Unlock()
	// A packet may have come since, and then this silence is no longer known.
	seen, now := t.trial.Load().LastSeen(), line.Clock.Now()
	if t.step == begun && now.Sub(seen) >= limit {
		line.Events.Emit(timedOut(t.DescribeLocked(), line.Clock.Date(seen), line.Clock.Date(now), limit, false))
	}
}

// renewTrial touches the trial. If that has expired, it takes the mutex and starts another.
func (l *Lease) renewTrial(entry *timeline.Entry) {
	inTime := entry.Touch()
	if inTime {
		return
	}
	line := l.table.line
	line.Lock()
	defer line.Unlock()
	if l.step == begun {
		l.trial.Store(line.Wheel.Watch(trial{l}, l.trialed))
		l.CheckpointLocked() // so that the audit shows it was heard again
	}
}
