// Package link is where the hook meets a connection. keepwatch's listeners
// satisfy [Conn] themselves, and an adapter satisfies it for mochi's, so the
// hook's logic exists once and neither side imports the other.
package link

import (
	"net"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/socket"
)

// A Conn is the connection of a client that has passed authentication. Its
// methods are safe for concurrent use. Only MakeWay and Deliver block, and only
// they call hooks.
type Conn interface {
	// Silence returns how long the broker has been waiting for the client in
	// vain, given the time since its last packet. It is less during a slow
	// upload, and zero while the broker is the one that is behind.
	Silence(sinceLastPacket time.Duration) time.Duration

	// SinceData returns how long ago the client's last bytes reached this
	// machine, or 0 if that is not known.
	SinceData() time.Duration

	// SetWriteTimeout sets how long a client with full buffers may take nothing.
	// Past that, the connection ends with [ErrSlowConsumer].
	SetWriteTimeout(time.Duration)

	// SetProbing turns TCP's keepalive probes on or off.
	SetProbing(on bool)

	// End closes the connection and has its will published. An MQTT 5 client is
	// told the code. Only the first cause of an end counts.
	End(packets.Code)

	// MakeWay ends the connection for another with its client id, after handling
	// what the client has already sent. It returns once every hook has seen the
	// end, or at the deadline.
	MakeWay(deadline time.Time)

	// Deliver sends a PUBLISH at QoS 0, without asking the ACL. It waits while the
	// client is behind, so nothing is dropped until the connection ends.
	Deliver(packets.Packet)

	// AfterPacket calls f once the packet that is being handled has been
	// answered. Only a hook that is handling that packet may call it.
	AfterPacket(f func())
}

// A Native is a connection on one of keepwatch's listeners.
//
// Its OnDisconnect gets nil after the client's DISCONNECT or Client.Stop(nil), a
// net.Error or io.EOF for a lost connection, and otherwise the cause: a
// packets.Code, or whatever Client.Stop was given.
type Native interface {
	Conn

	// Claim turns the listener's own keepalive off, and keeps owner for Owner to
	// return. Call it in OnSessionEstablish.
	Claim(owner any)
	Owner() any

	// Restrict lets the client resume only an MQTT session of its own user name,
	// and only the queued messages that it may read. Call it in OnSessionEstablish.
	Restrict(mayRead func(topic string) bool)

	// NetConn returns the *tls.Conn that carries the connection, or else its socket.
	NetConn() net.Conn
}

// Of returns the client's connection if it is on one of keepwatch's listeners,
// and otherwise nil. It answers from OnSessionEstablish on.
func Of(cl *mqtt.Client) Native {
	// A hook may have wrapped the connection.
	for c := cl.Net.Conn; c != nil; c = socket.Unwrap(c) {
		if native, ok := c.(Native); ok {
			return native
		}
	}
	return nil
}

// ErrSlowConsumer ends a client that does not take what it is sent.
var ErrSlowConsumer = packets.Code{Code: packets.ErrQuotaExceeded.Code, Reason: "the client does not take what it is sent"}

// heardFactor lengthens the write timeout of a client that is still heard from.
// TCP reopens its window in steps of up to 64 KiB, so one that reads slowly
// looks stuck in between.
const heardFactor = 6

// StuckFor returns how much of a wait for a client to read counts against its
// write timeout.
func StuckFor(sinceProgress, sinceHeard, timeout time.Duration) time.Duration {
	if sinceProgress/heardFactor < timeout {
		return min(sinceProgress, sinceHeard)
	}
	return sinceProgress
}
