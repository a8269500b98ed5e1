// Package locks is a mochi hook that serves a [lock.Manager] over MQTT.
//
// A client publishes a request to $keepwatch/locks/<name>/acquire, /renew or
// /release, so the server's ACL decides who may lock what. The answer is written
// to that client alone, whatever anyone has subscribed to: on the request's
// Response Topic, or else on $keepwatch/locks/reply.
package locks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// prefix starts the topic of every request.
	prefix = "$keepwatch/locks/"
	// replyTopic carries the answers to requests that name no Response Topic,
	// and the news that a tied lock is lost.
	replyTopic = prefix + "reply"

	// maxPending bounds one client's unanswered requests and tied locks.
	maxPending = 1000
	maxBody    = 4096
)

// Options configures a [Hook]. Both fields are required.
type Options struct {
	Manager *lock.Manager
	// Sessions is the keepwatch hook of the same server. It knows each client's
	// timeout, and why its session ended.
	Sessions *plugin.Hook
}

// Hook is the mochi hook.
type Hook struct {
	mqtt.HookBase
	shortcuts
	opts        Options
	unsubscribe func()

	mu      sync.Mutex
	callers map[int64]*caller // by session id
	ties    map[tieKey]*tie
	stopped bool
	working sync.WaitGroup
}

// shortcuts is embedded in the hook under this name, so that it is not exported.
type shortcuts = link.ShortcutHolder

// A caller is a session that has made a request.
type caller struct {
	client *mqtt.Client
	// session ends with the session, or when the hook stops.
	session context.Context
	end     context.CancelCauseFunc

	// These are guarded by Hook.mu.
	pending int
	latest  chan struct{}           // closed once its latest request is in the manager's line
	tied    map[int64]chan struct{} // by token; closed when it is untied
}

// errLeft is the cause of a session that ended while the broker went on.
var errLeft = errors.New("the session has ended")

// ID names the hook in mochi's log.
func (h *Hook) ID() string { return "keepwatch-locks" }

// Provides reports which of mochi's calls the hook wants.
func (h *Hook) Provides(call byte) bool { return call == mqtt.OnPublish || call == mqtt.OnWill }

// Init starts the hook. mochi calls it from AddHook, with an *[Options].
func (h *Hook) Init(config any) error {
	opts, _ := config.(*Options)
	if opts == nil || opts.Manager == nil || opts.Sessions == nil {
		return fmt.Errorf("%w: want *locks.Options, with Manager and Sessions set", mqtt.ErrInvalidConfigType)
	}
	h.opts, h.callers, h.ties = *opts, map[int64]*caller{}, map[tieKey]*tie{}
	h.shortcuts = link.HoldShortcuts(h, link.Shortcuts{OnPublish: isNoRequest})
	h.unsubscribe = opts.Sessions.Subscribe(func(e plugin.Event) {
		if e, ok := e.(plugin.Ended); ok {
			h.ended(e)
		}
	})
	return nil
}

// Stop takes the waiters out of line. Tied locks stay held for their time to live.
func (h *Hook) Stop() error {
	h.unsubscribe()
	h.mu.Lock()
	h.stopped = true
	for _, c := range h.callers {
		c.end(nil)
	}
	h.mu.Unlock()
	h.working.Wait()
	return nil
}

func (h *Hook) ended(e plugin.Ended) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.callers[e.ID]
	delete(h.callers, e.ID)
	switch {
	case c == nil:
	case e.EndReason == storage.EndShutdown:
		c.end(nil) // a restart frees no lock
	default:
		c.end(errLeft)
	}
}

// OnWill keeps a will from posing as an answer. mochi checks no wills.
func (h *Hook) OnWill(_ *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	if strings.HasPrefix(will.TopicName, prefix) {
		return mqtt.Will{}, nil // no subscription matches an empty topic
	}
	return will, nil
}

// OnPublish takes a request that the ACL has allowed, and delivers it to no
// subscriber. It does not wait for the answer, since pings are read on this
// goroutine.
func (h *Hook) OnPublish(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	path, ours := strings.CutPrefix(pk.TopicName, prefix)
	if !ours {
		return pk, nil
	}
	if !cl.Net.Inline {
		h.accept(cl, parse(path, &pk))
	}
	return pk, packets.CodeSuccessIgnore
}

func isNoRequest(_ *mqtt.Client, topic string, _ bool) bool { return !strings.HasPrefix(topic, prefix) }

func (h *Hook) accept(cl *mqtt.Client, r *request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Under the mutex, a session that is open now has its Ended still to come.
	session, err := h.opts.Sessions.Session(cl.ID)
	if err != nil || session.RemoteAddr != cl.Net.Remote || h.stopped {
		return
	}
	c := h.callers[session.ID]
	if c == nil {
		c = &caller{client: cl, tied: map[int64]chan struct{}{}}
		c.session, c.end = context.WithCancelCause(context.Background())
		h.callers[session.ID] = c
	}
	// Refusals count too, since they can wait for a client that does not read.
	// Heartbeats and releases have room of their own.
	switch {
	case c.pending >= 2*maxPending:
		return
	case c.pending >= maxPending && r.action == acquire:
		r.err = fmt.Errorf("%w: this connection has %d requests waiting or locks tied", lock.ErrLimit, maxPending)
	}
	c.pending++
	before, this := c.latest, make(chan struct{})
	c.latest = this
	h.working.Go(func() {
		if before != nil {
			<-before
		}
		h.serve(c, session, r, sync.OnceFunc(func() { close(this) }))
		h.mu.Lock()
		defer h.mu.Unlock()
		c.pending--
	})
}
