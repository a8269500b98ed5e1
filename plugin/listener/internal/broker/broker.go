// Package broker runs connections for a mochi server, in place of mochi's own loop.
// It joins a socket to its MQTT session, and calls the server's hooks on the way.
//
// A packet is followed through receive.go, then publish.go or subscribe.go, then
// route.go, which queues messages, and send.go. connect.go and end.go begin and end a
// connection, and mochi.go is all that passes between this broker and mochi's own.
//
// A connection does its work in turns, one at a time, on whichever goroutine its
// socket is announced on. No lock is held while a hook runs. The order of locks is
// the gate's, the session store's, the stream's, the socket's, the poller's.
package broker

import (
	"cmp"
	"log/slog"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/poll"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// warnEvery is how often one kind of trouble is logged.
const warnEvery = time.Minute

// Limits are those of package listener. Only SessionExpiry may be zero.
type Limits struct {
	Sessions session.Limits

	PacketSize, ClientIDLength, TopicLevels int
	Connections, Handshakes                 int

	HandshakeTimeout, WriteTimeout, SessionExpiry time.Duration
}

// A Broker is what one server's listeners share.
type Broker struct {
	server  *mqtt.Server
	hooks   *mqtt.Hooks
	caps    *mqtt.Capabilities
	factory *mqtt.Server // makes clients that cost little
	limits  Limits
	epoch   time.Time

	store    *session.Store
	poller   poll.Poller
	wheel    *keepalive.Wheel[deadline]
	mochi    *mochi
	gate     gate
	warnings throttle.Throttle

	// lean is set if mochi's sweeps do not run. See [Broker.Serve].
	lean atomic.Bool
	// durable is set if the state is kept on disk, and started once it is too late for that.
	durable, started atomic.Bool

	start, stop func()
	quit        chan struct{}
	background  sync.WaitGroup
}

// Add adds a broker and its entrances to a server that does not serve yet.
func Add(server *mqtt.Server, limits Limits, entrances []*Entrance) error {
	hooks, err := link.Hooks(server)
	if err != nil {
		return err
	}
	b := &Broker{
		server: server, hooks: hooks, caps: server.Options.Capabilities, factory: leanCopy(server),
		limits: limits, epoch: time.Now(), quit: make(chan struct{}),
	}
	b.gate.init(b, entrances)
	if err := b.gate.addTo(server); err != nil {
		return err
	}
	if b.caps.MaximumMessageExpiryInterval == mqtt.NewDefaultServerCapabilities().MaximumMessageExpiryInterval {
		b.caps.MaximumMessageExpiryInterval = 0 // or every message would be lost after a day
	}
	b.store = session.NewStore(limits.Sessions, server.Info, observer{b})
	b.wheel = keepalive.NewWheel(keepalive.Options[deadline]{
		Recheck: deadline.recheck,
		OnExpire: func(batch []keepalive.Expiry[deadline]) {
			for _, due := range batch {
				due.Value.expire()
			}
		},
	})
	b.mochi = newMochi(b)
	b.start, b.stop = sync.OnceFunc(b.startUp), sync.OnceFunc(b.shutDown)
	return server.AddHook(b.mochi, nil)
}

// leanCopy returns a server that shares everything with this one, but whose clients
// have no channel to a writer. By default that takes 64 KiB each.
func leanCopy(server *mqtt.Server) *mqtt.Server {
	lean, options, caps := *server, *server.Options, *server.Options.Capabilities
	caps.MaximumClientWritesPending = 0
	options.Capabilities, lean.Options = &caps, &options
	lean.Log = slog.New(slog.DiscardHandler) // a client only warns of short keepalives, which are exact here
	return &lean
}

// startUp comes before the first connection, when all the hooks are in place.
func (b *Broker) startUp() {
	b.started.Store(true)
	for _, out := range b.store.Resume() {
		b.report(out)
	}
	b.listLoaded()
	b.adoptRestored()
}

// shutDown ends every connection. mochi's Close waits until that is done.
func (b *Broker) shutDown() {
	close(b.quit)
	drained := b.gate.close()
	b.server.Listeners.ClientsWg.Go(func() {
		<-drained
		b.background.Wait()
		b.poller.Close()
		b.wheel.Close()
		b.store.Close()
	})
}

// now is the time on the broker's monotonic clock.
func (b *Broker) now() time.Duration { return time.Since(b.epoch) }

// maxSessionExpiry is in seconds.
func (b *Broker) maxSessionExpiry() uint32 {
	own := min(cmp.Or(int64(b.limits.SessionExpiry/time.Second), session.Forever), math.MaxUint32)
	return min(uint32(own), b.caps.MaximumSessionExpiryInterval)
}

// warn logs a message, unless it has just been logged.
func (b *Broker) warn(message string, args ...any) {
	skipped, ok := b.warnings.Allow(message, warnEvery)
	if ok {
		if skipped > 0 {
			args = append(args, "times_since_last", skipped)
		}
		b.server.Log.Warn(message, args...)
	}
}

// guard calls f, which calls hooks for one client. It logs a panic, and reports
// whether there was none.
func (b *Broker) guard(clientID string, f func()) (ok bool) {
	defer func() {
		if v := recover(); v != nil {
			b.logPanic(clientID, v)
		}
	}()
	f()
	return true
}

func (b *Broker) logPanic(clientID string, value any) {
	b.server.Log.Error("a panic while handling a client, whose connection is ended",
		"client", clientID, "panic", value, "stack", string(debug.Stack()))
}
