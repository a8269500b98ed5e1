package keepalive

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// An instant is monotonic time since a wheel was made.
type instant = time.Duration

const (
	// busyGap is the mean gap between touches below which stamps are shared.
	// At slower rates, waking to renew a stamp costs more than the clock does.
	busyGap = 10 * time.Microsecond
	// busySample is how many touches it takes to judge their rate.
	busySample = 512
	// shareFor is how long stamps are shared before the rate is judged again.
	shareFor = time.Second

	// A shared stamp is renewed every renewEvery and lies stampAhead in the
	// future. The difference absorbs the usual lateness of a Go timer.
	renewEvery = 2 * time.Millisecond
	stampAhead = 5 * time.Millisecond

	// maxOverruns bounds the record of late renewals to 1 MiB, which lasts
	// five minutes even if every renewal is late.
	maxOverruns = 1 << 16
)

// A clock hands out stamps. A stamp stands for an instant no earlier than the
// touch that took it, which is why a wheel cannot fire early.
//
// While touches are rare, a stamp is simply the time. But reading the time
// costs several times the rest of a touch, so while they are frequent they
// share one stamp: an instant just ahead, by which the wheel promises to
// replace it. When it breaks that promise, it records until when the stamp was
// really handed out, and resolve gives that instant instead.
//
// stamp and now may be called by anyone; the rest needs the wheel's mutex.
type clock struct {
	origin time.Time
	shared atomic.Int64 // the shared stamp, or 0 to read the time

	_     [64]byte     // keeps writes to what follows off the line every touch reads
	reads atomic.Int64 // touches that read the time since judged

	judged     instant // when the rate of touches was last judged
	shareUntil instant

	overruns []overrun // in order of stamp
	// forgotten sums up the overruns dropped from the record: none had a later
	// stamp, and none ran on for longer than worst.
	forgotten overrun
	worst     time.Duration
}

// An overrun is a shared stamp that was handed out past its time.
type overrun struct{ stamp, until instant }

func (c *clock) now() instant { return time.Since(c.origin) }

func (c *clock) stamp() instant {
	if s := c.shared.Load(); s != 0 {
		return instant(s)
	}
	return c.read()
}

func (c *clock) read() instant {
	c.reads.Add(1)
	return c.now()
}

// renew replaces or withdraws the shared stamp, and reports whether there is
// one now, in which case it wants to be called again within renewEvery.
func (c *clock) renew() (sharing bool) {
	now := c.now()
	if n := c.reads.Load(); n >= busySample {
		if now-c.judged < time.Duration(n)*busyGap {
			c.shareUntil = now + shareFor
		}
		c.reads.Store(0)
		c.judged = now
	}

	if now >= c.shareUntil {
		c.share(0)
		return false
	}
	c.judged = now
	c.share(now + stampAhead)
	return true
}

func (c *clock) share(next instant) {
	old := instant(c.shared.Swap(int64(next)))
	if old != 0 {
		// Only a reading taken after the swap covers every touch that saw old.
		if until := c.now(); until > old {
			c.record(overrun{old, until})
		}
	}
}

func (c *clock) record(o overrun) {
	if len(c.overruns) == maxOverruns {
		for _, old := range c.overruns[:maxOverruns/2] {
			c.forgotten = old
			c.worst = max(c.worst, old.until-old.stamp)
		}
		c.overruns = slices.Delete(c.overruns, 0, maxOverruns/2)
	}
	c.overruns = append(c.overruns, o)
}

// resolve returns the latest instant at which stamp s can have been taken.
func (c *clock) resolve(s instant) instant {
	if s != 0 && s == instant(c.shared.Load()) {
		return max(s, c.now())
	}
	i, found := slices.BinarySearchFunc(c.overruns, s, func(o overrun, s instant) int {
		return cmp.Compare(o.stamp, s)
	})
	switch {
	case found:
		return c.overruns[i].until
	case s <= c.forgotten.stamp:
		return min(s+c.worst, c.forgotten.until)
	}
	return s
}
