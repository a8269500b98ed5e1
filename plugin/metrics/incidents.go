package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

const (
	// scrapeWait is how long a scrape waits for a new count before it takes the last.
	scrapeWait   = 100 * time.Millisecond
	countTimeout = time.Minute
	// restFactor is how many times its own duration must pass after a count, so that a
	// busy fleet spends little on them. The rest is no longer than recheckOpen.
	restFactor = 50
	// auditDelay is how long after an event the audit is sure to have it, if it keeps up.
	auditDelay = time.Second
	// recheckOpen is how soon a count notices that an operator has closed an incident.
	recheckOpen = time.Minute
)

var openIncidents = prometheus.NewDesc(prefix+"open_incidents", "Incidents that have not ended. Brokers that share an audit each count them all.", nil, nil)

// Incidents is a [prometheus.Collector] of the number of open incidents.
//
// That takes a query, which a scrape starts only if the answer may have changed, and
// does not wait long for. The series is missing while the audit cannot be read.
type Incidents struct {
	count       func(context.Context) (int, error)
	lag         func() time.Duration // of the audit
	unsubscribe func()

	closed context.Context
	close  context.CancelFunc

	mu        sync.Mutex
	changedAt time.Time     // of the last event
	counting  chan struct{} // closed when the count under way is done; nil if there is none
	open      int
	asOf      time.Time // the count has all events before this; zero if it is unknown
	restUntil time.Time
}

// NewIncidents returns the collector for a hook and its store. Close it before the store.
func NewIncidents(hook *plugin.Hook, store *storage.Store) *Incidents {
	c := &Incidents{
		count: func(ctx context.Context) (int, error) {
			open, err := analysis.Of(store).Incidents(ctx, analysis.IncidentQuery{OpenOnly: true})
			return len(open), err
		},
		lag: func() time.Duration { return hook.Health().Lag },
	}
	c.closed, c.close = context.WithCancel(context.Background())
	c.unsubscribe = hook.Subscribe(c.note)
	return c
}

// Close ends any query, and lets no other begin.
func (c *Incidents) Close() {
	c.close()
	c.unsubscribe()
}

func (c *Incidents) note(e plugin.Event) {
	switch e.(type) {
	case plugin.Connected, plugin.Ended, plugin.TimedOut, plugin.PresenceChanged, plugin.Forgotten:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changedAt = time.Now()
	}
}

// Describe implements [prometheus.Collector].
func (c *Incidents) Describe(ch chan<- *prometheus.Desc) { ch <- openIncidents }

// Collect implements [prometheus.Collector].
func (c *Incidents) Collect(ch chan<- prometheus.Metric) {
	if done := c.refresh(); done != nil {
		select {
		case <-done:
		case <-time.After(scrapeWait):
		}
	}
	c.mu.Lock()
	open, known := c.open, !c.asOf.IsZero()
	c.mu.Unlock()
	if known {
		ch <- prometheus.MustNewConstMetric(openIncidents, prometheus.GaugeValue, float64(open))
	}
}

// refresh starts a count if one is due. It returns the signal of the one under way, or nil.
func (c *Incidents) refresh() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	outdated := !c.asOf.After(c.changedAt) || c.open > 0 && now.Sub(c.asOf) >= recheckOpen
	if c.counting == nil && outdated && !now.Before(c.restUntil) {
		c.counting = make(chan struct{})
		go c.recount()
	}
	return c.counting
}

func (c *Incidents) recount() {
	ctx, cancel := context.WithTimeout(c.closed, countTimeout)
	defer cancel()
	began, behind := time.Now(), auditDelay+c.lag()
	open, err := c.count(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.open, c.asOf = open, began.Add(-behind)
	c.restUntil = time.Now().Add(min(restFactor*time.Since(began), recheckOpen))
	if err != nil {
		c.asOf = time.Time{}
	}
	close(c.counting)
	c.counting = nil
}
