package stock

import (
	"io"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// mochi lets a new connection start while the old one with its id is still ending. The
// old will can then follow the new connection's first publish, and the old reader can
// delete the new client from the server.

// drainTimeout bounds the time spent on the old connection's last packets.
const drainTimeout = 3 * time.Second

// MakeWay implements link.Conn. If a hook holds the reader past the deadline, mochi's
// own takeover stops the client, and its will is not sent.
func (c *Conn) MakeWay(deadline time.Time) {
	c.end.replace.Do(func() {
		c.end.takenOver.Store(!c.socket.PeerClosed())
		close(c.end.replaced)
	})
	// A device that reconnects at once may have said its last words, and even
	// DISCONNECT, only just now. They are read first, and then the read fails.
	draining := c.socket.CloseRead()
	for start := time.Now(); draining && time.Since(start) < drainTimeout; {
		left := c.waitUntilLeft(linger)
		if left {
			return
		}
		draining = c.reader.busy.Load() || c.socket.Readable() || c.reader.sinceReady() < linger
	}
	if c.end.takenOver.Load() {
		c.End(packets.ErrSessionTakenOver)
	} else {
		c.decide(verdict{cause: io.EOF})
		c.interrupt()
	}
	c.waitUntilLeft(time.Until(deadline))
}

func (c *Conn) waitUntilLeft(timeout time.Duration) bool {
	select {
	case <-c.end.left:
		return true
	case <-time.After(timeout):
		return false
	}
}

// AwaitCleanup returns once cl can safely take the place of the last client with its
// id, whose connection has left, or at the deadline.
func (a *Adapter) AwaitCleanup(cl *mqtt.Client, deadline time.Time) {
	// mochi calls nothing after it has deleted a client, so this has to poll.
	for pause := 20 * time.Microsecond; a.cleanupIsDue(cl.ID) && time.Now().Before(deadline); {
		time.Sleep(pause)
		pause = min(2*pause, 10*time.Millisecond)
	}
	if old := a.clientOfMochi(cl.ID); old != nil && Of(old) != nil {
		Of(old).publishDelayedWill(cl.Properties.Clean)
	}
}

// cleanupIsDue reports whether mochi holds a closed client under id that it is about
// to delete, or whose will it is about to publish. It does both by id, so a new client
// that took the old one's place now would be hit instead.
func (a *Adapter) cleanupIsDue(id string) bool {
	old := a.clientOfMochi(id)
	if old == nil || old.StopTime() == 0 {
		return false
	}
	soon := time.Now().Add(linger).Unix()
	if c := Of(old); c != nil && c.reader.established.Load() {
		if endsWithConnection(old) {
			return true // as soon as OnDisconnect has returned
		}
		if will := c.will.Load(); will != nil && will.due.Unix() < soon {
			return true
		}
	}
	expiry := a.server.Options.Capabilities.MaximumSessionExpiryInterval
	if props := &old.Properties.Props; old.Properties.ProtocolVersion == 5 && props.SessionExpiryIntervalFlag {
		expiry = props.SessionExpiryInterval
	}
	return old.StopTime()+int64(expiry) < soon
}

// clientOfMochi returns the server's client with an id, or nil if there is none or it
// belongs to one of keepwatch's listeners.
func (a *Adapter) clientOfMochi(id string) *mqtt.Client {
	cl, ok := a.server.Clients.Get(id)
	if !ok || link.Of(cl) != nil {
		return nil
	}
	return cl
}

// endsWithConnection reports whether mochi discards the client's subscriptions and
// messages as soon as its connection ends.
func endsWithConnection(cl *mqtt.Client) bool {
	if cl.Properties.ProtocolVersion == 5 {
		return cl.Properties.Props.SessionExpiryInterval == 0
	}
	return cl.Properties.Clean
}
