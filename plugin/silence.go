package plugin

import (
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/storage"
)

// A device is silent only while the broker is waiting for it. This file tells
// that time apart from the rest.

const (
	// handling is set in session.activity while the reader is not waiting for
	// the device, but working on what it sent.
	handling      = 1 << 8
	connectPacket = uint32(packets.Connect)
)

// heard renews the lease for a packet. It reports false if the session ended
// first. Only the reader calls it.
func (s *session) heard(packetType byte) bool {
	gap, ok := s.renew()
	if !ok {
		return false
	}
	if gap > time.Duration(s.longestGap.Load()) && !s.hook.wheel.StalledWithin(gap) {
		s.longestGap.Store(int64(gap))
	}
	s.activity.Store(handling | uint32(packetType))
	return true
}

// listening notes that the reader waits for the next packet. Silence counts
// from here, however long the broker took over the last.
func (s *session) listening() {
	s.renew()
	s.activity.And(^uint32(handling))
	if s.subscribing != nil {
		s.startSubscriptions()
	}
}

func (s *session) renew() (gap time.Duration, ok bool) {
	if trial := s.trial.Load(); trial != nil && !trial.Touch() {
		s.retry()
	}
	return s.lease.TouchGap()
}

// recheck looks for life that has not yet become a packet: a slow upload, or
// bytes that wait behind the broker's own work.
func (s *session) recheck(silence time.Duration) time.Duration {
	switch {
	case s.out.jammed():
		return silence // whatever the broker waits for, it is this device
	case s.activity.Load()&handling != 0:
		return 0
	}
	actual := s.sock.InboundSilence(silence)
	s.unheard = max(actual-silence, 0)
	return actual
}

func (s *session) expire(limit time.Duration) {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	s.record.Timeout = limit // SetTimeout may have come just too late
	s.evictLocked(storage.EndTimeout)
}

var packetNames = func() (names [16]string) {
	for packetType, name := range packets.PacketNames {
		names[packetType] = strings.ToUpper(name)
	}
	return names
}()

func (s *session) lastPacket() string { return packetNames[s.activity.Load()%16] }

// timeout describes a silence. It needs hook.mu.
func (s *session) timeout(from, to time.Time, limit time.Duration, enforced bool) TimedOut {
	return TimedOut{storage.Timeout{
		Node:       s.record.Node,
		SessionID:  s.record.ID,
		ClientID:   s.record.ClientID,
		RemoteAddr: s.record.RemoteAddr,
		Kind:       storage.KindKeepalive,
		Limit:      limit,
		Silence:    to.Sub(from),
		LastPacket: s.lastPacket(),
		LastSeenAt: from,
		TimedOutAt: to,
		Enforced:   enforced,
	}}
}

// A trial watches a session against a timeout that is not enforced.
type trial struct{ *session }

func (t trial) expire(limit time.Duration) {
	t.hook.mu.Lock()
	defer t.hook.mu.Unlock()
	// A packet may have come since, and then this silence is no longer known.
	cal := &t.hook.calendar
	if seen, now := t.trial.Load().LastSeen(), cal.now(); t.open() && now.Sub(seen) >= limit {
		t.hook.emit(t.timeout(cal.date(seen), cal.date(now), limit, false))
	}
}

// retry starts a new trial after a silence that the last one reported.
func (s *session) retry() {
	s.hook.mu.Lock()
	defer s.hook.mu.Unlock()
	if !s.ended() {
		s.trial.Store(s.hook.wheel.Watch(trial{s}, s.trialLimit))
		s.checkpoint(s.describe()) // so that the audit shows it was heard again
	}
}
