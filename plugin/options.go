package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/storage"
)

// Unlimited is the timeout of a session that no silence ends.
const Unlimited time.Duration = 0

const (
	mqttMultiplier      = 1.5 // [MQTT-3.1.2-22]
	maxMultiplier       = 1000
	maxKeepalive        = math.MaxUint16 * time.Second
	defaultWriteTimeout = 20 * time.Second
)

// Options configures a [Hook]. Only Server is required.
type Options struct {
	// Server is the server that the hook is being added to.
	Server *mqtt.Server

	// Store receives the audit. Without one, nothing is recorded. Close it
	// after the server. Brokers that share one also share presence and locks.
	Store *storage.Store
	// Node names this broker in the audit. The default is the host name.
	Node string
	// Retention is how long ended sessions and their timeouts are kept. The
	// default is for ever.
	Retention time.Duration

	// Multiplier is how many keepalives a device may stay silent for, from 1
	// to 1000. The default is MQTT's 1.5.
	Multiplier float64

	// MinKeepalive and MaxKeepalive bound the keepalive, in whole seconds; a
	// keepalive of 0 is above any maximum. By default there are no bounds.
	//
	// MQTT 5 clients are told the result, in Server Keep Alive. Older clients
	// cannot be told, so MaxKeepalive spares them unless StrictMaxKeepalive is
	// set.
	MinKeepalive, MaxKeepalive time.Duration
	StrictMaxKeepalive         bool

	// Policy returns the timeout of a new session, or Unlimited. s.Timeout
	// holds the one that the options above give. Policy runs on the client's
	// own goroutine, before CONNACK; if it panics or returns a negative
	// timeout, s.Timeout stands.
	Policy func(s storage.Session) time.Duration

	// ObserveOnly is for trying the options above on a real fleet. Devices are
	// held to plain MQTT keepalive, and a silence that the options would have
	// cut sooner is recorded as a timeout that was not enforced.
	ObserveOnly bool

	// WriteTimeout is how long a device whose buffers are full may take
	// nothing before it is ended as a slow consumer. A device with a longer
	// timeout gets that long, and one that is still heard from six times that.
	// The default is 20 s.
	WriteTimeout time.Duration

	// MaxPendingWrites is how many messages may wait for a client that reads
	// slowly. They take memory only while they wait, unlike the server's
	// MaximumClientWritesPending, which can then be as low as [SmallQueue]. The
	// default is 1,000, or that setting if it is higher.
	MaxPendingWrites int

	// Presence, if set, tracks devices across their connections, and publishes
	// their state under [PresenceTopic].
	Presence *Presence
	// Rules say what is expected of which devices. All but MaxSilence need
	// Presence.
	Rules []Rule

	// Locks starts a lock manager that keeps its grants in Store; see [Hook.Locks].
	Locks bool

	// LazySweeps spares an idle server most of its work: while no MQTT 5 session,
	// will or message is waiting to expire, mochi looks for such things, and
	// updates $SYS, every 10 s instead of every second. Leave it off if a storage
	// hook restores state, or the server's own limits on expiry must be exact.
	LazySweeps bool

	// OnEvent, if set, is passed to [Hook.Subscribe] before the first event.
	OnEvent func(Event)
}

// Validate reports the first option that is out of range. It does not need
// Server or an ACL, so a program can check its settings before it starts anything.
func (o Options) Validate() error {
	if m := o.Multiplier; m != 0 && (math.IsNaN(m) || m < 1 || m > maxMultiplier) {
		return fmt.Errorf("multiplier is %v, want 1 to %d: below 1, a device that pings on time is dropped", m, maxMultiplier)
	}
	for _, bound := range []time.Duration{o.MinKeepalive, o.MaxKeepalive} {
		if bound < 0 || bound > maxKeepalive || bound%time.Second != 0 {
			return fmt.Errorf("a keepalive bound is %v, want whole seconds up to %v", bound, maxKeepalive)
		}
	}
	switch {
	case o.MaxKeepalive != 0 && o.MinKeepalive > o.MaxKeepalive:
		return fmt.Errorf("the minimum keepalive, %v, is above the maximum, %v", o.MinKeepalive, o.MaxKeepalive)
	case o.WriteTimeout < 0:
		return errors.New("the write timeout is negative")
	case o.MaxPendingWrites < 0:
		return errors.New("the number of pending writes is negative")
	case o.Retention < 0:
		return errors.New("the retention is negative")
	case o.Presence != nil && (o.Presence.FlapDrops < 0 || o.Presence.FlapWindow < 0):
		return errors.New("the number of drops or the window for flapping is negative")
	}
	return validateRules(o.Rules, o.Presence != nil)
}

// terms are what a session is held to.
type terms struct {
	keepalive time.Duration // in force
	tell      bool          // it is not the one asked for, and the client must be told
	timeout   time.Duration // before Policy has its say
}

// terms answers a client that asks for a keepalive.
func (o *Options) terms(asked time.Duration, protocol storage.Protocol, maxSilence time.Duration) terms {
	// An observer tells nobody, so it must not count on them to ping sooner.
	canTell := protocol >= storage.MQTT5 && !o.ObserveOnly
	mayCap := canTell || o.StrictMaxKeepalive && protocol < storage.MQTT5

	granted := asked
	switch {
	case o.MaxKeepalive != 0 && mayCap && (asked == 0 || asked > o.MaxKeepalive):
		granted = o.MaxKeepalive
	case asked != 0 && asked < o.MinKeepalive:
		granted = o.MinKeepalive
	}

	t := terms{keepalive: asked, timeout: o.timeout(granted)}
	if fits := min(maxSilence/o.timeout(time.Second), math.MaxUint16) * time.Second; maxSilence != 0 && (granted == 0 || granted > fits) {
		granted = max(fits, time.Second)
	}
	if canTell && granted != asked {
		t.keepalive, t.tell = granted, true
	}
	return t
}

func (o *Options) timeout(keepalive time.Duration) time.Duration {
	return scale(keepalive, cmp.Or(o.Multiplier, mqttMultiplier))
}

// scale multiplies a keepalive, to the millisecond.
func scale(keepalive time.Duration, by float64) time.Duration {
	return time.Duration(math.Round(float64(keepalive.Milliseconds())*by)) * time.Millisecond
}
