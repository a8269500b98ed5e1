package alert

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

// This file takes what is decided to the outbox, and to the events and the MQTT subscribers
// of every broker.

const (
	// maxRelayed notices wait for the audit to be read. Further ones are missed.
	maxRelayed = 4096
	// A notice can be written before its alert is, so that is looked for a few times.
	relayTries = 10
	relayRetry = 200 * time.Millisecond
)

type sink struct{ *Alerter }

func (s sink) Fire(a Alert) Alert {
	a = s.outbox.Fire(a)
	s.publish(a, storage.NoticeFired)
	return a
}

func (s sink) Update(a Alert) {
	s.outbox.Update(a)
	s.announce(a, false)
}

func (s sink) Resolve(a Alert) {
	s.outbox.Update(a)
	s.outbox.Resolve(a)
	s.publish(a, storage.NoticeResolved)
}

func (s sink) publish(a Alert, kind storage.NoticeKind) {
	s.announce(a, true)
	if s.shared() {
		s.run.Peers().Notify(storage.Notice{Kind: kind, SessionID: a.ID})
	}
}

func (a *Alerter) announce(alert Alert, isNew bool) {
	alert.Deliveries = nil
	a.hook.Announce(alert, report.AppendObject(nil, columns.Alerts, &alert), isNew)
}

// noticed is called on the hook's goroutines.
func (a *Alerter) noticed(n storage.Notice) {
	switch n.Kind {
	case storage.NoticeFired, storage.NoticeResolved:
		select {
		case a.relayed <- n:
		default:
		}
	case storage.NoticeClosure, storage.NoticeStarted:
		a.askAudit()
	case storage.NoticeResigned:
		a.outbox.PeerResigned()
	case storage.NoticeStateFailing, storage.NoticeStateWell:
		a.failing.note(n.ClientID, n.Kind == storage.NoticeStateFailing)
	default:
	}
}

// relay announces the alerts that other brokers decide, until the alerter is closed.
func (a *Alerter) relay() {
	if !a.hasPresence() {
		return
	}
	for open, err := range a.store.Alerts(a.ctx, storage.AlertQuery{Open: true}) {
		if err == nil {
			a.announce(open, false)
		}
	}
	for {
		select {
		case n := <-a.relayed:
			a.relayOne(a.ctx, n)
		case <-a.ctx.Done():
			return
		}
	}
}

func (a *Alerter) relayOne(ctx context.Context, n storage.Notice) {
	for range relayTries {
		for found, err := range a.store.Alerts(ctx, storage.AlertQuery{ID: n.SessionID}) {
			if n.Kind == storage.NoticeFired {
				found.ResolvedAt, found.ResolvedText = time.Time{}, ""
			}
			if err == nil && found.Resolved() == (n.Kind == storage.NoticeResolved) {
				a.announce(found, true)
				return
			}
		}
		clock.Sleep(ctx, relayRetry)
	}
}
