package plugin

import (
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/storage"
)

// mochi lets a new connection start while the old one with its id is still
// ending. The old will can then follow the new connection's first publish, and
// the old reader can delete the new client from the server. So connections with
// one id queue up here, and each waits until the one ahead has left.

const (
	// drainPatience bounds the time spent on the old connection's last packets.
	drainPatience = 3 * time.Second
	// handoverPatience bounds the whole wait, in case a hook hangs. mochi's own
	// takeover then stops the old client, and its will is not sent.
	handoverPatience = 5 * time.Second
)

// takeTurn returns once s is the only connection with its id, and has begun or
// been discarded.
func (s *session) takeTurn() {
	h, id := s.hook, s.client.ID
	asked := s.lateSince()
	deadline := time.Now().Add(handoverPatience)

	h.mu.Lock()
	prev := h.sessions[id]
	s.prev, h.sessions[id] = prev, s
	h.mu.Unlock()

	if prev != nil {
		prev.makeWay(deadline)
	}
	// mochi tells no hook when it has deleted a client, so this polls.
	for pause := 20 * time.Microsecond; h.sweepIsDue(id) && time.Now().Before(deadline); {
		time.Sleep(pause)
		pause = min(2*pause, 10*time.Millisecond)
	}
	if old, ok := h.opts.Server.Clients.Get(id); ok && sessionOf(old) != nil {
		sessionOf(old).settleWill(s.client.Properties.Clean)
		if !s.client.Properties.Clean {
			s.ids.resume(&sessionOf(old).ids)
			sessionOf(old).heir.Store(s)
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if !asked.IsZero() && !s.ended() && h.presence.movedOnSince(id, asked) {
		s.discard()
		return
	}
	s.begin()
	if h.stopped {
		s.evictLocked(storage.EndShutdown)
	}
}

// makeWay ends s for the next connection, and waits until it has left.
func (s *session) makeWay(deadline time.Time) {
	s.ousted.Store(!s.sock.PeerClosed())
	// A device that reconnects at once may have said its last words, and even
	// DISCONNECT, only just now. They are read first.
	for working, waited := s.sock.CloseRead(), time.Duration(0); working && waited < drainPatience; waited += linger {
		if s.waitLeft(linger) {
			return
		}
		working = s.activity.Load()&handling != 0 || time.Since(s.lease.LastSeen()) < linger
	}
	if s.ousted.Load() {
		s.evict(storage.EndTakenOver)
	} else {
		s.evict(storage.EndConnectionLost)
	}
	s.waitLeft(time.Until(deadline))
}

func (s *session) waitLeft(patience time.Duration) bool {
	s.hook.mu.Lock()
	if s.left == nil {
		s.left = make(chan struct{})
	}
	left := s.left
	s.hook.mu.Unlock()
	select {
	case <-left:
		return true
	case <-time.After(patience):
		return false
	}
}

// gone is session.left once it has left.
var gone = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// leave takes s out of the queue. It may be called more than once.
func (s *session) leave() {
	h := s.hook
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.left != nil && s.left != gone {
		close(s.left)
	}
	s.left = gone
	if s.hangUpSoon != nil {
		s.hangUpSoon.Stop()
	}
	if h.sessions[s.client.ID] == s {
		delete(h.sessions, s.client.ID)
	}
}

// holder returns the open session in the queue that ends with s, or nil. It
// needs hook.mu.
func (s *session) holder() *session {
	for s != nil && !s.open() {
		s = s.prev
	}
	return s
}

// sweepIsDue reports whether mochi holds a closed client under id that it is
// about to delete, or whose will it is about to publish. It does both by id, so
// a new client that took the old one's place now would be hit instead.
func (h *Hook) sweepIsDue(id string) bool {
	old, ok := h.opts.Server.Clients.Get(id)
	if !ok || old.StopTime() == 0 {
		return false
	}
	soon := time.Now().Add(linger).Unix()
	if s := sessionOf(old); s != nil && s.accepted.Load() {
		if endsWithConnection(old) {
			return true // as soon as OnDisconnect has returned
		}
		if will := s.will.Load(); will != nil && will.due.Unix() < soon {
			return true
		}
	}
	expiry := h.Opts.Capabilities.MaximumSessionExpiryInterval
	if props := &old.Properties.Props; old.Properties.ProtocolVersion == 5 && props.SessionExpiryIntervalFlag {
		expiry = props.SessionExpiryInterval
	}
	return old.StopTime()+int64(expiry) < soon
}

// dismiss ends every connection with an id, since mochi is shutting down. It
// does not know of those that wait their turn, and would wait for them in vain.
func (h *Hook) dismiss(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if newest := h.sessions[id]; newest != nil {
		newest.evictLocked(storage.EndShutdown)
	}
}

// endsWithConnection reports whether mochi discards the client's subscriptions
// and messages as soon as its connection ends.
func endsWithConnection(cl *mqtt.Client) bool {
	if cl.Properties.ProtocolVersion == 5 {
		return cl.Properties.Props.SessionExpiryInterval == 0
	}
	return cl.Properties.Clean
}
