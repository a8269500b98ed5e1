// Package rules says which clients are devices, and what is expected of them. A
// [Book] turns a list of rules into one [Policy] for each client.
package rules

import (
	"net/netip"
	"time"
)

// A Rule says what is expected of some devices. Where several rules match a
// device, each setting comes from the first that has it.
type Rule struct {
	// ClientID and Username are patterns, in which * is any run of characters.
	// Other languages' wildcards are refused: write \#, \+, \? or \^ for the
	// character itself.
	ClientID, Username string
	// Address is the subnet from which the device connects, or last did.
	// A rule needs one of these three, and matches if all that it has do.
	Address netip.Prefix

	// Identity says what the device is known by. The default is its client id.
	Identity Identity
	// Group names the devices' site or gateway.
	Group string
	// Ignore leaves the clients out of presence. Their sessions are still audited.
	Ignore bool

	// PublishEvery is how often a connected device publishes, to a topic that
	// matches the filter Topic if that is set. One that does not is stale, and
	// with Disconnect it is dropped as well. Rules with different topics all apply.
	PublishEvery time.Duration
	Topic        string
	Disconnect   bool

	// Children makes the device a gateway. It is a topic filter, and each name that
	// its + matches in the device's publishes is a device too, "gateway/name".
	// PublishEvery is then about each child.
	Children string

	// WakeEvery is how long a device sleeps between its connections. One that
	// does not come back is overdue.
	WakeEvery time.Duration

	// Grace is how much longer than PublishEvery or WakeEvery a device may
	// take. The default is half as long again, as with keepalive.
	Grace time.Duration

	// MaxSilence caps the session's timeout, also at keepalive 0. An MQTT 5
	// client is told a keepalive that keeps it within the cap.
	MaxSilence time.Duration
}

// An Identity is what a device is known by.
type Identity string

// The identities.
const (
	ByClientID Identity = "client_id" // even if a library has made it up
	ByUsername Identity = "username"  // whatever client id it brings
)

// describesDevice reports whether the rule has a setting that only a device can have.
func (r *Rule) describesDevice() bool {
	return r.Group != "" || r.PublishEvery != 0 || r.WakeEvery != 0 || r.Children != ""
}

func (r *Rule) needsPresence() bool { return r.describesDevice() || r.Ignore || r.Identity != "" }
