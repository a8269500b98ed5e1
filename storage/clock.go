package storage

import (
	"fmt"
	"sync"
	"time"
)

// Brokers that share a database date and number everything by its clock, so skew
// between their own does not matter. They must go on while it is away, so each
// keeps a copy of that clock, and makes its ids without asking.

// A sharedClock follows the database's clock.
type sharedClock struct {
	mu     sync.Mutex
	anchor time.Time // an instant,
	dated  time.Time // and the database's time at it
}

// observe takes a reading that was asked for at sent, and has just come. The
// clock moves no further than it must to agree, so a slow answer does no harm.
func (c *sharedClock) observe(sent, theirs time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	ours, latest := now.Round(0), theirs.Add(now.Sub(sent))
	if !c.anchor.IsZero() {
		ours = c.dated.Add(now.Sub(c.anchor))
	}
	switch {
	case ours.Before(theirs):
		ours = theirs
	case ours.After(latest):
		ours = latest
	}
	c.anchor, c.dated = now, ours
}

func (c *sharedClock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dated.Add(time.Since(c.anchor))
}

// Now returns the time by which the run dates its records: the wall clock's or,
// on a shared database, the database's.
func (r *Run) Now() time.Time {
	if r.peers == nil {
		return time.Now()
	}
	return r.peers.clock.now()
}

// On a shared database, a session's id is the time at which it began, in ticks,
// followed by its run's slot. That keeps ids in order across brokers, and below
// 2^53 until the year 2097. A broker that begins more than 15,625 sessions in a
// second borrows from the next.
const (
	maxPeers = 256 // slots; a run's is its id modulo this
	idTick   = 64 * time.Microsecond
)

var idEpoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// NextSessionID returns an ID above any that the run has given out or heard of.
func (r *Run) NextSessionID() int64 {
	if r.peers == nil {
		return r.lastSessionID.Add(1)
	}
	for now := int64(r.Now().Sub(idEpoch) / idTick); ; {
		last := r.lastSessionID.Load()
		if id := max(last/maxPeers+1, now)*maxPeers + r.id%maxPeers; r.lastSessionID.CompareAndSwap(last, id) {
			return id
		}
	}
}

// SharedSessionTime returns when a session began on a shared store, by its ID.
func SharedSessionTime(id int64) time.Time { return idEpoch.Add(time.Duration(id/maxPeers) * idTick) }

// heardOfSession makes the ids from now on higher than a peer's.
func (r *Run) heardOfSession(id int64) {
	for last := r.lastSessionID.Load(); last < id && !r.lastSessionID.CompareAndSwap(last, id); {
		last = r.lastSessionID.Load()
	}
}

// freeRunID returns the first id from least whose slot no unsettled run has.
func freeRunID(least int64, runs []brokerRun) (int64, error) {
	var taken [maxPeers]bool
	for _, run := range runs {
		taken[run.id%maxPeers] = taken[run.id%maxPeers] || !run.settled && !run.stopped
	}
	for id := least; id < least+maxPeers; id++ {
		if !taken[id%maxPeers] {
			return id, nil
		}
	}
	return 0, fmt.Errorf("%d brokers are running on it, which is the limit", maxPeers)
}
