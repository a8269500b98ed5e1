// Package refusal counts refused connections and denied publishes, and reports them
// as events. Anyone who can reach a listener can cause any number of them, so it
// folds those that are alike into one tally, and bounds the tallies.
//
// A known device always gets tallies of its own. Other clients share a quota, a part of
// which is kept for those that try again: a storm under random ids never repeats
// itself, and a new device with a wrong password does. Whatever finds no room is
// counted in one mixed tally for each reason, so the counts always add up.
package refusal

import (
	"strings"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// period is how long tallies grow, and quotas last, before all start afresh.
	period = time.Hour

	// These two bound the events, and so the writes, to 2,000 a second.
	reportEvery = 100 * time.Millisecond
	maxReports  = 200
)

// A Counter is safe for concurrent use. Its mutex comes before the timeline's, which
// a refusal takes only if it has no tally yet.
type Counter struct {
	line  *timeline.Timeline
	node  string
	known func(clientID string) bool

	mu                     sync.Mutex
	connections, publishes book
	serial                 int64
	changed                []*tally    // since they were last reported; the first to change first
	report, expiry         *time.Timer // nil unless due
	closed                 bool
}

// NewCounter returns a counter that emits on line. known reports whether a client id
// is that of a device.
func NewCounter(line *timeline.Timeline, node string, known func(clientID string) bool) *Counter {
	return &Counter{line: line, node: node, known: known}
}

// Refuse counts one refused connection. It ignores the times and the count of r.
func (c *Counter) Refuse(r storage.Refusal) { c.count(&c.connections, r, "") }

// Deny counts one denied publish, of the client that t names.
func (c *Counter) Deny(t storage.Tally, topic string) {
	c.count(&c.publishes, storage.Refusal{Tally: t}, peertext.Clip(topic))
}

func (c *Counter) count(b *book, r storage.Refusal, topic string) {
	k := key{
		clientID: peertext.Clip(r.ClientID), username: peertext.Clip(r.Username), host: peertext.Host(r.RemoteAddr),
		reason: r.Reason, topic: topic,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	t, earlier := b.find(k, func() bool { return c.known(r.ClientID) })
	now := c.line.Clock.Source().Round(0).UTC()
	if t.Count == 0 {
		c.serial++
		t.serial, t.FirstAt, t.Node = c.serial, now, c.node
	}
	if earlier != nil && earlier.Count > 1 { // a row cannot be taken back, so none is emptied
		c.adjust(earlier, -1)
		c.adjust(t, 1)
	}
	c.adjust(t, 1)
	t.added++
	if now.After(t.LastAt) { // the clock can step back
		t.LastAt = now
	}
	t.RemoteAddr, t.Listener = r.RemoteAddr, r.Listener
	keep(&t.Detail, peertext.Clip(r.Detail))
	keep(&t.topic, topic)

	if c.report == nil {
		c.report = time.AfterFunc(reportEvery, c.reportSome)
	}
	if c.expiry == nil {
		c.expiry = time.AfterFunc(period, c.startAfresh)
	}
}

// adjust changes the count of t, and sees that it is reported.
func (c *Counter) adjust(t *tally, by int64) {
	t.Count += by
	if !t.changed {
		t.changed, c.changed = true, append(c.changed, t)
	}
}

// keep copies text that may be part of a packet, unless it is there already.
func keep(into *string, text string) {
	if *into != text {
		*into = strings.Clone(text)
	}
}

func (c *Counter) startAfresh() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connections, c.publishes, c.expiry = book{}, book{}, nil
}

func (c *Counter) reportSome() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.emit(min(len(c.changed), maxReports))
	if len(c.changed) > 0 {
		c.report.Reset(reportEvery)
	} else {
		c.changed, c.report = nil, nil
	}
}

// emit reports the first n tallies that have changed.
func (c *Counter) emit(n int) {
	c.line.Lock()
	defer c.line.Unlock()
	for _, t := range c.changed[:n] {
		c.line.Events.Emit(t.event())
		t.added, t.changed = 0, false
	}
	c.changed = c.changed[n:]
}

func (t *tally) event() event.Event {
	if t.Reason == "" {
		return event.PublishDenied{Denial: storage.Denial{Tally: t.Tally, Topic: t.topic}, Added: t.added, Serial: t.serial}
	}
	return event.Refused{Refusal: t.Refusal, Added: t.added, Serial: t.serial}
}

// Close reports all that is left, and counts no more.
func (c *Counter) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.emit(len(c.changed))
	for _, timer := range []*time.Timer{c.report, c.expiry} {
		if timer != nil {
			timer.Stop()
		}
	}
}
