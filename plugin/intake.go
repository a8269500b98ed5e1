package plugin

import (
	"reflect"
	"runtime"
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// mochi passes a message to its subscriber's writer through a channel, whose
// whole size every client pays for, and drops it if that is full. Here the
// writer empties the channel into the outbox, whose queue grows on demand, and
// publishers that get ahead of the writer wait for it. So the channel can be
// small, and overflows only once the outbox is full.

// writerPatience bounds the wait for a writer that is held up in some hook.
const writerPatience = time.Second

// SmallQueue returns the least MaximumClientWritesPending that loses no messages
// on a server whose first hook is this one. mochi's default costs each client
// 64 KB. See [Options.MaxPendingWrites].
func SmallQueue() int32 {
	// Half of it is for publishers that found room at the same moment. The one
	// slot less makes way for the allocator's header.
	return int32(max(128, 8*runtime.NumCPU()) - 1)
}

// mochiChannel is the channel's field. mochi has no call that tells its length,
// and none for several ways in which a message can fail to reach it.
var mochiChannel, hasChannel = reflect.TypeFor[mqtt.ClientState]().FieldByName("outbound")

// crowded reports whether the channel is over half full.
func crowded(cl *mqtt.Client) bool {
	channel := reflect.ValueOf(&cl.State).Elem().FieldByIndex(mochiChannel.Index)
	return channel.Len() > channel.Cap()/2
}

// An intake is where one subscriber's publishers meet its writer.
type intake struct {
	stalled atomic.Bool          // the writer is not waited for
	line    atomic.Pointer[line] // made by the first publisher that waits
}

type line struct {
	turn chan struct{} // full while a publisher is at the head
	call chan struct{} // holds a token once the head should look again
}

// awaitWriter runs on the goroutine of a publisher that has a message for cl.
func awaitWriter(cl *mqtt.Client) {
	if !crowded(cl) {
		return
	}
	s := sessionOf(cl)
	if s == nil {
		return
	}
	in := &s.intake
	mustWait := func() bool { return crowded(cl) && !in.stalled.Load() && !s.out.closed.Load() }
	if in.line.Load() == nil {
		in.line.CompareAndSwap(nil, &line{make(chan struct{}, 1), make(chan struct{}, 1)})
	}
	l := in.line.Load()
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	for mustWait() {
		select {
		case <-l.call:
		case <-time.After(writerPatience):
			in.stalled.Store(true)
		}
	}
}

func (in *intake) callNext() {
	if l := in.line.Load(); l != nil {
		select {
		case l.call <- struct{}{}:
		default:
		}
	}
}

// takeMessage runs on the writer, when it has taken a message from the channel
// and does not hold the client's lock yet. It blocks while the outbox is full.
func (s *session) takeMessage() {
	in, o := &s.intake, &s.out
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queue.full(s.hook.maxPending()) && !o.closed.Load() {
		in.stalled.Store(true)
		in.callNext()
		o.waitForRoom()
	}
	if in.stalled.Load() {
		in.stalled.Store(false)
	}
	if !crowded(s.client) {
		in.callNext()
	}
}
