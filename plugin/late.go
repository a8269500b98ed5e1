package plugin

import (
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A CONNECT can wait long for a broker that is paused or overloaded, and its device
// gives up and connects to another. If it then became a session it would be the
// device's latest, and end the live one.

// lateAfter is a wait in which a device may have gone elsewhere.
const lateAfter = 500 * time.Millisecond

// lateSince returns when the session's CONNECT arrived, or zero if that was only
// just now or there are no other brokers. It waits for their news since.
func (s *session) lateSince() time.Time {
	h := s.hook
	if !h.shared || h.presence == nil {
		return time.Time{}
	}
	waited := s.sock.SinceData()
	if waited < lateAfter {
		return time.Time{}
	}
	arrived, heard := h.audit.Now().Add(-waited), make(chan struct{})
	h.mu.Lock()
	h.presence.held.hold(new(device), func() { close(heard) })
	h.mu.Unlock()
	<-heard
	return arrived
}

// movedOnSince reports whether a device has connected to another broker after a
// time. It needs hook.mu.
func (p *presence) movedOnSince(clientID string, t time.Time) bool {
	d := p.devices[clientID]
	return d != nil && d.keeper != own && storage.SharedSessionTime(d.sessionID).After(t)
}

// discard closes a connection that never gets a lease: it has no events and no
// will. It needs hook.mu.
func (s *session) discard() {
	s.prev = nil
	s.stopWatching()
	s.goodbye.Store(new([]byte))
	atomic.StoreUint32(&s.client.Properties.Will.Flag, 0)
	s.interruptLocked()
	go s.hook.Log.Warn("refused a CONNECT that had waited here while its device connected to another broker", "client", s.client.ID)
}
