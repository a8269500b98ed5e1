package feed

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// AlertTopic is followed, in an alert's topic, by its id.
const AlertTopic = "$keepwatch/alerts/"

// maxAlertsDue is how many messages wait for a subscriber before it misses the oldest.
const maxAlertsDue = 4096

// A board holds the open alerts and their readers. Like presence, they go past the broker's
// routing, so that nothing which is published can pass for one. The timeline's mutex guards it.
type board struct {
	open    map[int64][]byte // payloads by id
	readers map[Subscriber]*reader
}

type reader struct {
	subscriptions map[string]packets.Subscription // by filter
	due           []packets.Packet
	sending       bool
}

func alertTopic(id int64) string { return AlertTopic + strconv.FormatInt(id, 10) }

func isAlertTopic(name string) bool {
	return strings.HasPrefix(name, AlertTopic) || name == AlertTopic[:len(AlertTopic)-1]
}

// matchesAlerts reports whether a filter subscribes to any alert.
func matchesAlerts(filter string) bool {
	return strings.HasPrefix(filter, AlertTopic) || topic.Reserved(filter) && topic.Match(filter, alertTopic(1))
}

// PostAlertLocked sends an alert to its subscribers. While it is open, new ones get it too.
func (c *Clients) PostAlertLocked(id int64, payload []byte, open bool) {
	c.KeepAlertLocked(id, payload, open)
	for to, r := range c.alerts.readers {
		for _, sub := range r.subscriptions {
			c.queueAlert(to, r, sub, id, payload, open && sub.RetainAsPublished)
		}
	}
}

// KeepAlertLocked is [Clients.PostAlertLocked] for new subscribers alone.
func (c *Clients) KeepAlertLocked(id int64, payload []byte, open bool) {
	if c.alerts.open == nil {
		c.alerts.open = map[int64][]byte{}
	}
	c.alerts.open[id] = payload
	if !open {
		delete(c.alerts.open, id)
	}
}

func (c *Clients) subscribeAlerts(to Subscriber, sub packets.Subscription) {
	c.line.Lock()
	defer c.line.Unlock()
	if c.alerts.readers == nil {
		c.alerts.readers = map[Subscriber]*reader{}
	}
	r := c.alerts.readers[to]
	if r == nil {
		r = &reader{subscriptions: map[string]packets.Subscription{}}
		c.alerts.readers[to] = r
	}
	_, existed := r.subscriptions[sub.Filter]
	r.subscriptions[sub.Filter] = sub
	if sub.RetainHandling == 0 || sub.RetainHandling == 1 && !existed { // [MQTT-3.3.1-9] to [MQTT-3.3.1-11]
		for _, id := range slices.Sorted(maps.Keys(c.alerts.open)) {
			c.queueAlert(to, r, sub, id, c.alerts.open[id], true)
		}
	}
}

// unsubscribeAlerts ends a subscription, or with the filter "" all of them.
func (c *Clients) unsubscribeAlerts(to Subscriber, filter string) {
	c.line.Lock()
	defer c.line.Unlock()
	r := c.alerts.readers[to]
	if r == nil {
		return
	}
	delete(r.subscriptions, filter)
	if filter == "" || len(r.subscriptions) == 0 {
		r.due = nil
		delete(c.alerts.readers, to)
	}
}

func (c *Clients) queueAlert(to Subscriber, r *reader, sub packets.Subscription, id int64, payload []byte, retained bool) {
	pk := message(sub, alertTopic(id), payload, retained)
	if !topic.Match(sub.Filter, pk.TopicName) {
		return
	}
	r.due = append(r.due[max(len(r.due)+1-maxAlertsDue-len(c.alerts.open), 0):], pk)
	if !r.sending {
		r.sending = true
		go c.sendAlerts(to, r)
	}
}

// sendAlerts runs without the mutex, until the reader has caught up.
func (c *Clients) sendAlerts(to Subscriber, r *reader) {
	for {
		c.line.Lock()
		due := r.due
		r.due, r.sending = nil, len(due) > 0
		c.line.Unlock()
		if len(due) == 0 {
			return
		}
		for _, pk := range due {
			c.deliverAlert(to, pk)
		}
	}
}

func (c *Clients) deliverAlert(to Subscriber, pk packets.Packet) {
	defer c.logPanic()
	if to.MayRead(pk.TopicName) {
		to.Deliver(pk)
	}
}

func message(to packets.Subscription, name string, payload []byte, retained bool) packets.Packet {
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Publish, Retain: retained}, TopicName: name, Payload: payload}
	if to.Identifier != 0 {
		pk.Properties.SubscriptionIdentifier = []int{to.Identifier}
	}
	return pk
}
