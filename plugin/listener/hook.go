package listener

import (
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// A hook enforces the limits that depend on what CONNECT says.
type hook struct {
	mqtt.HookBase
	*gate
}

func (*hook) ID() string { return "keepwatch-listener" }

func (*hook) Provides(call byte) bool {
	return call == mqtt.OnPacketEncode || call == mqtt.OnConnect || call == mqtt.OnSessionEstablished
}

// OnConnect runs before authentication. It is the last call that can refuse a
// client without harm to the session that has its id.
func (h *hook) OnConnect(cl *mqtt.Client, pk packets.Packet) error {
	c := connOf(cl)
	if c == nil {
		return nil // it came through some other listener
	}
	if cl.Net.Conn == net.Conn(c) {
		cl.Net.Conn = c.Conn // mochi still reads from c, but hooks find their *tls.Conn
	}
	if pk.Connect.Keepalive == 0 { // nothing else would find it dead
		sock := socket.Under(c.raw)
		sock.SetProbing(true)
	}
	switch id := pk.Connect.ClientIdentifier; {
	case len(id) > h.limits.MaxClientIDLength:
		h.warn("refusing a client id that is too long", "remote", cl.Net.Remote, "length", len(id), "limit", h.limits.MaxClientIDLength)
		return h.refuse(cl, packets.ErrClientIdentifierNotValid)
	case id == mqtt.InlineClientId: // it would replace the server's own client
		h.warn("refusing a client id that is reserved", "remote", cl.Net.Remote, "client", id)
		return h.refuse(cl, packets.ErrClientIdentifierNotValid)
	case h.admit(c, cl):
		return nil
	}
	h.warn("refusing clients at the connection limit", "limit", h.limits.MaxConnections)
	if cl.Properties.ProtocolVersion < 5 {
		return h.refuse(cl, packets.ErrServerUnavailable)
	}
	return h.refuse(cl, packets.ErrServerBusy)
}

func connOf(cl *mqtt.Client) *conn {
	for layer := cl.Net.Conn; layer != nil; layer = socket.Unwrap(layer) {
		if c, ok := layer.(*conn); ok {
			return c
		}
	}
	return nil
}

func (h *hook) refuse(cl *mqtt.Client, code packets.Code) error {
	_ = h.server.SendConnack(cl, code, false, nil) // which translates for MQTT 3
	return code
}

// admit finds a client a slot. Connections with one id share one, since all but
// the last are about to end. Those spares are capped as handshakes are.
func (g *gate) admit(c *conn, cl *mqtt.Client) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ids[cl.ID] == 0 && len(g.ids) >= g.limits.MaxConnections ||
		len(g.clients)-g.limits.MaxConnections >= g.limits.MaxHandshakes {
		return false
	}
	c.client, c.id = cl, cl.ID
	g.clients[cl] = c
	g.ids[cl.ID]++
	return true
}

func (h *hook) OnPacketEncode(cl *mqtt.Client, pk packets.Packet) packets.Packet {
	if pk.FixedHeader.Type == packets.Connack {
		pk.Properties.MaximumPacketSize = uint32(h.limits.MaxPacketSize) // mochi keeps it to itself
		h.renewDeadline(cl)
	}
	return pk
}

// renewDeadline gives CONNACK time to go out. mochi starts the keepalive clock
// before it authenticates, so a slow password check may have run it down.
func (g *gate) renewDeadline(cl *mqtt.Client) {
	g.mu.Lock()
	c := g.clients[cl]
	g.mu.Unlock()
	if c != nil && !c.wrapped() {
		_ = c.raw.SetWriteDeadline(time.Now().Add(g.limits.HandshakeTimeout))
	}
}

func (h *hook) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.clients[cl]; c != nil {
		c.established = true
		if h.closed {
			go c.dismiss(true)
		}
	}
}
