package plugin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/storage"
)

// Presence does not go through mochi's publishing. Its retained store is copied
// every second, and its queues drop what a new subscriber cannot take at once.
// Instead each subscriber has a feed, which goes at the subscriber's own pace.

// PresenceTopic is followed, in a device's topic, by its client id, with % / + #
// and control characters percent-encoded.
const PresenceTopic = "$keepwatch/devices/"

const (
	// patientQueue changes wait for a subscriber before it starts to miss those
	// that a later one has replaced.
	patientQueue = 16_384
	// feedBatch changes are taken in one hold of the hook's mutex.
	feedBatch = 256
	// feedWindow bounds unacknowledged messages, so that packet ids stay unique.
	feedWindow = math.MaxUint16 / 2
)

// watchedBy returns the client id whose presence a filter matches, or "" for all.
func watchedBy(filter string) (clientID string, ok bool) {
	if !strings.HasPrefix(filter, "$keepwatch/") {
		return "", false
	}
	if levels := strings.SplitN(filter, "/", 4); len(levels) > 2 && levels[2] != "+" && levels[2] != "#" {
		clientID, _ = url.PathUnescape(levels[2])
		return clientID, clientID != "" && topic.Match(filter, PresenceTopic+topic.Escape(clientID))
	}
	return "", topic.Match(filter, PresenceTopic+"any")
}

// A feed is one session's subscriptions to presence, and what is due to it. It is
// guarded by hook.mu. While anything is due, a goroutine sends it.
type feed struct {
	session       *session
	subscriptions map[string]*subscription // by filter
	queue         []delivery
	thinAt        int // the length at which the queue is next thinned out
	sending       bool
}

type subscription struct {
	packets.Subscription
	feed      *feed
	clientID  string
	cancelled atomic.Bool
	denied    atomic.Bool // the ACL has kept something from it
}

// A delivery is a status to send. One without a status stands for a snapshot of
// all devices, which is taken when its turn comes.
type delivery struct {
	*status
	to       *subscription
	retained bool
}

// subscribe starts or replaces a subscription to presence.
func (p *presence) subscribe(s *session, wanted packets.Subscription) {
	if s.ended() {
		return
	}
	clientID, _ := watchedBy(wanted.Filter)
	if s.feed == nil {
		s.feed = &feed{session: s, subscriptions: map[string]*subscription{}}
	}
	sub := &subscription{Subscription: wanted, feed: s.feed, clientID: clientID}
	old := s.feed.subscriptions[wanted.Filter]
	if old != nil && wanted.RetainHandling != 0 {
		return // no snapshot would make up for what the old one still has due
	}
	p.unsubscribe(s, wanted.Filter)
	s.feed.subscriptions[wanted.Filter] = sub
	if p.subscriptions[clientID] == nil {
		p.subscriptions[clientID] = map[*subscription]struct{}{}
	}
	p.subscriptions[clientID][sub] = struct{}{}
	if wanted.RetainHandling != 2 { // [MQTT-3.3.1-11]
		p.snapshot(sub)
	}
}

func (p *presence) snapshot(sub *subscription) {
	if sub.clientID == "" {
		p.enqueue(delivery{to: sub})
	} else if d := p.devices[sub.clientID]; d != nil {
		p.enqueue(delivery{p.status(d), sub, true})
	}
}

// offerAgain sends a new snapshot to the session's subscriptions that the ACL has
// kept something from, since it may allow that now.
func (p *presence) offerAgain(s *session) {
	if s.feed != nil {
		for _, sub := range s.feed.subscriptions {
			if sub.denied.Swap(false) {
				p.snapshot(sub)
			}
		}
	}
}

func (p *presence) unsubscribe(s *session, filter string) {
	if s.feed == nil || s.feed.subscriptions[filter] == nil {
		return
	}
	sub := s.feed.subscriptions[filter]
	sub.cancelled.Store(true)
	delete(s.feed.subscriptions, filter)
	if delete(p.subscriptions[sub.clientID], sub); len(p.subscriptions[sub.clientID]) == 0 {
		delete(p.subscriptions, sub.clientID)
	}
}

func (p *presence) closeFeed(s *session) {
	if s.feed != nil {
		for filter := range s.feed.subscriptions {
			p.unsubscribe(s, filter)
		}
		s.feed.queue = nil
	}
}

func (p *presence) announce(st *status) {
	for _, watching := range [...]string{"", st.id} {
		for sub := range p.subscriptions[watching] {
			p.enqueue(delivery{st, sub, sub.RetainAsPublished})
		}
	}
}

func (p *presence) enqueue(d delivery) {
	f := d.to.feed
	if f.queue = append(f.queue, d); len(f.queue) > max(f.thinAt, patientQueue) {
		p.thin(f)
		f.thinAt = 2 * len(f.queue)
	}
	if !f.sending {
		f.sending = true
		go p.send(f)
	}
}

// thin drops the deliveries that later ones make needless.
func (p *presence) thin(f *feed) {
	f.queue = slices.DeleteFunc(f.queue, func(d delivery) bool {
		if d.to.cancelled.Load() || d.status == nil {
			return d.to.cancelled.Load()
		}
		if device := p.devices[d.id]; device != nil {
			return p.status(device) != d.status
		}
		return d.Value().state != "" // all but the news that it is forgotten
	})
}

// take returns some changes, or else a snapshot and whose it is, or nothing when
// the feed has caught up.
func (p *presence) take(f *feed) (changes []delivery, snapshot []*status, to *subscription) {
	p.hook.mu.Lock()
	defer p.hook.mu.Unlock()
	for len(f.queue) > 0 && f.queue[0].status == nil {
		if to, f.queue = f.queue[0].to, f.queue[1:]; to.cancelled.Load() {
			continue
		}
		// Nothing that is older than the snapshot may follow it.
		f.queue = slices.DeleteFunc(f.queue, func(d delivery) bool { return d.to == to })
		p.thin(f)
		return nil, slices.Clone(p.statuses), to
	}
	n := 0
	for n < min(len(f.queue), feedBatch) && f.queue[n].status != nil {
		n++
	}
	changes, f.queue = f.queue[:n:n], f.queue[n:]
	if n == 0 {
		f.queue, f.thinAt, f.sending = nil, 0, false
	}
	return changes, nil, nil
}

func (p *presence) send(f *feed) {
	var buf bytes.Buffer
	add := func(to *subscription, st *status, retained bool) {
		if !to.cancelled.Load() {
			p.encode(&buf, to, st, retained)
		}
		if buf.Len() >= chunkSize {
			f.flush(&buf)
		}
	}
	for {
		changes, snapshot, to := p.take(f)
		if len(changes) == 0 && to == nil {
			return
		}
		slices.SortFunc(snapshot, func(a, b *status) int { return cmp.Compare(a.seq, b.seq) })
		for _, st := range snapshot {
			add(to, st, true)
		}
		for _, d := range changes {
			add(d.to, d.status, d.retained)
		}
		f.flush(&buf)
	}
}

func (f *feed) flush(buf *bytes.Buffer) {
	if buf.Len() > 0 {
		f.session.out.waitForWindow(feedWindow)
		_, _ = f.session.conn.Write(buf.Bytes())
		buf.Reset()
	}
}

// encode appends a PUBLISH, unless the subscriber may not or cannot have it.
func (p *presence) encode(buf *bytes.Buffer, to *subscription, st *status, retained bool) {
	cl, name := to.feed.session.client, PresenceTopic+topic.Escape(st.id)
	if len(name) > math.MaxUint16 || !p.opts.ACL.OnACLCheck(cl, name, false) {
		to.denied.Store(true)
		return
	}
	pk := packets.Packet{
		FixedHeader:     packets.FixedHeader{Type: packets.Publish, Qos: min(to.Qos, 1), Retain: retained},
		ProtocolVersion: cl.Properties.ProtocolVersion,
		TopicName:       name,
		Payload:         st.payload(p.hook.shared),
	}
	if to.Identifier != 0 {
		pk.Properties.SubscriptionIdentifier = []int{to.Identifier}
	}
	if pk.FixedHeader.Qos > 0 {
		// The message is not kept for resending: a resumed session gets a new
		// snapshot. Only if mochi has all 65,535 ids in flight is there none.
		id, _ := cl.NextPacketID()
		if pk.PacketID = uint16(id); id == 0 {
			pk.FixedHeader.Qos = 0
		}
	}
	before := buf.Len()
	_ = pk.PublishEncode(buf) // fails only without a packet id
	if limit := int(cl.Properties.Props.MaximumPacketSize); limit != 0 && buf.Len()-before > limit {
		buf.Truncate(before) // [MQTT-3.1.2-25]
		p.hook.dropped(cl)
	}
}

// payload returns the status as JSON. That of a forgotten device is empty, which
// is how MQTT clears a retained message.
func (st *status) payload(withNode bool) []byte {
	c := st.Value()
	if c.state == "" {
		return nil
	}
	date := func(ms int64) string { return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z") }
	message := struct {
		ClientID  string            `json:"client_id"`
		State     storage.State     `json:"state"`
		Reason    storage.EndReason `json:"reason"`
		Since     string            `json:"since"`
		LastSeen  string            `json:"last_seen"`
		Seq       int64             `json:"seq"`
		Node      string            `json:"node,omitempty"`
		Group     string            `json:"group,omitempty"`
		Flags     []string          `json:"flags,omitempty"`
		Addresses []string          `json:"addresses,omitempty"`
	}{ClientID: st.id, State: c.state, Reason: c.reason, Since: date(st.since), LastSeen: date(st.lastSeen), Seq: st.seq, Group: c.group}
	if withNode {
		message.Node = c.node
	}
	if c.flapping {
		message.Flags = append(message.Flags, "flapping")
	}
	if c.rivals[0] != "" {
		message.Flags, message.Addresses = append(message.Flags, "id_conflict"), []string{c.rivals[0], c.rivals[1]}
	}
	payload, _ := json.Marshal(message) // strings and numbers cannot fail
	return payload
}
