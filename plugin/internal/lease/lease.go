package lease

import (
	"strings"
	"sync/atomic"
	"time"
	"unique"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A Client is who asks for a lease.
type Client struct {
	ID, Username         string
	RemoteAddr, Listener string
	Protocol             storage.Protocol
	Nameless             bool // the broker made its id up, so that names no device

	byUsername bool // its device is its user name
}

// deviceID returns the id under which the client is audited.
func (c *Client) deviceID() string {
	if c.byUsername {
		return c.Username
	}
	return c.ID
}

// as returns the client as the rules see it under an id.
func (c *Client) as(id string) rules.Client {
	return rules.Client{ID: id, Username: c.Username, RemoteAddr: c.RemoteAddr}
}

// A Lease is one connection's right to stay. There is one for each connected device,
// so it is kept small, and what a packet touches comes first.
type Lease struct {
	table *Table
	watch
	device presence.Session
	member atomic.Pointer[member] // nil unless its device is known by a user name

	conn   link.Conn
	client Client

	step      step
	overLimit bool   // its device is one too many
	replaced  bool   // its device has woken on another connection
	pinned    bool   // an operator has set its timeout
	asked     uint16 // the keepalive in CONNECT, in seconds
	ahead     *Lease // the connection before it in the queue, until it has begun
	id        int64
	began     time.Time

	limits
	audited struct{ connected, lastSeen int64 } // as last written, in Unix nanoseconds
}

type step uint8

const (
	queued step = iota
	begun
	ended
)

// limits are what a session is held to.
type limits struct {
	keepalive time.Duration
	uncapped  time.Duration // its timeout before any rule
	timeout   time.Duration // that is enforced
	trialed   time.Duration // that is only observed

	terms  *Terms      // that the timeouts came from
	book   *rules.Book // that policy came from
	policy unique.Handle[rules.Policy]
}

// watch is what a packet touches, without the mutex.
type watch struct {
	entry      *timeline.Entry                // set when the lease begins
	trial      atomic.Pointer[timeline.Entry] // only under ObserveOnly
	longestGap atomic.Int64                   // a time.Duration
	lastPacket atomic.Uint32                  // its type
}

// New returns a lease for a client that has passed authentication and asks for a
// keepalive. The caller goes on with AwaitTurn and Begin, before CONNACK.
func (t *Table) New(conn link.Conn, client Client, keepalive time.Duration) *Lease {
	client.byUsername = t.knowsByUsername(client)
	l := &Lease{table: t, conn: conn, client: client, asked: uint16(keepalive / time.Second)}
	l.terms = t.terms.Load()
	l.device.Lease = l
	l.lastPacket.Store(uint32(packets.Connect))
	l.lookUpPolicy()

	keepalive, timeout := l.terms.offer(keepalive, client.Protocol, l.policy.Value().MaxSilence)
	l.agree(keepalive, t.askEmbedder(l.terms, client, keepalive, timeout))
	return l
}

// PolicyLocked returns what the rules say about the session.
func (l *Lease) PolicyLocked() rules.Policy { return l.policy.Value() }

// DescribeLocked returns a session that has begun, as it is now.
func (l *Lease) DescribeLocked() storage.Session {
	r, policy := l.client.record(l.keepalive, l.timeout), l.policy.Value()
	r.ID, r.Node = l.id, l.table.node
	r.ConnectedAt = l.table.line.Clock.Date(l.began)
	r.LastSeenAt = r.ConnectedAt.Add(max(l.entry.LastSeen().Sub(l.began), 0))
	r.Group, r.NonDevice = policy.Group, !l.isDevice()
	if !r.NonDevice {
		r.Sleep, r.ExpectsData = policy.WakeLimit, !policy.Publishes.IsEmpty()
	}
	r.LastPacket, r.LongestGap = packetNames[l.lastPacket.Load()], time.Duration(l.longestGap.Load())
	return r
}

func (c *Client) record(keepalive, timeout time.Duration) storage.Session {
	r := storage.Session{
		ClientID: c.deviceID(), Username: c.Username, RemoteAddr: c.RemoteAddr, Listener: c.Listener, Protocol: c.Protocol,
		Keepalive: keepalive, Timeout: timeout,
	}
	if c.byUsername {
		r.MQTTClientID = c.ID
	}
	return r
}

var packetNames = func() (names [16]string) {
	for packetType, name := range packets.PacketNames {
		names[packetType] = strings.ToUpper(name)
	}
	return names
}()

// CheckpointLocked writes the session, as it is now, to the audit.
func (l *Lease) CheckpointLocked() {
	if audit := l.table.config.Audit; audit != nil {
		audit.Renewed(l.describeForAudit())
	}
}

func (l *Lease) describeForAudit() storage.Session {
	r := l.DescribeLocked()
	l.audited.connected, l.audited.lastSeen = r.ConnectedAt.UnixNano(), r.LastSeenAt.UnixNano()
	return r
}

// Published tells presence, which must be on, of a message that the broker has accepted.
func (l *Lease) Published(topic string) {
	l.reclaimLead(topic)
	l.table.config.Devices.Published(&l.lead().device, topic)
}

// Relayed is Published for a message that may show a gateway's child to be alive.
func (l *Lease) Relayed(topic string) { l.table.config.Devices.Relayed(&l.lead().device, topic) }

// standsForDevice reports whether presence is told of the session.
func (l *Lease) standsForDevice() bool {
	return (l.client.byUsername || !l.client.Nameless) && !l.overLimit && !l.isSpare()
}

func (l *Lease) isDevice() bool { return l.standsForDevice() && !l.policy.Value().Ignore }

func (l *Lease) attach() {
	if devices := l.table.config.Devices; devices != nil && l.standsForDevice() {
		devices.AttachLocked(&l.device)
	}
}
