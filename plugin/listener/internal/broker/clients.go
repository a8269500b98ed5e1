package broker

import (
	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/session"
)

// Hooks want a *mqtt.Client even for a session whose client is away. The real one
// takes several times as much memory as the session, and mochi's sweeps would expire
// it by their own clock. So a stand-in takes its place, which counts as closed and
// was never stopped.

// Stand-ins share these, which stay empty.
var (
	noInflight      = mqtt.NewInflights()
	noSubscriptions = mqtt.NewSubscriptions()
)

func isStandIn(cl *mqtt.Client) bool { return cl.State.Inflight == noInflight }

func newStandIn(id, listener, remote string) *mqtt.Client {
	return &mqtt.Client{
		ID:    id,
		Net:   mqtt.ClientConnection{Listener: listener, Remote: remote},
		State: mqtt.ClientState{Inflight: noInflight, Subscriptions: noSubscriptions},
	}
}

// standIn returns the client of a session that has no connection.
func (b *Broker) standIn(o *session.Owner) *mqtt.Client {
	if listed, ok := b.server.Clients.Get(o.ID); ok && isStandIn(listed) && string(listed.Properties.Username) == o.Username {
		return listed
	}
	cl := newStandIn(o.ID, o.Listener, o.Remote)
	cl.Properties.Username, cl.Properties.ProtocolVersion, cl.Properties.Clean = []byte(o.Username), o.Version, o.Clean
	cl.Properties.Props.SessionExpiryInterval, cl.Properties.Props.SessionExpiryIntervalFlag = o.Expiry, true
	return cl
}

func (b *Broker) clientOf(t *session.Target) *mqtt.Client {
	if c, ok := t.Peer.(*conn); ok {
		return c.client
	}
	return b.standIn(t.Owner)
}

// listAsAway replaces a client in Server.Clients, now that only its session is left.
func (b *Broker) listAsAway(cl *mqtt.Client) {
	if b.lean.Load() {
		b.delist(cl)
		return
	}
	if listed, _ := b.server.Clients.Get(cl.ID); listed == cl {
		away := newStandIn(cl.ID, cl.Net.Listener, cl.Net.Remote)
		away.Properties = cl.Properties
		away.Properties.Will = mqtt.Will{}
		b.server.Clients.Add(away)
	}
}

// listLoaded lists the sessions that have come from disk.
func (b *Broker) listLoaded() {
	if !b.lean.Load() {
		for _, o := range b.store.Owners() {
			b.server.Clients.Add(b.standIn(o))
		}
	}
}

// delist takes a client out of Server.Clients, unless another has its id by now.
func (b *Broker) delist(cl *mqtt.Client) {
	if listed, _ := b.server.Clients.Get(cl.ID); listed == cl {
		b.server.Clients.Delete(cl.ID)
	}
}
