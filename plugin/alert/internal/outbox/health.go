package outbox

import (
	"cmp"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/storage"
)

// Health says how the delivery of alerts is going.
type Health struct {
	Sender    bool                      // this broker is the one that sends
	Open      map[storage.AlertKind]int // on the sender
	Receivers []ReceiverHealth          // by entry and name

	Unrecorded   int   // alerts whose latest change has yet to reach the audit
	Lost         int64 // alerts whose end never will, because too many were waiting for it
	HeartbeatErr error // of the last call
}

// ReceiverHealth says how one receiver is doing. Its counts are since this broker got it.
type ReceiverHealth struct {
	Entry, Receiver string

	Pending   int   // messages
	Delivered int64 // messages
	Dropped   int64 // messages
	Failures  int64 // attempts

	// These are zero unless it is failing.
	FailingSince time.Time
	Error        string
}

// Failing reports whether any receiver is.
func (h Health) Failing() bool {
	return slices.ContainsFunc(h.Receivers, func(r ReceiverHealth) bool { return r.Error != "" })
}

// Pending returns how many messages wait, for all receivers.
func (h Health) Pending() (n int) {
	for _, r := range h.Receivers {
		n += r.Pending
	}
	return n
}

// Health returns the present state.
func (o *Outbox) Health() Health {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := Health{Sender: o.endTerm != nil, Unrecorded: len(o.recorder.unsaved), Lost: o.recorder.lost, HeartbeatErr: o.heartbeat.err}
	h.Open = map[storage.AlertKind]int{}
	for _, t := range o.alerts {
		if !t.Resolved() {
			h.Open[t.Kind]++
		}
	}
	for _, lanes := range o.lanes {
		for _, l := range lanes {
			r := l.health
			r.Entry, r.Receiver, r.Pending = l.entry, l.name, len(l.queue)
			h.Receivers = append(h.Receivers, r)
		}
	}
	slices.SortFunc(h.Receivers, func(a, b ReceiverHealth) int {
		return cmp.Or(cmp.Compare(a.Entry, b.Entry), cmp.Compare(a.Receiver, b.Receiver))
	})
	return h
}

// noteFailure counts an attempt if it failed, and logs the first of a spell.
func (l *lane) noteFailure(err error) {
	if err == nil {
		return
	}
	h := &l.health
	h.Failures++
	h.Error = peertext.Clip(err.Error())
	if h.FailingSince.IsZero() {
		h.FailingSince = l.o.now()
		l.o.log.Warn("cannot deliver an alert; will keep trying", "alerts", l.entry, "receiver", l.name, "err", h.Error)
	}
}

// noteRound ends a spell of failures with the first round that has none.
func (l *lane) noteRound(failure error) {
	h := &l.health
	if failure == nil && !h.FailingSince.IsZero() {
		h.FailingSince, h.Error = time.Time{}, ""
		l.o.log.Info("no alert waits for the receiver any more", "alerts", l.entry, "receiver", l.name)
	}
}
