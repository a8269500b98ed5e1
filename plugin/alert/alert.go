// Package alert tells someone when devices or the broker are in trouble: one alert for
// one cause, none for a blip, and none lost.
//
//	alerter, err := alert.Start(hook, alert.Options{Entries: []alert.Entry{
//		{Name: "on-call", Receivers: []alert.Receiver{alert.Func(page)}},
//	}})
//
// The packages beside this one have receivers for webhooks, Alertmanager and chat. Below
// it, package triage decides what is told, and package outbox delivers it.
package alert

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
	"github.com/keepwatch/keepwatch/storage"
)

// An Alerter watches one hook. Its methods are safe for concurrent use.
type Alerter struct {
	hook        *plugin.Hook
	store       *storage.Store // nil without one, as is run
	run         *storage.Run
	persistence func() error
	log         *slog.Logger
	outbox      *outbox.Outbox
	started     time.Time

	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	background sync.WaitGroup
	relayed    chan storage.Notice // about the alerts of other brokers
	research   chan struct{}       // has a value when the audit is to be asked
	failing    failingPeers

	mu       sync.Mutex // taken before the outbox's and the hook's; no I/O is done under it
	opts     Options
	standing bool               // for election
	changed  context.CancelFunc // tells lead that standing has; nil until lead runs
	term     *term              // nil unless this broker decides
}

// Start begins to watch a hook that has been added to its server. Close the alerter before
// the server. Without a store, a restart forgets what has been told.
func Start(hook *plugin.Hook, opts Options) (*Alerter, error) {
	a := &Alerter{hook: hook, persistence: opts.Persistence, log: cmp.Or(opts.Logger, hook.Log)}
	if hook.Log == nil {
		return nil, errors.New("the hook has not been added to a server: call AddHook first")
	}
	if err := a.check(opts); err != nil {
		return nil, err
	}
	a.store, a.run = hook.Audit()
	a.started = a.now()
	a.outbox = outbox.New(outbox.Config{Run: a.run, Log: a.log})
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.relayed, a.research = make(chan storage.Notice, maxRelayed), make(chan struct{}, 1)
	a.failing.heardAt = map[string]time.Time{}
	hook.FollowNotices(a.noticed)
	if a.shared() {
		a.run.Peers().Notify(storage.Notice{Kind: storage.NoticeStarted})
		a.background.Go(a.relay)
		a.background.Go(a.reportState)
	}
	a.apply(opts)
	return a, nil
}

// Reload replaces the options. If they are bad, nothing changes. An entry that keeps its name
// keeps its alerts, and those of one that is gone are resolved, also at its receivers.
//
// Call it after the inventory has changed, too: labels are then matched anew.
func (a *Alerter) Reload(opts Options) error {
	err := a.check(opts)
	if err == nil {
		a.apply(opts)
	}
	return err
}

func (a *Alerter) check(opts Options) error {
	if len(opts.Entries) > 0 && !a.hasPresence() {
		return errors.New("alerts need presence: set plugin.Options.Presence")
	}
	return opts.Validate()
}

func (a *Alerter) apply(opts Options) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() != nil {
		return
	}
	a.opts = opts
	receivers := map[string][]outbox.Receiver{}
	for _, e := range opts.Entries {
		receivers[e.Name] = nil // it is not gone for having none
		for _, r := range e.Receivers {
			receivers[e.Name] = append(receivers[e.Name], r)
		}
	}
	a.outbox.SetReceivers(receivers)
	a.outbox.SetHeartbeat(opts.Heartbeat, cmp.Or(opts.HeartbeatEvery, time.Minute), func() bool { return a.Well() == nil })

	if a.term != nil {
		a.term.configure(nil)
	}
	// A broker without entries must not keep one that has some from deciding.
	standing := a.hasPresence() && (len(opts.Entries) > 0 || !a.shared())
	if standing == a.standing {
		return
	}
	a.standing = standing
	if a.changed == nil {
		a.changed = func() {}
		a.background.Go(a.lead)
	}
	a.changed()
}

// lead decides whenever this broker is the one that sends.
func (a *Alerter) lead() {
	for a.ctx.Err() == nil {
		ctx, cancel := context.WithCancel(a.ctx)
		a.mu.Lock()
		standing := a.standing
		a.changed = cancel
		a.mu.Unlock()

		if standing {
			a.stand(ctx)
		} else {
			a.outbox.Resign(ctx)
		}
		<-ctx.Done()
	}
}

// stand serves a term whenever it is elected, until ctx ends.
func (a *Alerter) stand(ctx context.Context) {
	for {
		term, open, err := a.outbox.Lead(ctx)
		if err != nil {
			return
		}
		a.serve(term, open)
	}
}

// Health is how delivery is going, and ReceiverHealth the part for one receiver.
type (
	Health         = outbox.Health
	ReceiverHealth = outbox.ReceiverHealth
)

// Health reports on the delivery of alerts.
func (a *Alerter) Health() Health { return a.outbox.Health() }

// Close stops the alerter. What is firing stays so, for the next run to resolve.
func (a *Alerter) Close() error {
	a.mu.Lock()
	a.cancel()
	a.mu.Unlock()
	a.background.Wait()
	a.outbox.Close()
	return nil
}

func (a *Alerter) hasPresence() bool { return a.hook.Stats().Devices != nil }
func (a *Alerter) shared() bool      { return a.store != nil && a.store.Shared() }

// now reads the clock by which devices are dated.
func (a *Alerter) now() time.Time {
	if a.run == nil {
		return time.Now()
	}
	return a.run.Now()
}
