package feed

import (
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// Clients turns what mochi says of subscriptions into feeds.
type Clients struct {
	*Set
	Server *mqtt.Server
	ACL    interface {
		OnACLCheck(cl *mqtt.Client, topic string, write bool) bool
	}

	alerts board
}

func isServed(filter string) bool { return matchesPresence(filter) || matchesAlerts(filter) }

func (c *Clients) subscribe(to Subscriber, sub packets.Subscription) {
	if matchesPresence(sub.Filter) {
		c.Subscribe(to, sub)
	}
	if matchesAlerts(sub.Filter) {
		c.subscribeAlerts(to, sub)
	}
}

func (c *Clients) close(to Subscriber) {
	c.Close(to)
	c.unsubscribeAlerts(to, "")
}

// Resumed takes up the subscriptions of a persistent session. It has missed the
// changes while it was away, so it gets the present state whatever it first asked for.
func (c *Clients) Resumed(cl *mqtt.Client, conn link.Conn) {
	if cl.State.Subscriptions.Len() == 0 {
		return
	}
	for _, sub := range cl.State.Subscriptions.GetAll() {
		if isServed(sub.Filter) {
			sub.RetainHandling = 0
			c.subscribe(remote{c, cl, conn}, sub)
		}
	}
}

// Subscribed starts the subscriptions to presence and alerts among filters once SUBACK is out,
// since a later hook may yet change the reason codes. conn is nil for the inline client.
func (c *Clients) Subscribed(cl *mqtt.Client, conn link.Conn, filters packets.Subscriptions, codes []byte) {
	for i, sub := range filters {
		switch {
		case !isServed(sub.Filter):
		case conn == nil:
			c.subscribeInline(cl, sub)
		default:
			conn.AfterPacket(func() {
				if codes[i] <= packets.CodeGrantedQos2.Code {
					c.subscribe(remote{c, cl, conn}, sub)
				}
			})
		}
	}
}

func (c *Clients) subscribeInline(cl *mqtt.Client, sub packets.Subscription) {
	if to := (inline{c.Server, cl, sub.Filter, sub.Identifier}); to.handler() != nil {
		c.subscribe(to, sub)
	} else if cl.Net.Inline {
		c.line.Log.Warn("an inline subscription to presence needs an identifier of its own", "filter", sub.Filter, "id", sub.Identifier)
	}
}

// Unsubscribed ends the subscriptions to presence and alerts among filters.
func (c *Clients) Unsubscribed(cl *mqtt.Client, conn link.Conn, filters packets.Subscriptions) {
	for _, sub := range filters {
		switch {
		case !isServed(sub.Filter):
		case conn == nil:
			c.close(inline{c.Server, cl, sub.Filter, sub.Identifier})
		default:
			c.Unsubscribe(remote{c, cl, conn}, sub.Filter)
			c.unsubscribeAlerts(remote{c, cl, conn}, sub.Filter)
		}
	}
}

// Disconnected ends a client's feed.
func (c *Clients) Disconnected(cl *mqtt.Client, conn link.Conn) { c.close(remote{c, cl, conn}) }

// A remote subscriber is a client on a connection.
type remote struct {
	clients *Clients
	client  *mqtt.Client
	link.Conn
}

func (r remote) MayRead(topic string) bool { return r.clients.ACL.OnACLCheck(r.client, topic, false) }

// An inline subscriber is one call of Server.Subscribe. As in mochi, no ACL applies.
type inline struct {
	server *mqtt.Server
	client *mqtt.Client
	filter string
	id     int
}

func (inline) MayRead(string) bool { return true }

func (s inline) Deliver(pk packets.Packet) {
	if handle := s.handler(); handle != nil {
		handle(s.client, packets.Subscription{Filter: s.filter, Identifier: s.id}, pk)
	}
}

// handler finds the subscription in mochi's index, where a filter matches itself. It
// returns nil if a wider subscription with the same identifier hides it.
func (s inline) handler() mqtt.InlineSubFn {
	found := s.server.Topics.Subscribers(s.filter).InlineSubscriptions[s.id]
	if found.Filter != s.filter {
		return nil
	}
	return found.Handler
}
