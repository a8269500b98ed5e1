// Package stock makes a connection on one of mochi's own listeners a link.Conn.
// mochi's per-connection loop runs it, and every workaround for that loop is here:
//
//	conn.go      mochi's keepalive is turned off, and the broker's own time is not silence
//	end.go       a connection ends by a failed read, the one way that keeps its will
//	outbox.go    a write never blocks, and a client that takes nothing is ended
//	window.go    Receive Maximum is honoured, where mochi's own attempt hangs
//	takeover.go  a new client waits until mochi is done with the old one
//	will.go      will delays follow the spec
//	crowd.go     the wills of thousands overflow no subscriber's queue
//
// It mends only what liveness needs. On keepwatch's listeners none of it is used.
//
// A connection's reader is the goroutine on which mochi reads and handles its packets.
// Its writer is the one that takes its messages from mochi's queue.
package stock

import (
	"sync/atomic"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

// warnEvery spaces out the warnings about dropped messages.
const warnEvery = 10 * time.Second

// An Adapter serves the connections of one server. It is a mochi hook, and must be
// the last: it needs to know when the others are done.
type Adapter struct {
	mqtt.HookBase
	server   *mqtt.Server
	wheel    *timeline.Wheel
	willTurn chan struct{} // full while a will waits for its subscribers
	warnings throttle.Throttle
}

// Install adds an adapter to the server. Call it when the first client of mochi's own
// listeners comes: the other hooks are in place by then, and a server without such
// clients is spared the adapter's calls.
func Install(server *mqtt.Server, wheel *timeline.Wheel) *Adapter {
	a := &Adapter{server: server, wheel: wheel, willTurn: make(chan struct{}, 1)}
	_ = server.AddHook(a, nil) // fails only if Init does
	return a
}

// ID names the adapter in mochi's log.
func (*Adapter) ID() string { return "keepwatch-stock" }

// Provides reports which of mochi's calls the adapter wants.
func (*Adapter) Provides(call byte) bool {
	const calls = 1<<mqtt.OnPacketEncode | 1<<mqtt.OnPublishDropped |
		1<<mqtt.OnWill | 1<<mqtt.OnWillSent | 1<<mqtt.OnDisconnect | 1<<mqtt.OnClientExpired
	return uint64(calls)>>call&1 != 0
}

// OnPacketEncode runs before mochi takes the client's lock to write.
func (a *Adapter) OnPacketEncode(cl *mqtt.Client, pk packets.Packet) packets.Packet {
	c := Of(cl)
	if c == nil {
		NoteRefusal(a.server, cl, &pk)
		return pk
	}
	switch pk.FixedHeader.Type {
	case packets.Publish:
		// Duplicates come from the reader, when a session resumes, and mochi bounds
		// their number. Others come from the writer, and while that waits here,
		// mochi's own queue fills and then drops.
		if !pk.FixedHeader.Dup {
			c.out.waitForRoom()
			c.wills.messageTaken()
		}
	case packets.Pubrel:
		cl.State.Inflight.IncreaseReceiveQuota() // mochi charges the client for our message
	case packets.Disconnect:
		c.endForMochi(pk)
	}
	return pk
}

// NoteRefusal tells the hook if pk is a CONNACK that refuses a client of mochi's own listeners.
func NoteRefusal(server *mqtt.Server, cl *mqtt.Client, pk *packets.Packet) {
	if pk.FixedHeader.Type != packets.Connack || pk.ReasonCode == packets.CodeSuccess.Code || link.IsNative(server, cl) {
		return
	}
	if recorder, ok := link.FindHook[link.Recorder](server); ok {
		recorder.RecordRefusal(link.ExplainConnack(pk).Of(cl))
	}
}

// OnPublishDropped warns of a message that found mochi's queue full.
func (a *Adapter) OnPublishDropped(cl *mqtt.Client, _ packets.Packet) {
	if Of(cl) != nil {
		a.warnOfDrops(cl)
	}
}

func (a *Adapter) warnOfDrops(cl *mqtt.Client) {
	const message = "messages are being dropped: their subscriber's queue is full, or they are larger than it accepts"
	_, due := a.warnings.Allow(message, warnEvery)
	if due { // a log can block, and this is a publisher's goroutine
		go a.Log.Warn(message, "client", cl.ID, "dropped_in_all", atomic.LoadInt64(&a.server.Info.MessagesDropped))
	}
}

// OnDisconnect lets the next connection begin, now that every hook has seen this one end.
func (*Adapter) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if c := Of(cl); c != nil {
		c.leave()
	}
}

// OnClientExpired discards an expired session's subscriptions. mochi leaves them in
// its index, for the next client with that id to inherit.
func (a *Adapter) OnClientExpired(cl *mqtt.Client) {
	if a.holds(cl) {
		a.discardSession(cl)
	}
}

// holds reports whether mochi's loop runs cl, and no other client has taken its id.
func (a *Adapter) holds(cl *mqtt.Client) bool {
	return a.clientOfMochi(cl.ID) == cl
}

func (a *Adapter) discardSession(cl *mqtt.Client) {
	cl.ClearInflights()
	a.server.UnsubscribeClient(cl)
}
