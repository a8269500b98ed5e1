package plugin

import (
	"reflect"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// mochi passes a message to its subscriber's writer through a channel, whose
// whole size every client pays for, and drops it if that is full. Here the
// writer empties the channel into the outbox, whose queue grows on demand, and
// publishers that get ahead of the writer wait for it. So the channel can be
// small, and overflows only once the outbox is full.
//
// Seeing room in the channel is not enough, since any number of publishers can
// be descheduled between that and their send. So each books a place, which is
// freed when the writer takes the message, or mochi denies or drops it.

// SmallQueue is enough MaximumClientWritesPending for a server on which this
// hook comes before any that grants topics. It takes 1 KB a client, and mochi's
// default 64 KB. See [Options.MaxPendingWrites].
const SmallQueue = 127

// writerPatience bounds the wait for a writer that is held up in some hook.
const writerPatience = time.Second

// mochiChannel is looked at because no call of mochi's tells its length.
var mochiChannel, hasChannel = reflect.TypeFor[mqtt.ClientState]().FieldByName("outbound")

func (s *session) channel() reflect.Value {
	return reflect.ValueOf(&s.client.State).Elem().FieldByIndex(mochiChannel.Index)
}

// An intake is where one subscriber's publishers meet its writer.
type intake struct {
	booked  atomic.Int32         // places in the channel
	stalled atomic.Bool          // the writer is not waited for
	line    atomic.Pointer[line] // made by the first publisher that waits
}

type line struct {
	turn chan struct{} // full while a publisher is at the head
	call chan struct{} // holds a token once the head should look again

	assured chan struct{} // full while a message above QoS 0 is let in
}

func (in *intake) theLine() *line {
	if in.line.Load() == nil {
		in.line.CompareAndSwap(nil, &line{make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)})
	}
	return in.line.Load()
}

// bookable reports whether a place that is booked now is sure to be freed. mochi
// asks about a SUBSCRIBE's filters as it does about messages, and tells no hook
// of a message that is one too many in flight. The second half of the channel is
// for those that pass unbooked meanwhile.
func (s *session) bookable() bool {
	return s.tailed && s.activity.Load() != handling|uint32(packets.Subscribe) &&
		s.client.State.Inflight.Len() < int(s.hook.Opts.Capabilities.MaximumInflight)*7/8
}

// enter takes a place in the first half of the channel, if there is one.
func (s *session) enter(book bool) bool {
	channel := s.channel()
	for {
		booked := s.intake.booked.Load()
		if max(int(booked), channel.Len()) > channel.Cap()/2 {
			return false
		}
		if !book || s.intake.booked.CompareAndSwap(booked, booked+1) {
			return true
		}
	}
}

// awaitWriter runs on the goroutine of a publisher that has a message for s.
func (s *session) awaitWriter(book bool) {
	in := &s.intake
	if s.enter(book) {
		return
	}
	l := in.theLine()
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	for !s.enter(book) && !in.stalled.Load() && !s.out.closed.Load() {
		select {
		case <-l.call:
		case <-time.After(writerPatience):
			in.booked.Store(0) // their messages are not coming, or the writer is not
			in.stalled.Store(s.channel().Len() > 0)
		}
	}
}

// free gives up a place, unless none was booked.
func (in *intake) free() {
	for n := in.booked.Load(); n > 0 && !in.booked.CompareAndSwap(n, n-1); {
		n = in.booked.Load()
	}
	in.callNext()
}

func (in *intake) callNext() {
	if l := in.line.Load(); l != nil {
		select {
		case l.call <- struct{}{}:
		default:
		}
	}
}

// awaitOutbox blocks while the outbox is full. It is for whoever is about to
// write a message, and does not hold the client's lock yet.
func (s *session) awaitOutbox() {
	in, o := &s.intake, &s.out
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queue.full(s.hook.maxPending()) && !o.closed.Load() {
		in.stalled.Store(true)
		in.callNext()
		o.waitForRoom()
	}
	in.stalled.Store(false)
}
