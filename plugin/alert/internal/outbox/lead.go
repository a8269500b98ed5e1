package outbox

import (
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage"
)

// auditRetry is the pause after the audit has failed.
const auditRetry = time.Second

// Lead waits until this broker is the one that sends alerts, resumes the pending
// deliveries, and returns the open alerts, oldest first. Set the receivers before.
//
// The term ends with ctx, or when another broker has taken over. Call Lead again then.
// It fails only if ctx ends.
func (o *Outbox) Lead(ctx context.Context) (term context.Context, open []storage.Alert, err error) {
	unfinished, err := o.becomeSender(ctx)
	if err != nil {
		return nil, nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	term, o.endTerm = context.WithCancel(ctx)
	for _, a := range unfinished {
		if o.alerts[a.ID] == nil {
			o.resume(a)
		}
	}
	for _, t := range o.oldestFirst() {
		if !t.Resolved() {
			open = append(open, t.Alert)
		}
	}
	return term, open, nil
}

func (o *Outbox) becomeSender(ctx context.Context) ([]storage.Alert, error) {
	o.mu.Lock()
	already := o.endTerm != nil // and so it knows more than the audit
	o.mu.Unlock()
	for o.run != nil && !already {
		unfinished, err := o.run.BecomeSender(ctx, o.resigned)
		if err == nil || ctx.Err() != nil {
			return unfinished, ctx.Err()
		}
		o.mu.Lock()
		o.auditAnswered(err)
		o.mu.Unlock()
		clock.Sleep(ctx, auditRetry)
	}
	return nil, ctx.Err()
}

// Resign lets another broker send, once the resolutions have been delivered or dropped,
// and recorded. It gives up only if ctx ends. It needs an audit.
func (o *Outbox) Resign(ctx context.Context) {
	for !o.stepDownIfIdle() {
		select {
		case <-o.forgot:
		case <-ctx.Done():
			return
		}
	}
	for o.run.Resign(ctx) != nil && ctx.Err() == nil {
		clock.Sleep(ctx, auditRetry)
	}
}

func (o *Outbox) stepDownIfIdle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.alerts {
		if t.Resolved() {
			return false
		}
	}
	if o.endTerm != nil {
		o.stepDown()
	}
	return true
}

// PeerResigned has a Lead that waits try again.
func (o *Outbox) PeerResigned() { signal(o.resigned) }

// resume carries on with an alert from the audit.
func (o *Outbox) resume(a storage.Alert) {
	t := &tracked{Alert: a, recorded: true, sameDevices: true}
	t.Deliveries = nil
	o.alerts[a.ID], o.lastID = t, max(o.lastID, a.ID)
	for _, d := range a.Deliveries {
		t.messages = append(t.messages, &message{Delivery: d, alert: t})
	}
	for _, m := range t.messages {
		l := o.lane(t.Name, m.Receiver)
		switch {
		case !m.pending():
		case l == nil:
			o.drop(m, receiverRemoved)
		default:
			l.enqueue(m)
		}
	}
	o.announce(t)
}

// stepDown leaves the alerts to the broker that takes over. That one cannot know of
// those that went out while this one was cut off from the audit, so they are resolved here.
func (o *Outbox) stepDown() {
	o.endTerm()
	o.endTerm = nil
	for _, t := range o.oldestFirst() {
		switch {
		case t.recorded || !slices.ContainsFunc(t.messages, func(m *message) bool { return m.Attempts > 0 }):
			o.forget(t)
		case !t.Resolved():
			o.resolve(t, o.now(), "Another broker has taken over, and will alert again if this goes on: "+t.Text)
		}
	}
	for _, lanes := range o.lanes {
		for _, l := range lanes {
			l.queue = slices.DeleteFunc(l.queue, func(m *message) bool { return !o.holds(m.alert) })
			signal(l.wake)
		}
	}
}

func (o *Outbox) holds(t *tracked) bool { return o.alerts[t.ID] == t }

func (o *Outbox) forget(t *tracked) {
	delete(o.alerts, t.ID)
	delete(o.recorder.unsaved, t.ID)
	signal(o.forgot)
}
