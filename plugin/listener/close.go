package listener

import (
	"maps"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// closePatience is how long connections get to end in good order.
const closePatience = time.Second

// close ends every connection. It does not wait for one that is held up in some
// hook, though mochi will.
func (g *gate) close() {
	impatient := time.After(closePatience)
	for _, l := range g.listeners {
		_ = l.Close()
	}

	g.mu.Lock()
	g.closed = true
	if g.sweep != nil {
		g.sweep.Stop()
	}
	if len(g.conns) == 0 {
		close(g.drained)
	}
	for c := range g.conns {
		go c.dismiss(c.established) // a stuck peer must not delay the others
	}
	g.mu.Unlock()

	select {
	case <-g.drained:
		return
	case <-impatient:
	}
	g.mu.Lock()
	stuck := slices.Collect(maps.Keys(g.conns))
	g.mu.Unlock()
	for _, c := range stuck {
		sock := socket.Under(c.raw)
		sock.Abort()
	}
	select {
	case <-g.drained:
	case <-time.After(closePatience / 2):
	}
}

// dismiss tells a client that the server is shutting down, and makes its read
// fail. That is the one way of ending it in which mochi never loses the will.
func (c *conn) dismiss(established bool) {
	// Before MQTT 5 a server sends no DISCONNECT. But the keepwatch hook learns
	// the reason from it, and passes it on only where it may.
	if established && (c.client.Properties.ProtocolVersion == 5 || c.wrapped()) {
		_ = c.client.WritePacket(packets.Packet{
			FixedHeader: packets.FixedHeader{Type: packets.Disconnect},
			ReasonCode:  packets.ErrServerShuttingDown.Code,
		})
	}
	// mochi renews the deadline with each packet, and the kernel goes on
	// delivering what arrives after CloseRead. Between them, little gets by.
	sock := socket.Under(c.raw)
	sock.CloseRead()
	_ = c.raw.SetReadDeadline(time.Unix(1, 0))
}
