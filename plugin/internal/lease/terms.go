package lease

import (
	"cmp"
	"math"
	"runtime/debug"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/intern"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// This file works out how long a session may stay silent.

// Unlimited is the timeout of a session that no silence ends.
const Unlimited time.Duration = 0

const (
	mqttMultiplier      = 1.5 // [MQTT-3.1.2-22]
	defaultWriteTimeout = 20 * time.Second
)

// Terms are the fields of plugin.Options with the same names.
type Terms struct {
	Multiplier                 float64
	MinKeepalive, MaxKeepalive time.Duration
	StrictMaxKeepalive         bool
	Policy                     func(storage.Session) time.Duration
	ObserveOnly                bool
	WriteTimeout               time.Duration
}

// offer answers a client that asks for a keepalive. It gets another one only if it
// can be told.
func (t *Terms) offer(asked time.Duration, protocol storage.Protocol, maxSilence time.Duration) (keepalive, timeout time.Duration) {
	// An observer tells nobody, so it must not count on them to ping sooner.
	canTell := protocol >= storage.MQTT5 && !t.ObserveOnly
	mayCap := canTell || t.StrictMaxKeepalive && protocol < storage.MQTT5

	granted := asked
	switch {
	case t.MaxKeepalive != 0 && mayCap && (asked == 0 || asked > t.MaxKeepalive):
		granted = t.MaxKeepalive
	case asked != 0 && asked < t.MinKeepalive:
		granted = t.MinKeepalive
	}
	timeout = t.timeout(granted)
	if !canTell {
		return asked, timeout
	}

	fits := min(maxSilence/t.timeout(time.Second), math.MaxUint16) * time.Second
	if maxSilence != 0 && (granted == 0 || granted > fits) {
		granted = max(fits, time.Second)
	}
	return granted, timeout
}

func (t *Terms) timeout(keepalive time.Duration) time.Duration {
	return scale(keepalive, cmp.Or(t.Multiplier, mqttMultiplier))
}

// scale multiplies a keepalive, to the millisecond.
func scale(keepalive time.Duration, by float64) time.Duration {
	return time.Duration(math.Round(float64(keepalive.Milliseconds())*by)) * time.Millisecond
}

// askEmbedder lets Terms.Policy change a timeout. It runs without the mutex.
func (t *Table) askEmbedder(terms *Terms, client Client, keepalive, proposed time.Duration) (timeout time.Duration) {
	policy := terms.Policy
	if policy == nil {
		return proposed
	}
	defer func() {
		if v := recover(); v != nil {
			t.line.Log.Error("the policy panicked", "client", client.ID, "panic", v, "stack", string(debug.Stack()))
			timeout = proposed
		}
	}()
	timeout = policy(client.record(keepalive, proposed))
	if timeout < 0 {
		t.line.Log.Error("the policy returned a negative timeout", "client", client.ID, "timeout", timeout)
		return proposed
	}
	return timeout
}

// Keepalive returns the keepalive that the client is expected to keep. Like
// SetKeepalive, it is only for the goroutine that establishes the session.
func (l *Lease) Keepalive() time.Duration { return l.keepalive }

// SetKeepalive follows the keepalive that CONNACK has told the client, in case
// another hook has changed it.
func (l *Lease) SetKeepalive(told time.Duration) {
	if told == l.keepalive {
		return
	}
	t, terms := l.table, l.table.terms.Load()
	timeout := t.askEmbedder(terms, l.client, told, terms.timeout(told))
	t.line.Lock()
	defer t.line.Unlock()
	if l.step == begun {
		l.terms, l.asked = terms, uint16(told/time.Second)
		l.agree(told, timeout)
		l.CheckpointLocked()
	}
}

func (l *Lease) agree(keepalive, timeout time.Duration) {
	l.keepalive, l.uncapped = keepalive, timeout
	l.setTimeout(l.policy.Value().Cap(timeout))
}

// split returns the timeout to enforce, and the one that is only observed.
func (t *Terms) split(timeout, keepalive time.Duration) (enforced, trialed time.Duration) {
	timeout = (timeout + time.Millisecond - 1).Truncate(time.Millisecond) // the audit's unit
	if timeout < 0 {
		timeout = Unlimited // it overflowed
	}
	if !t.ObserveOnly {
		return timeout, Unlimited
	}
	plain := scale(keepalive, mqttMultiplier)
	if !shorter(timeout, plain) {
		return plain, Unlimited // plain keepalive gets there first
	}
	return plain, timeout
}

// setTimeout holds the session to timeout, or under ObserveOnly tries it out.
func (l *Lease) setTimeout(timeout time.Duration) {
	l.timeout, l.trialed = l.terms.split(timeout, l.keepalive)
	l.conn.SetWriteTimeout(max(l.timeout, cmp.Or(l.terms.WriteTimeout, defaultWriteTimeout)))
	// Go turns TCP keepalive on, which would drop a device that sleeps for 150 s
	// of a longer lease. Without a timeout it is all that finds a dead peer.
	l.conn.SetProbing(l.timeout == Unlimited)
	if l.step == begun {
		l.eachEntry(func(e *timeline.Entry, timeout time.Duration) { e.SetTimeout(timeout) })
	}
}

// shorter reports whether timeout a runs out before b.
func shorter(a, b time.Duration) bool { return a != Unlimited && (b == Unlimited || a < b) }

var policies intern.Cache[rules.Policy]

func (l *Lease) lookUpPolicy() {
	if book := l.table.rules.Load(); book != l.book {
		l.book, l.policy = book, policies.Make(book.Lookup(l.client.as(l.client.deviceID())))
	}
}
