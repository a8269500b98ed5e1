package plugin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/internal/feed"
	"github.com/keepwatch/keepwatch/plugin/internal/lease"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/mute"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/refusal"
	"github.com/keepwatch/keepwatch/plugin/internal/roster"
	"github.com/keepwatch/keepwatch/plugin/internal/stock"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// flushTimeout is how long Stop waits for an audit that writes nothing.
	flushTimeout = 2 * time.Second
	// callbackTimeout is how long Stop waits for event callbacks.
	callbackTimeout = time.Second
)

// Hook is the mochi hook. Add a new one to a server with [Options]; once that
// has succeeded, its methods are safe for concurrent use.
type Hook struct {
	mqtt.HookBase
	shortcuts
	opts Options

	line     *timeline.Timeline
	leases   *lease.Table
	roster   *roster.Roster
	refusals *refusal.Counter
	audit    *storage.Run    // nil without a store
	mutes    *mute.Schedule  // nil without a store
	devices  *presence.Table // nil without presence
	feeds    *feed.Clients   // nil without presence
	locks    *lock.Manager   // nil unless Options.Locks is set

	onNotice atomic.Pointer[func(storage.Notice)] // see FollowNotices

	// stock is nil until a client has come by one of mochi's own listeners.
	stock        atomic.Pointer[stock.Adapter]
	installStock sync.Once
	sawStock     atomic.Bool // such a client has sent CONNECT, and may yet be refused

	settingTerms sync.Mutex // taken before the timeline's
	stopping     atomic.Bool
	stop         func() error
}

// ID names the hook in mochi's log.
func (h *Hook) ID() string { return "keepwatch" }

// Init starts the hook. mochi calls it from AddHook, with an *[Options].
func (h *Hook) Init(config any) error {
	opts, ok := config.(*Options)
	switch {
	case config != nil && !ok:
		return fmt.Errorf("%w: got %T, want *plugin.Options", mqtt.ErrInvalidConfigType, config)
	case opts == nil || opts.Server == nil:
		return errors.New("plugin.Options.Server is not set: pass the server that the hook is added to")
	case opts.Presence != nil && opts.Presence.ACL == nil:
		return errors.New("plugin.Presence.ACL is not set: pass the server's auth hook")
	case opts.Locks && opts.Store == nil:
		return errors.New("plugin.Options.Locks needs a Store, or fencing tokens would start again with each run")
	case h.line != nil:
		return errors.New("this hook has already been added to a server: make a new one")
	}
	err := opts.Validate()
	if err != nil {
		return err
	}
	h.opts = *opts
	h.shortcuts = link.HoldShortcuts(h, link.Shortcuts{OnPacketRead: renewed, OnPublish: counted})

	if opts.Store != nil {
		h.audit, err = opts.Store.StartRun(context.Background(), storage.RunOptions{Node: opts.Node, Retention: opts.Retention, Logger: h.Log})
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var background sync.WaitGroup
	h.line = timeline.New(h.audit, h.Log)
	h.refusals = refusal.NewCounter(h.line, h.Node(), h.isDevice)
	h.stop = sync.OnceValue(func() error {
		cancel()
		background.Wait()
		return h.shutDown()
	})
	err = h.start(ctx, &background)
	if err != nil {
		return errors.Join(err, h.Stop())
	}
	return nil
}

// start builds the hook's parts. Its goroutines run until ctx is done.
func (h *Hook) start(ctx context.Context, background *sync.WaitGroup) error {
	opts := &h.opts
	inForce, err := roster.New(ctx, roster.Config{Rules: opts.Rules, Inventory: opts.Inventory, Audit: h.audit, Shared: opts.shared(), Log: h.Log})
	if err != nil {
		return err
	}
	book := inForce.Book()
	h.roster, opts.Inventory = inForce, nil // so that its memory is freed once it is replaced
	if h.audit != nil {
		h.mutes, err = mute.Load(ctx, h.audit, h.line)
		if err != nil {
			return err
		}
		background.Go(func() { h.mutes.KeepTime(ctx) })
		background.Go(func() { h.mutes.Sync(ctx) })
	}
	if opts.OnEvent != nil {
		h.Subscribe(opts.OnEvent)
	}
	if p := opts.Presence; p != nil {
		devices, err := presence.Load(ctx, h.line, presence.Config{
			Rules: book, Audit: h.audit, Shared: opts.shared(),
			MaxDevices: opts.maxDevices(), FlapDrops: p.FlapDrops, FlapWindow: p.FlapWindow, ObserveOnly: opts.ObserveOnly,
		})
		if err != nil {
			return err
		}
		h.devices = devices
		h.feeds = &feed.Clients{Set: feed.NewSet(h.line, devices, opts.shared()), Server: opts.Server, ACL: p.ACL}
	}
	h.leases = lease.NewTable(h.line, lease.Config{
		Terms: opts.terms(), Rules: book, Devices: h.devices, MaxDevices: opts.maxDevices(), Audit: h.audit, Shared: opts.shared(),
	})
	if err := h.roster.Attach(ctx, h.leases, h.devices); err != nil {
		return err
	}
	if h.audit != nil {
		background.Go(func() { h.roster.Sync(ctx) })
		background.Go(func() { h.leases.WriteCheckpoints(ctx) })
	}
	if opts.shared() {
		h.audit.Peers().Follow(h.applyPeerChanges)
	}
	if opts.Locks {
		return h.startLocks() // last, since the locks that are held start to run out
	}
	return nil
}

func (h *Hook) startLocks() error {
	store, err := h.audit.Locks(context.Background())
	if err != nil {
		return err
	}
	h.locks, err = lock.NewManager(context.Background(), store)
	if err != nil {
		return err
	}
	h.locks.OnRevoke = h.recordRevoke
	return nil
}

func (h *Hook) applyPeerChanges(changes storage.PeerChanges) {
	h.roster.ApplyPeerChanges(changes)
	h.mutes.ApplyPeerChanges(changes)
	h.leases.ApplyPeerChanges(changes)
	for _, n := range changes.Notices {
		h.notice(n)
	}
	if h.devices != nil {
		h.devices.ApplyPeerChanges(changes)
	}
}

// Stop ends the sessions that remain, delivers their events and flushes the
// audit. mochi calls it from Close and discards the error; a later call returns
// that error again.
func (h *Hook) Stop() error {
	if h.stop == nil {
		return nil
	}
	return h.stop()
}

func (h *Hook) shutDown() error {
	h.stopping.Store(true)
	if h.locks != nil {
		h.locks.Close()
	}
	h.line.Wheel.Close()
	h.refusals.Close()

	h.line.Lock()
	if h.leases != nil { // or Init has failed
		h.leases.ShutDownLocked()
	}
	subscribers := h.line.Events.Close()
	h.line.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), callbackTimeout)
	defer cancel()
	err := h.flush()
	for _, sub := range subscribers {
		select {
		case <-sub.Done():
		case <-ctx.Done():
		}
	}
	return err
}

// flush stops the audit, waiting for as long as its queue keeps shrinking.
func (h *Hook) flush() error {
	if h.audit == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	result := make(chan error, 1)
	go func() { result <- h.audit.Stop(ctx) }()

	for {
		queued := h.audit.Health().Queued
		select {
		case err := <-result:
			if err != nil {
				h.Log.Error("the audit was not flushed", "error", err)
			}
			return err
		case <-time.After(flushTimeout):
			if h.audit.Health().Queued >= queued {
				cancel(fmt.Errorf("no progress in %v", flushTimeout))
			}
		}
	}
}
