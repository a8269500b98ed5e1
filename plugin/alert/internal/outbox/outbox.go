// Package outbox delivers alerts: at least once, in order for each alert, and without
// making anyone wait.
//
// Each receiver has a lane, which is a queue and a goroutine. One more goroutine, the
// recorder, copies every change to the audit, from which the next sender carries on after
// a crash. One mutex guards all the state, and no I/O is done under it.
package outbox

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// closeTimeout is how long Close waits for receivers, and then again for the audit.
const closeTimeout = time.Second

// Config is what an [Outbox] needs.
type Config struct {
	Run *storage.Run // nil keeps alerts in memory only
	Log *slog.Logger // the default is slog.Default
}

// An Outbox holds the alerts that are open, undelivered or unrecorded. Its methods are
// safe for concurrent use. Only Lead, Resign and Close block.
type Outbox struct {
	run *storage.Run
	log *slog.Logger

	ctx      context.Context // of every goroutine
	cancel   context.CancelFunc
	closing  chan struct{}
	senders  sync.WaitGroup // the lanes
	others   sync.WaitGroup
	stopOnce sync.Once

	resigned chan struct{} // has a token when another broker has
	forgot   chan struct{} // has a token when an alert has left alerts

	mu        sync.Mutex
	endTerm   context.CancelFunc // nil unless this broker is the sender
	lastID    int64
	alerts    map[int64]*tracked
	lanes     map[string][]*lane // by the name of the entry
	recorder  recorder
	heartbeat heartbeat
}

// A tracked alert has its deliveries in messages.
type tracked struct {
	storage.Alert
	messages []*message

	recorded    bool // some state of it is in the audit
	sameDevices bool // as were last handed to the audit
}

// New returns an outbox that has no receivers, and is not yet the sender.
func New(c Config) *Outbox {
	o := &Outbox{
		run: c.Run, log: cmp.Or(c.Log, slog.Default()), closing: make(chan struct{}),
		resigned: make(chan struct{}, 1), forgot: make(chan struct{}, 1),
		alerts: map[int64]*tracked{}, recorder: newRecorder(),
	}
	o.ctx, o.cancel = context.WithCancel(context.Background())
	if o.run != nil {
		o.others.Go(o.record)
	}
	return o
}

// SetReceivers says where the alerts of each entry go. A receiver that keeps its name
// takes over what was pending, a new one is told of the open alerts, and the messages
// for one that is gone are dropped. If its whole entry is gone, it is retired instead.
func (o *Outbox) SetReceivers(entries map[string][]Receiver) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isClosing() {
		return
	}
	lanes := map[string][]*lane{}
	for entry, receivers := range entries {
		for _, r := range receivers {
			l := o.lane(entry, r.Name())
			if l == nil {
				l = o.startLane(entry, r.Name())
			}
			l.setReceiver(r)
			lanes[entry] = append(lanes[entry], l)
		}
	}
	for entry, old := range o.lanes {
		for _, l := range old {
			_, entryStays := entries[entry]
			switch {
			case slices.Contains(lanes[entry], l):
			case entryStays || !l.owesResolution():
				l.remove()
			default:
				l.retire()
				lanes[entry] = append(lanes[entry], l)
			}
		}
	}
	o.lanes = lanes
	for _, t := range o.oldestFirst() {
		o.announce(t)
	}
}

// Fire records a new alert and sends it. It returns the alert with its ID. Only the
// sender's alerts count; see [Outbox.Lead]. The caller must not change a.Devices afterwards.
func (o *Outbox) Fire(a storage.Alert) storage.Alert {
	o.mu.Lock()
	defer o.mu.Unlock()
	// An id is a time, so none comes twice even if the audit never learns of it.
	now := o.now()
	o.lastID = max(o.lastID+1, now.UnixMicro())
	a.ID, a.FiredAt = o.lastID, cmp.Or(a.FiredAt, now)
	if o.run != nil {
		a.Node = o.run.Node()
	}
	if o.endTerm != nil {
		t := &tracked{Alert: a}
		o.alerts[a.ID] = t
		o.announce(t)
		o.changed(t)
	}
	return a
}

// Update records what an open alert is now about. That is not a new message.
func (o *Outbox) Update(a storage.Alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.alerts[a.ID]
	if t == nil || t.Resolved() {
		return
	}
	t.setDevices(a.Devices)
	t.Key, t.Text, t.Link = a.Key, a.Text, a.Link
	o.changed(t)
}

// Resolve ends the open alert a.ID with a.ResolvedText, at a.ResolvedAt or else now.
// Its devices become a.Devices, if there are any.
func (o *Outbox) Resolve(a storage.Alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.alerts[a.ID]
	if t == nil || t.Resolved() {
		return
	}
	if len(a.Devices) > 0 {
		t.setDevices(a.Devices)
	}
	o.resolve(t, cmp.Or(a.ResolvedAt, o.now()), a.ResolvedText)
}

func (t *tracked) setDevices(ids []string) {
	t.Devices, t.sameDevices = ids, t.sameDevices && slices.Equal(t.Devices, ids)
}

func (o *Outbox) resolve(t *tracked, at time.Time, text string) {
	t.ResolvedAt, t.ResolvedText = at, text
	for _, l := range o.lanes[t.Name] {
		if l.retired == nil || t.deliveredTo(l.name) {
			l.add(t.newMessage(l.name, storage.AlertResolved))
		}
	}
	o.changed(t)
}

// announce queues an open alert for those of its receivers that have not had it.
func (o *Outbox) announce(t *tracked) {
	for _, l := range o.lanes[t.Name] {
		m := t.message(l.name, storage.AlertFiring)
		if l.retired == nil && !t.Resolved() && (m == nil || m.State == storage.DeliveryDropped) {
			l.add(t.newMessage(l.name, storage.AlertFiring))
			o.changed(t)
		}
	}
}

// Close gives the receivers that work a moment to take what is pending, and records the
// rest for the next start. Call it before the run stops.
func (o *Outbox) Close() {
	o.stopOnce.Do(func() {
		o.mu.Lock()
		close(o.closing)
		o.mu.Unlock()
		giveUp := time.AfterFunc(closeTimeout, o.cancel)
		defer giveUp.Stop()
		o.senders.Wait()
		o.cancel()
		o.others.Wait()
		o.recordLast()
	})
}

func (o *Outbox) isClosing() bool {
	select {
	case <-o.closing:
		return true
	default:
		return false
	}
}

func (o *Outbox) lane(entry, receiver string) *lane {
	for _, l := range o.lanes[entry] {
		if l.name == receiver {
			return l
		}
	}
	return nil
}

func (o *Outbox) oldestFirst() []*tracked {
	return slices.SortedFunc(maps.Values(o.alerts), func(a, b *tracked) int { return cmp.Compare(a.ID, b.ID) })
}

func (o *Outbox) now() time.Time {
	if o.run == nil {
		return time.Now()
	}
	return o.run.Now()
}

// signal leaves a token in c, which has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
