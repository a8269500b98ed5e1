package locks

import (
	"context"
	"errors"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
)

// A tie is a lock whose heartbeat is a session. A device that reconnects repeats
// its request and gets the same grant, so for a moment two sessions can share a
// tie. The last of them to go releases the lock. It is guarded by Hook.mu.
type tie struct {
	key      tieKey
	sessions int           // that hold the grant, or are asking for it
	grant    lock.Grant    // the latest that any of them got
	released chan struct{} // non-nil once the last has gone, and closed after the release
}

// A tieKey is what a request and its repeats have in common.
type tieKey struct {
	name string
	lock.Claimant
	id string
}

// acquireTied takes a lock and keeps it for as long as the caller's session lasts.
func (h *Hook) acquireTied(ctx context.Context, c *caller, wanted lock.Request, answer func(lock.Grant, error)) {
	t := h.join(tieKey{wanted.Name, wanted.Claimant, wanted.ID})
	defer h.part(c, t)
	g, err := h.opts.Manager.Acquire(ctx, wanted)

	var untied chan struct{}
	h.mu.Lock()
	if err == nil && c.tied[g.Token] == nil { // or this is a repeat, and the first is keeping it
		untied = make(chan struct{})
		t.grant, c.tied[g.Token] = g, untied
	}
	h.mu.Unlock()
	// The heartbeats must not wait for a client that is slow to read.
	h.working.Go(func() { answer(g, err) })

	for untied != nil {
		select {
		case <-untied:
			return
		case <-c.session.Done():
			return
		case <-time.After(g.TTL / 3):
			_, err := h.opts.Manager.Renew(c.session, g)
			if !errors.Is(err, lock.ErrLost) {
				continue
			}
			wasTied := h.untie(c, g.Token)
			if wasTied {
				c.reply(&request{name: g.Name, action: lost, replyTo: replyTopic}, lock.Grant{}, err)
			}
		}
	}
}

// join waits for any release that is under way, since a request that overtook it
// would be given a grant that is about to end.
func (h *Hook) join(key tieKey) *tie {
	h.mu.Lock()
	defer h.mu.Unlock()
	for t := h.ties[key]; t != nil && t.released != nil; t = h.ties[key] {
		h.mu.Unlock()
		<-t.released
		h.mu.Lock()
	}
	if h.ties[key] == nil {
		h.ties[key] = &tie{key: key}
	}
	h.ties[key].sessions++
	return h.ties[key]
}

func (h *Hook) part(c *caller, t *tie) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.sessions--
	if t.sessions > 0 {
		return
	}
	t.released = make(chan struct{})
	if errors.Is(context.Cause(c.session), errLeft) && t.grant.Token != 0 {
		h.mu.Unlock()
		_ = h.opts.Manager.ReleaseFor(context.Background(), t.grant, lock.SessionEnded) // or else it expires
		h.mu.Lock()
	}
	delete(h.ties, t.key)
	close(t.released)
}

// untie ends the heartbeats of a grant, and reports whether it had any.
func (h *Hook) untie(c *caller, token int64) (was bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	was = c.tied[token] != nil
	if was {
		close(c.tied[token])
		delete(c.tied, token)
	}
	return was
}
