package plugin

import (
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/lease"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/plugin/internal/stock"
	"github.com/keepwatch/keepwatch/storage"
)

// This file holds the methods that mochi calls, in the order of a connection's
// life. They are exported for mochi alone.

const leaseCalls = 1<<mqtt.OnSessionEstablish | 1<<mqtt.OnSessionEstablished | 1<<mqtt.OnPacketRead | 1<<mqtt.OnDisconnect

// Provides reports which of mochi's calls the hook wants.
func (h *Hook) Provides(call byte) bool {
	var wanted uint64 = leaseCalls
	if h.devices != nil {
		wanted |= presenceCalls
	}
	if call == mqtt.OnPacketEncode {
		return h.sawStock.Load() && h.stock.Load() == nil
	}
	return wanted>>call&1 != 0
}

// shortcuts is embedded in the hook under this name, so that it is not exported.
type shortcuts = link.ShortcutHolder

// A conn is a client's connection on either kind of listener: a link.Native, or else a
// *stock.Conn. It carries the lease, so a packet needs no lookup.
type conn interface {
	link.Conn
	Claim(owner any)
	Owner() any
	NetConn() net.Conn
}

// connOf returns the client's connection and its lease. The lease is nil if the client
// has not been accepted yet, is the inline client, or was restored by a storage hook.
func connOf(cl *mqtt.Client) (conn, *lease.Lease) {
	// A later hook may have wrapped the connection again.
	for layer := cl.Net.Conn; layer != nil; layer = socket.Unwrap(layer) {
		if c, ok := layer.(conn); ok {
			l, _ := c.Owner().(*lease.Lease)
			return c, l
		}
	}
	return nil, nil
}

// Transport returns the connection that a client arrived on, such as a *tls.Conn. Use
// it in place of asserting cl.Net.Conn, which is a wrapper from OnSessionEstablish on.
func Transport(cl *mqtt.Client) net.Conn {
	if c, _ := connOf(cl); c != nil {
		return c.NetConn()
	}
	return cl.Net.Conn
}

// OnSessionEstablish grants a lease to a client that has passed authentication.
func (h *Hook) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	if h.stopping.Load() {
		cl.Stop(packets.ErrServerShuttingDown)
	}
	if cl.Closed() { // perhaps by another hook
		return
	}
	c, asked := h.adopt(cl), keepaliveOf(cl)
	l := h.leases.New(c, lease.Client{
		ID:         cl.ID,
		Username:   string(cl.Properties.Username),
		RemoteAddr: cl.Net.Remote,
		Listener:   cl.Net.Listener,
		Protocol:   storage.Protocol(cl.Properties.ProtocolVersion),
		Nameless:   cl.Properties.Props.AssignedClientID != "",
	}, asked)
	if granted := l.Keepalive(); granted != asked {
		cl.State.Keepalive, cl.State.ServerKeepalive = uint16(granted/time.Second), true // [MQTT-3.2.2-21]
	}

	turn := l.AwaitTurn()
	if adapter := h.stock.Load(); adapter != nil {
		adapter.AwaitCleanup(cl, turn.Deadline)
	}
	l.Begin(turn)
	c.Claim(l)
}

// adopt returns the connection of a new client, adapted if mochi's own loop runs it.
func (h *Hook) adopt(cl *mqtt.Client) conn {
	if native := link.Of(cl); native != nil {
		return native
	}
	h.installStock.Do(func() { h.stock.Store(stock.Install(h.opts.Server, h.line.Wheel)) })
	return h.stock.Load().Wrap(cl)
}

func keepaliveOf(cl *mqtt.Client) time.Duration {
	return time.Duration(cl.State.Keepalive) * time.Second
}

// OnSessionEstablished notes that CONNACK is out.
func (h *Hook) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	c, l := connOf(cl)
	if l == nil {
		return
	}
	if adapted, ok := c.(*stock.Conn); ok {
		adapted.Established()
	}
	l.SetKeepalive(keepaliveOf(cl))
	if h.feeds != nil {
		h.feeds.Resumed(cl, c)
	}
}

// OnPacketRead renews the lease. Unlike OnPublish, it sees every packet,
// including those that the ACL goes on to deny.
func (h *Hook) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if pk.FixedHeader.Type == packets.Connect {
		if !link.IsNative(h.opts.Server, cl) {
			h.sawStock.Store(true)
		}
		return pk, nil
	}
	c, l := connOf(cl)
	if l == nil {
		return pk, nil
	}
	adapted, isStock := c.(*stock.Conn)
	inTime := (!isStock || adapted.Received(&pk)) && l.Renew(pk.FixedHeader.Type)
	if inTime && isGoodbye(cl, &pk) {
		inTime = l.Disconnected()
		if isStock {
			adapted.Disconnected()
		}
	}
	if !inTime {
		return pk, packets.ErrRejectPacket
	}
	return pk, nil
}

// renewed is OnPacketRead for an ordinary packet on one of keepwatch's listeners.
func renewed(cl *mqtt.Client, packetType byte) (done bool) {
	_, l := connOf(cl)
	return l != nil && packetType != packets.Disconnect && l.Renew(packetType)
}

// isGoodbye reports whether pk is a legal DISCONNECT. One that asks to keep a session
// that had no expiry is a protocol error (MQTT 5, section 3.14.2.2.2).
func isGoodbye(cl *mqtt.Client, pk *packets.Packet) bool {
	return pk.FixedHeader.Type == packets.Disconnect &&
		(pk.Properties.SessionExpiryInterval == 0 || cl.Properties.Props.SessionExpiryInterval != 0)
}

// OnDisconnect records why a session ended, if that is not known yet.
func (h *Hook) OnDisconnect(cl *mqtt.Client, err error, _ bool) {
	c, l := connOf(cl)
	if l == nil {
		return
	}
	if h.feeds != nil {
		h.feeds.Disconnected(cl, c)
	}
	if adapted, ok := c.(*stock.Conn); ok {
		l.Closed(adapted.Finish(err)) // the adapter calls Leave, after the other hooks
		return
	}
	l.Closed(err)
	l.Leave()
}
