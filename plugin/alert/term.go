package alert

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/triage"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// missedCheck is how long after an event the hook is asked whether any were missed.
	missedCheck = time.Second
	// resyncEvery spaces out the readings of all devices, since the count of missed events
	// also rises for other subscribers.
	resyncEvery = 30 * time.Second
	// A tick that is later than this may follow a stall, whose event is still on its way.
	lateTick = time.Second
)

// A term is one stretch of time in which this broker decides. It feeds a desk for each
// entry with the hook's events, and calls them when they are due. The alerter's mutex guards
// it, and its methods need that held unless they say otherwise.
type term struct {
	*Alerter
	ctx   context.Context
	desks []*desk
	style triage.Style

	unsubscribe func() // nil without desks
	generation  int    // of the subscription; the events of an earlier one are out of date
	missed      int64  // the hook's count when all devices were last read
	resyncedAt  time.Time

	ticker    *time.Timer
	tickAt    time.Time // for which it is set, or zero
	ringAt    time.Time // when it should ring, which is later if tickAt had passed
	notBefore time.Time // set after a late tick
	verifier  *time.Timer
	verifying bool

	// After a change of desks, nothing fires until the audit has been asked which incidents
	// are closed. configured counts the changes, and briefed is the last that has been asked for.
	configured, briefed int
	brokers             brokerWatch
}

// serve runs a term until ctx ends. It takes the mutex itself.
func (a *Alerter) serve(ctx context.Context, open []Alert) {
	t := &term{Alerter: a, ctx: ctx}
	t.ticker, t.verifier = t.stoppedTimer(t.tick), t.stoppedTimer(t.verify)
	t.brokers.sampler = t.stoppedTimer(t.sample)

	var researcher sync.WaitGroup
	researcher.Go(t.doResearch)
	t.locked(func() {
		a.term = t
		for _, alert := range open {
			a.announce(alert, false)
		}
		t.configure(open)
	})
	researcher.Wait()

	a.mu.Lock()
	defer a.mu.Unlock()
	a.term = nil
	t.stopEvents()
	t.ticker.Stop()
	t.verifier.Stop()
	t.brokers.sampler.Stop()
}

// locked takes the mutex and calls f, unless the term is over. It then sets the ticker.
func (t *term) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		f()
		t.schedule()
	}
}

func (t *term) stoppedTimer(f func()) *time.Timer {
	timer := time.AfterFunc(time.Hour, func() { t.locked(f) })
	timer.Stop()
	return timer
}

func (t *term) schedule() {
	var next time.Time
	for _, d := range t.desks {
		if at := d.Next(); !at.IsZero() && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	switch {
	case next.IsZero() || t.briefed != t.configured:
		t.tickAt = time.Time{}
		t.ticker.Stop()
	case !next.Equal(t.tickAt):
		now := t.now()
		t.tickAt, t.ringAt = next, slices.MaxFunc([]time.Time{next, now, t.notBefore}, time.Time.Compare)
		t.ticker.Reset(t.ringAt.Sub(now))
	}
}

func (t *term) tick() {
	t.tickAt = time.Time{}
	if now := t.now(); now.Sub(t.ringAt) > lateTick && !t.ringAt.Equal(t.notBefore) {
		t.notBefore = now.Add(triage.Gather)
		return
	}
	for _, d := range t.desks {
		if t.briefed == t.configured {
			d.Tick(t.now())
		}
	}
}

// configure brings the desks up to date with the options and the devices. open are the
// alerts that another run has left.
func (t *term) configure(open []Alert) {
	t.style = t.opts.style()
	all, now := t.restartEvents(), t.now()
	var desks []*desk
	for _, e := range t.opts.Entries {
		i := slices.IndexFunc(t.desks, func(d *desk) bool { return d.entry.Name == e.Name })
		if i >= 0 && t.desks[i].entry.decidesAs(e) {
			t.desks[i].Sync(all, now)
			desks = append(desks, t.desks[i])
			continue
		}
		own := slices.DeleteFunc(slices.Clone(open), func(a Alert) bool { return a.Name != e.Name })
		if i >= 0 {
			own = t.desks[i].Alerts()
		}
		d := t.newDesk(e)
		d.Restore(own, all, now)
		desks = append(desks, d)
	}
	for _, d := range t.desks {
		if !t.opts.hasEntry(d.entry.Name) {
			d.Close(now)
		}
	}
	t.desks = desks

	orphans := t.newDesk(Entry{})
	orphans.Restore(slices.DeleteFunc(slices.Clone(open), func(a Alert) bool { return t.opts.hasEntry(a.Name) }), nil, now)
	orphans.Close(now)

	t.configured++
	t.askAudit()
	t.sample()
	t.schedule()
}

// restartEvents subscribes anew, and returns the devices as of then or later.
func (t *term) restartEvents() []storage.Device {
	t.stopEvents()
	if len(t.opts.Entries) == 0 {
		return nil
	}
	generation := t.generation
	t.missed = t.hook.Stats().MissedEvents
	t.unsubscribe = t.hook.Subscribe(func(e plugin.Event) {
		switch e.(type) {
		case plugin.Connected, plugin.TimedOut, plugin.Ended, plugin.PublishDenied, plugin.AlertChanged:
			return // not worth the mutex
		}
		t.locked(func() {
			if generation == t.generation {
				t.observe(e)
			}
		})
	})
	return t.hook.Devices()
}

func (t *term) stopEvents() {
	t.generation++
	if t.unsubscribe != nil {
		t.unsubscribe()
		t.unsubscribe = nil
	}
}

func (t *term) observe(e plugin.Event) {
	now := t.now()
	for _, d := range t.desks {
		switch e := e.(type) {
		case plugin.PresenceChanged:
			d.Observe(e.Device, now)
		case plugin.Forgotten:
			d.Forget(e.ClientID, now)
		case plugin.Refused:
			// Anyone can be refused under any id. Only those of known devices are worth a word.
			if device, err := t.hook.Device(e.ClientID); err == nil {
				d.Refused(device, e.Refusal, now)
			}
		case plugin.Stalled:
			d.Stalled(e.Stall)
			t.stalled(d, e.Stall, now)
		case plugin.MutesChanged:
			d.Unmuted(now)
		}
	}
	if !t.verifying {
		t.verifying = true
		t.verifier.Reset(missedCheck)
	}
}

// verify reads all devices again if events may have been missed.
func (t *term) verify() {
	t.verifying = false
	if t.hook.Stats().MissedEvents == t.missed {
		return
	}
	if wait := resyncEvery - time.Since(t.resyncedAt); wait > 0 {
		t.verifying = true
		t.verifier.Reset(wait)
		return
	}
	t.resyncedAt = time.Now()
	all, now := t.restartEvents(), t.now()
	for _, d := range t.desks {
		d.Sync(all, now)
	}
}
