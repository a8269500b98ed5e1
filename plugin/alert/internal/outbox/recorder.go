package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// saveWait is how long a message waits to be recorded. If it left first, a crash could
	// make the next run fire the alert again under another id, and never resolve this one.
	saveWait = 500 * time.Millisecond

	// savePause lets the changes of a burst share a transaction.
	savePause = 50 * time.Millisecond

	// maxUnsaved bounds the finished alerts that wait for an audit that cannot be written.
	maxUnsaved = 10_000
)

// The recorder is the state of the goroutine that writes to the audit.
type recorder struct {
	wake    chan struct{}
	unsaved map[int64]*tracked
	saved   chan struct{} // closed after the next try at writing those
	err     error         // of the last try
	lost    int64         // alerts that will never be recorded as they ended
}

func newRecorder() recorder {
	return recorder{wake: make(chan struct{}, 1), unsaved: map[int64]*tracked{}, saved: make(chan struct{})}
}

// changed has t recorded, and forgotten once it is finished.
func (o *Outbox) changed(t *tracked) {
	r := &o.recorder
	switch {
	case !o.holds(t):
	case o.run == nil:
		if t.finished() {
			o.forget(t)
		}
	case t.finished() && r.err != nil && len(r.unsaved) > maxUnsaved:
		r.lost++
		o.forget(t)
	default:
		r.unsaved[t.ID] = t
		signal(r.wake)
	}
}

func (o *Outbox) record() {
	for {
		select {
		case <-o.recorder.wake:
		case <-o.run.Revived(): // saving tells whether it is still the sender
		case <-o.ctx.Done():
			return
		}
		pause := savePause
		if err := o.save(o.ctx); err != nil {
			pause = auditRetry
			signal(o.recorder.wake)
		}
		clock.Sleep(o.ctx, pause)
	}
}

// recordLast saves what is left when the recorder has stopped.
func (o *Outbox) recordLast() {
	o.mu.Lock()
	left := len(o.recorder.unsaved)
	o.mu.Unlock()
	if left == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := o.save(ctx); err != nil {
		o.log.Error("the latest changes to some alerts were not recorded", "alerts", left, "err", err)
	}
}

// save makes one try at writing all that is unsaved.
func (o *Outbox) save(ctx context.Context) error {
	o.mu.Lock()
	r := &o.recorder
	batch, saved, asSender := r.unsaved, r.saved, o.endTerm != nil
	r.unsaved, r.saved = map[int64]*tracked{}, make(chan struct{})
	changes := make([]storage.AlertChange, 0, len(batch))
	for _, t := range batch {
		changes = append(changes, t.takeChange())
	}
	o.mu.Unlock()

	err := o.run.SaveAlerts(ctx, changes, asSender)

	o.mu.Lock()
	defer o.mu.Unlock()
	defer close(saved)
	for id, t := range batch {
		t.recorded = t.recorded || err == nil
		switch {
		case !o.holds(t):
		case err != nil:
			t.sameDevices, r.unsaved[id] = false, t
		case t.finished() && r.unsaved[id] == nil:
			o.forget(t)
		}
	}
	switch replaced := errors.Is(err, storage.ErrNotSender); {
	case replaced && o.endTerm != nil:
		o.log.Warn("another broker has taken over the sending of alerts")
		o.stepDown()
	case !replaced && ctx.Err() == nil:
		o.auditAnswered(err)
	}
	return err
}

func (t *tracked) takeChange() storage.AlertChange {
	c := storage.AlertChange{Alert: t.Alert, SameDevices: t.sameDevices}
	c.Deliveries = make([]storage.Delivery, len(t.messages))
	for i, m := range t.messages {
		c.Deliveries[i] = m.Delivery
	}
	t.sameDevices = true
	return c
}

func (o *Outbox) auditAnswered(err error) {
	if err != nil && o.recorder.err == nil {
		o.log.Warn("cannot record alerts; they are still sent, and will be recorded later", "err", err)
	}
	o.recorder.err = err
}
