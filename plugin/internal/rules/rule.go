// Package rules says what is expected of which devices. A [Book] turns a list of
// rules into one [Policy] for each client.
package rules

import (
	"errors"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/topic"
)

// A Rule says what is expected of some devices. Where several rules match a
// device, each of Group, Ignore, PublishEvery, WakeEvery and MaxSilence comes
// from the first that sets it.
type Rule struct {
	// ClientID and Username are patterns, in which * is any run of characters.
	// A rule needs at least one, and matches if all that it has do.
	ClientID, Username string

	// Group names the devices' site or gateway.
	Group string
	// Ignore leaves the clients out of presence. Their sessions are still audited.
	Ignore bool

	// PublishEvery is how often a connected device publishes, to a topic that
	// matches the filter Topic if that is set. One that does not is stale, and
	// with Disconnect it is dropped as well.
	PublishEvery time.Duration
	Topic        string
	Disconnect   bool

	// WakeEvery is how long a device sleeps after it has sent DISCONNECT. One
	// that does not come back is overdue.
	WakeEvery time.Duration

	// Grace is how much longer than PublishEvery or WakeEvery a device may
	// take. The default is half as long again, as with keepalive.
	Grace time.Duration

	// MaxSilence caps the session's timeout, also at keepalive 0. An MQTT 5
	// client is told a keepalive that keeps it within the cap.
	MaxSilence time.Duration
}

// maxInterval bounds the durations in a rule.
const maxInterval = 10 * 365 * 24 * time.Hour

// Validate reports what is wrong with the rule, if anything.
func (r Rule) Validate() error {
	for _, d := range []time.Duration{r.PublishEvery, r.WakeEvery, r.Grace, r.MaxSilence} {
		if d != 0 && (d < time.Millisecond || d > maxInterval) {
			return fmt.Errorf("the duration %v is not between 1 ms and 10 years", d)
		}
	}
	switch {
	case r.ClientID == "" && r.Username == "":
		return errors.New(`it names neither a client id nor a user name; the pattern "*" matches all`)
	case r.PublishEvery == 0 && (r.Topic != "" || r.Disconnect):
		return errors.New("it has a topic or an action, but does not say how often devices publish")
	case r.Topic != "" && !topic.ValidFilter(r.Topic):
		return fmt.Errorf("%q is not a topic filter", r.Topic)
	case r.Grace != 0 && r.PublishEvery == 0 && r.WakeEvery == 0:
		return errors.New("it has a grace, but does not say how often devices publish or wake")
	case r.Ignore && (r.Group != "" || r.PublishEvery != 0 || r.WakeEvery != 0):
		return errors.New("it ignores the clients, so it cannot also group them or expect anything of them")
	case !r.needsPresence() && r.MaxSilence == 0:
		return errors.New("it sets nothing")
	}
	return nil
}

func (r Rule) needsPresence() bool {
	return r.Group != "" || r.Ignore || r.PublishEvery != 0 || r.WakeEvery != 0
}

// Validate reports the first rule that is wrong, or that needs presence in vain.
func Validate(rules []Rule, presence bool) error {
	for i, r := range rules {
		err := r.Validate()
		if err == nil && r.needsPresence() && !presence {
			err = errors.New("it needs presence, which is off")
		}
		if err != nil {
			return fmt.Errorf("rule %d: %w", i+1, err)
		}
	}
	return nil
}
