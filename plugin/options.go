package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/plugin/internal/lease"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// Unlimited is the timeout of a session that no silence ends.
const Unlimited time.Duration = lease.Unlimited

// DefaultMaxDevices is the default of [Presence.MaxDevices].
const DefaultMaxDevices = 5_000_000

const (
	maxMultiplier = 1000
	maxKeepalive  = math.MaxUint16 * time.Second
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
	// holds the one that the options above give. Policy runs before CONNACK,
	// for several clients at once; if it panics or returns a negative timeout,
	// s.Timeout stands.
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

	// Presence, if set, tracks devices across their connections, and publishes
	// their state under [PresenceTopic].
	Presence *Presence
	// Rules say what is expected of which devices. All but MaxSilence need
	// Presence.
	Rules []Rule
	// Inventory lists the devices that there should be, with their names and groups.
	// It needs Presence. See [Hook.SetInventory].
	Inventory *inventory.Inventory

	// Locks starts a lock manager that keeps its grants in Store; see [Hook.Locks].
	Locks bool

	// OnEvent, if set, is passed to [Hook.Subscribe] before the first event.
	OnEvent func(Event)
}

// Presence configures the tracking of devices across their connections.
type Presence struct {
	// ACL decides who may read each device's topic. Pass the server's auth
	// hook; mochi offers no way to ask it. It is required.
	ACL ACL

	// FlapDrops drops within FlapWindow flag a device as flapping, and a window
	// without any clears the flag. The defaults are 5 and 5 minutes.
	FlapDrops  int
	FlapWindow time.Duration

	// MaxDevices bounds the known devices. At the limit, a new client that is not in
	// the inventory is served and audited, but left out of presence; see
	// [Stats.OverLimit]. The default is [DefaultMaxDevices].
	MaxDevices int
}

// ACL is the part of a mochi hook that grants access to topics.
type ACL interface {
	OnACLCheck(cl *mqtt.Client, topic string, write bool) bool
}

// A Rule says what is expected of some devices. It matches by the subnet Address, and
// by the patterns ClientID and Username, in which * is any run of characters. It sets any of:
//
//	Identity      what the devices are known by
//	Group         the devices' site or gateway
//	Ignore        leaves the clients out of presence
//	PublishEvery  how often they publish, to Topic if that is set; Disconnect drops those that do not
//	WakeEvery     how long they sleep between connections
//	Grace         how much longer than those two they may take; by default half as long again
//	MaxSilence    a cap on their timeout, also at keepalive 0
//
// Where several rules match a device, each setting comes from the first that has it.
type Rule = rules.Rule

// An Identity is what a [Rule] knows its devices by.
type Identity = rules.Identity

// The identities.
const (
	ByClientID = rules.ByClientID // the default; stated, it also takes ids that a library has made up
	ByUsername = rules.ByUsername // the user name or certificate name, whatever client id comes with it
)

// A RuleError says which of a list of rules is wrong.
type RuleError = rules.Error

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
	case o.Inventory != nil && o.Presence == nil:
		return errInventoryNeedsPresence
	case o.Retention < 0:
		return errors.New("the retention is negative")
	case o.Presence != nil && (o.Presence.FlapDrops < 0 || o.Presence.FlapWindow < 0):
		return errors.New("the number of drops or the window for flapping is negative")
	case o.Presence != nil && o.Presence.MaxDevices < 0:
		return errors.New("the limit on devices is negative")
	}
	return rules.Validate(o.Rules, o.Presence != nil)
}

func (o *Options) terms() lease.Terms {
	return lease.Terms{
		Multiplier: o.Multiplier, MinKeepalive: o.MinKeepalive, MaxKeepalive: o.MaxKeepalive,
		StrictMaxKeepalive: o.StrictMaxKeepalive, Policy: o.Policy, ObserveOnly: o.ObserveOnly, WriteTimeout: o.WriteTimeout,
	}
}

func (o *Options) maxDevices() int {
	if o.Presence == nil {
		return 0
	}
	return cmp.Or(o.Presence.MaxDevices, DefaultMaxDevices)
}

// shared reports whether other brokers use the store too.
func (o *Options) shared() bool { return o.Store != nil && o.Store.Shared() }
