package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// SendTimeout bounds one attempt.
	SendTimeout = 10 * time.Second

	// suspectAfter is the number of attempts after which the fault may be the message's,
	// and not the receiver's.
	suspectAfter = 3

	// maxPending bounds a lane's queue, and maxAge the time for which a message is tried.
	maxPending = 10_000
	maxAge     = 7 * 24 * time.Hour
)

// Why a message is dropped.
const (
	receiverRemoved = "the receiver was removed"
	tooMany         = "too many messages were waiting for the receiver"
	tooOld          = "given up after 7 days: "
)

// A lane sends one receiver's messages, one at a time. The outbox's mutex guards it.
type lane struct {
	o           *Outbox
	entry, name string
	wake        chan struct{} // there is a new message
	replaced    chan struct{} // there is a new receiver
	stop        context.CancelFunc

	receiver Receiver
	queue    []*message // the pending ones, oldest first
	retry    retry
	repeatAt time.Time // when a Repeater is next reminded
	health   ReceiverHealth
	retired  *time.Timer // nil unless its entry is gone; it removes the lane
}

func (o *Outbox) startLane(entry, name string) *lane {
	ctx, stop := context.WithCancel(o.ctx)
	l := &lane{o: o, entry: entry, name: name, wake: make(chan struct{}, 1), replaced: make(chan struct{}, 1), stop: stop}
	o.senders.Go(func() { l.run(ctx) })
	return l
}

func (l *lane) setReceiver(r Receiver) {
	if l.receiver != nil {
		signal(l.replaced)
	}
	l.receiver, l.repeatAt, l.retired = r, time.Time{}, nil
}

func (l *lane) remove() {
	l.stop()
	l.retired = nil
	for _, m := range l.queue {
		l.o.drop(m, receiverRemoved)
	}
	l.queue = nil
}

// add queues a message that has yet to be recorded.
func (l *lane) add(m *message) {
	if l.o.run != nil {
		m.saved, m.sendBy = l.o.recorder.saved, time.Now().Add(saveWait)
	}
	l.enqueue(m)
}

func (l *lane) enqueue(m *message) {
	l.queue = append(l.queue, m)
	if len(l.queue) > maxPending {
		over := max(0, slices.IndexFunc(l.queue, func(m *message) bool { return m.alert.Resolved() }))
		l.giveUp(l.queue[over], tooMany)
	}
	signal(l.wake)
}

func (l *lane) giveUp(m *message, why string) {
	l.health.Dropped++
	l.dequeue(m)
	l.o.drop(m, why)
}

func (l *lane) dequeue(m *message) {
	if i := slices.Index(l.queue, m); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
}

func (o *Outbox) drop(m *message, why string) {
	m.State, m.Error = storage.DeliveryDropped, peertext.Clip(why)
	o.changed(m.alert)
}

func (l *lane) run(ctx context.Context) {
	for ctx.Err() == nil {
		last := l.o.isClosing()
		began := time.Now()
		err := l.sendAll(ctx)
		if last {
			return
		}
		err = errors.Join(err, l.repeat(ctx))
		l.await(ctx, began, err)
	}
}

// sendAll is one round through the queue, oldest first. It returns the last failure.
//
// A failure ends the round, so that a receiver that is away is not flooded, and gets
// its messages in order when it is back. But a message that keeps failing must not hold
// up other alerts, so after such a one the message that has been tried least gets a chance.
func (l *lane) sendAll(ctx context.Context) (failure error) {
	failed := map[*message]bool{}
	for probing := false; ctx.Err() == nil; {
		m := l.next(failed, probing)
		if m == nil {
			break
		}
		attempts, err := l.send(ctx, m)
		if err != nil {
			failure, failed[m] = err, true
			if probing || attempts < suspectAfter || retryAfter(err) > 0 {
				break
			}
		}
		probing = err != nil
	}
	return failure
}

// next returns the oldest message that can be sent, or the one that has been tried least.
func (l *lane) next(skip map[*message]bool, leastTried bool) (best *message) {
	l.o.mu.Lock()
	defer l.o.mu.Unlock()
	for _, m := range l.queue {
		if skip[m] || m.blocked() {
			continue
		}
		if !leastTried {
			return m
		}
		if best == nil || m.Attempts < best.Attempts {
			best = m
		}
	}
	return best
}

// send makes an attempt at m, and returns how many there have been.
func (l *lane) send(ctx context.Context, m *message) (attempts int, err error) {
	select {
	case <-m.saved:
	case <-time.After(time.Until(m.sendBy)):
	case <-ctx.Done():
	}
	o := l.o
	o.mu.Lock()
	if ctx.Err() != nil || !m.pending() || !o.holds(m.alert) {
		o.mu.Unlock()
		return 0, nil
	}
	m.Attempts, m.TriedAt = m.Attempts+1, o.now()
	receiver, content := l.receiver, m.content()
	o.mu.Unlock()

	err = Attempt(ctx, func(ctx context.Context) error { return receiver.Send(ctx, content) })

	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err == nil:
		m.State, m.Error = storage.DeliveryDelivered, ""
		l.health.Delivered++
		l.dequeue(m)
	case ctx.Err() != nil || !m.pending():
		return m.Attempts, err
	case m.TriedAt.Sub(content.EventAt()) > maxAge:
		l.giveUp(m, tooOld+err.Error())
	default:
		m.Error = peertext.Clip(err.Error())
	}
	l.noteFailure(err)
	o.changed(m.alert)
	return m.Attempts, err
}

// errNoAnswer replaces whatever a receiver makes of the end of its context.
var errNoAnswer = errors.New("no answer within " + SendTimeout.String())

// Attempt calls a receiver, and gives it [SendTimeout].
func Attempt(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, SendTimeout, errNoAnswer)
	defer cancel()
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// repeat reminds a Repeater of the open alerts, if that is due.
func (l *lane) repeat(ctx context.Context) error {
	o := l.o
	o.mu.Lock()
	repeater, open := l.toRepeat()
	due := len(open) > 0 && !time.Now().Before(l.repeatAt)
	o.mu.Unlock()
	if !due {
		return nil
	}
	err := Attempt(ctx, func(ctx context.Context) error { return repeater.Repeat(ctx, open) })

	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		l.repeatAt = time.Now().Add(repeater.RepeatEvery())
	} else if ctx.Err() == nil {
		l.noteFailure(err)
	}
	return err
}

// toRepeat returns the open alerts that the receiver has had, if it is a Repeater.
func (l *lane) toRepeat() (r Repeater, open []storage.Alert) {
	r, ok := l.receiver.(Repeater)
	if !ok {
		return nil, nil
	}
	for _, t := range l.o.alerts {
		if t.Name == l.entry && !t.Resolved() && t.deliveredTo(l.name) {
			open = append(open, t.Alert)
		}
	}
	return r, open
}

// await returns when the next round is due, given when the last began and how it failed.
func (l *lane) await(ctx context.Context, began time.Time, failure error) {
	if ctx.Err() != nil {
		return
	}
	var due <-chan time.Time
	l.o.mu.Lock()
	l.noteRound(failure)
	if failure != nil {
		due = time.After(l.retry.next() - time.Since(began))
	} else {
		l.retry = retry{}
		if _, open := l.toRepeat(); len(open) > 0 {
			due = time.After(time.Until(l.repeatAt))
		}
	}
	l.o.mu.Unlock()

	if failure != nil { // a new message shortens the wait, but only to this
		select {
		case <-time.After(max(firstRetry-time.Since(began), retryAfter(failure))):
		case <-l.replaced:
			return
		case <-l.o.closing:
			l.stop()
		case <-ctx.Done():
		}
	}
	select {
	case <-due:
	case <-l.wake:
	case <-l.replaced:
	case <-l.o.closing:
	case <-ctx.Done():
	}
}
