package stock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// mochi publishes a will only when the reader's read fails. Its own ways of ending a
// connection, DisconnectClient and Stop, lose the will if they land while a packet is
// being handled. So End makes the read fail, and the reader does the rest.

// linger is how long a reader or a last write gets before the connection is closed
// without it.
const linger = 200 * time.Millisecond

// ending is how far a connection has got with its end.
type ending struct {
	abandoned atomic.Bool // mochi will not call OnDisconnect

	interrupt   sync.Once
	hangUpTimer atomic.Pointer[time.Timer]

	replace   sync.Once
	replaced  chan struct{} // closed when another connection wants its client id
	takenOver atomic.Bool   // the peer was still there at that time

	leave sync.Once
	left  chan struct{} // closed when every hook has seen the end
}

func (e *ending) init() { e.replaced, e.left = make(chan struct{}), make(chan struct{}) }

// A verdict is why a connection ends, and what the client is told.
type verdict struct {
	cause      error
	disconnect []byte // the packet, or nil
}

func (c *Conn) ended() bool { return c.verdict.Load() != nil }

// decide gives the connection a verdict, unless it has one.
func (c *Conn) decide(v verdict) { c.verdict.CompareAndSwap(nil, &v) }

// telling returns a verdict that the client is told of. Before MQTT 5, only clients
// may send DISCONNECT.
func (c *Conn) telling(code packets.Code, properties packets.Properties) verdict {
	if c.client.Properties.ProtocolVersion < 5 {
		return verdict{cause: code}
	}
	pk := packets.Packet{
		FixedHeader:     packets.FixedHeader{Type: packets.Disconnect},
		ProtocolVersion: 5,
		ReasonCode:      code.Code,
		Properties:      properties,
		Mods:            packets.Mods{MaxSize: c.client.Properties.Props.MaximumPacketSize},
	}
	var buf bytes.Buffer
	_ = pk.DisconnectEncode(&buf) // cannot fail
	return verdict{code, buf.Bytes()}
}

// End implements link.Conn.
func (c *Conn) End(code packets.Code) {
	c.decide(c.telling(code, packets.Properties{}))
	c.interrupt()
}

// Disconnected must be called once the client's DISCONNECT has been accepted.
func (c *Conn) Disconnected() { c.decide(verdict{}) }

// endForMochi takes over a DISCONNECT that mochi is about to write. mochi would send
// it to an MQTT 3 client too, or leave it behind in its write buffer.
func (c *Conn) endForMochi(pk packets.Packet) {
	c.decide(c.telling(packets.Code{Code: pk.ReasonCode, Reason: pk.Properties.ReasonString}, pk.Properties))
	c.interrupt()
	if pk.ReasonCode == packets.ErrServerShuttingDown.Code {
		c.owner().Closed(packets.ErrServerShuttingDown)
		c.owner().ShutDownQueue()
	}
}

// interrupt makes the reader's read fail. In case the reader is held up in some hook,
// it also arranges to hang up without it.
func (c *Conn) interrupt() {
	c.end.interrupt.Do(func() {
		c.end.hangUpTimer.Store(time.AfterFunc(linger, c.hangUp))
		_ = c.SetReadDeadline(time.Unix(1, 0))
	})
}

// hangUp sends any DISCONNECT and closes the connection, without waiting for the peer.
func (c *Conn) hangUp() {
	var last []byte
	if v := c.verdict.Load(); v != nil && c.out.connackSent.Load() { // [MQTT-3.14.0-1]
		last = v.disconnect
	}
	c.out.close(last)
	c.wills.wake()
}

// Close is called once, by Client.Stop.
func (c *Conn) Close() error {
	c.reader.busy.Store(true)
	switch {
	case !c.reader.established.Load():
		c.abandon()
	case c.ended():
		c.hangUp()
	default:
		c.interrupt() // Finish follows, and learns what to tell the client
	}
	return nil
}

// abandon cleans up after a client that was stopped before its session was
// established, as when CONNACK is larger than it accepts. mochi calls no hook for it,
// and would keep it in Server.Clients for ever.
func (c *Conn) abandon() {
	c.end.abandoned.Store(true)
	c.decide(verdict{cause: packets.ErrProtocolViolation})
	c.owner().Closed(c.verdict.Load().cause)
	if a := c.adapter; endsWithConnection(c.client) && a.holds(c.client) {
		a.discardSession(c.client)
		a.server.Clients.Delete(c.client.ID)
	}
	c.hangUp()
	c.leave()
}

// Finish must be called in OnDisconnect, with mochi's error. It closes the connection,
// and returns the cause of its end as keepwatch's listeners would give it.
func (c *Conn) Finish(err error) (cause error) {
	if !c.ended() {
		c.decide(c.diagnose(err))
	}
	c.hangUp()
	return c.verdict.Load().cause
}

// diagnose finds why the reader has returned with err, when nobody called End.
func (c *Conn) diagnose(err error) verdict {
	code, isCode := errors.AsType[packets.Code](err)
	_, isWebsocketClose := errors.AsType[*websocket.CloseError](err)
	stopCause := c.client.StopCause()
	switch {
	case errors.Is(stopCause, packets.ErrServerShuttingDown):
		code = packets.ErrServerShuttingDown
	case err == nil, !errors.Is(stopCause, err), code == packets.ErrRejectPacket:
		code = packets.ErrAdministrativeAction // of another hook, or a call of Client.Stop
	case isCode:
		return c.telling(code, packets.Properties{}).because(err)
	case !isWebsocketClose && !socket.IsLost(err):
		code = packets.ErrMalformedPacket
		return c.telling(code, packets.Properties{}).because(fmt.Errorf("%w: %w", code, err))
	case c.end.takenOver.Load():
		code = packets.ErrSessionTakenOver
	default:
		return verdict{cause: io.EOF}
	}
	return c.telling(code, packets.Properties{})
}

// because gives a verdict a cause that wraps its code, and says more.
func (v verdict) because(cause error) verdict {
	v.cause = cause
	return v
}

func (c *Conn) leave() {
	c.owner().Leave()
	c.end.leave.Do(func() {
		if timer := c.end.hangUpTimer.Load(); timer != nil {
			timer.Stop()
		}
		close(c.end.left)
	})
}
