package postgres

import (
	"fmt"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
)

// Brokers that share a database date and number everything by its clock, so skew
// between their own does not matter. They must go on while it is away, so each
// keeps a copy of that clock, and makes its ids without asking.

// A sharedClock follows the database's clock.
type sharedClock struct {
	mu     sync.Mutex
	anchor clock.Anchor
}

// observe takes a reading that was asked for at sent, and has just come. The
// clock moves no further than it must to agree, so a slow answer does no harm.
func (c *sharedClock) observe(sent, theirs time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	ours, latest := now.Round(0), theirs.Add(now.Sub(sent))
	if !c.anchor.IsZero() {
		ours = c.anchor.Date(now)
	}
	switch {
	case ours.Before(theirs):
		ours = theirs
	case ours.After(latest):
		ours = latest
	}
	c.anchor.Set(now, ours)
}

func (c *sharedClock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.anchor.Date(time.Now())
}

// freeRunID returns the first id from least whose slot no unfinished run has.
func freeRunID(least int64, runs []brokerrun.Record) (int64, error) {
	var taken [cluster.MaxBrokers]bool
	for _, run := range runs {
		taken[run.ID%cluster.MaxBrokers] = taken[run.ID%cluster.MaxBrokers] || !run.ClosedOut && !run.Stopped
	}
	for id := least; id < least+cluster.MaxBrokers; id++ {
		if !taken[id%cluster.MaxBrokers] {
			return id, nil
		}
	}
	return 0, fmt.Errorf("%d brokers are running on it, which is the limit", cluster.MaxBrokers)
}

func (p *peers) Now() time.Time { return p.clock.now() }

func (p *peers) SessionIDAfter(last int64) int64 { return cluster.SessionID(last, p.Now(), p.id) }
