package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
	"unique"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/glob"
	"github.com/keepwatch/keepwatch/storage"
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

func validateRules(rules []Rule, presence bool) error {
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

func (r *Rule) matches(clientID, username string) bool {
	return (r.ClientID == "" || glob.Match(r.ClientID, clientID)) &&
		(r.Username == "" || username != "" && glob.Match(r.Username, username))
}

// A treatment is what the rules, taken together, say about one client.
type treatment struct {
	group      string
	ignore     bool
	data       dataRule
	wakeEvery  time.Duration
	wakeLimit  time.Duration
	maxSilence time.Duration
}

type dataRule struct {
	limit      time.Duration // 0 if no data is expected
	filter     string
	disconnect bool
}

// A ruleBook is a list of rules, indexed. It does not change.
type ruleBook struct {
	rules        []Rule
	byID, byUser *glob.Index
}

func newRuleBook(rules []Rule) *ruleBook {
	ids, users := make([]string, len(rules)), make([]string, len(rules))
	uses := map[string]int{}
	for _, r := range rules {
		uses[r.ClientID]++
	}
	for i, r := range rules {
		// A rule with both patterns is found by its id, unless that is a common one.
		if r.Username == "" || r.ClientID != "" && uses[r.ClientID] == 1 {
			ids[i] = r.ClientID
		} else {
			users[i] = r.Username
		}
	}
	return &ruleBook{slices.Clone(rules), glob.NewIndex(ids), glob.NewIndex(users)}
}

func (b *ruleBook) treat(clientID, username string) (t treatment) {
	found := slices.AppendSeq(make([]int, 0, 16), b.byID.Candidates(clientID))
	found = slices.AppendSeq(found, b.byUser.Candidates(username))
	slices.Sort(found)
	for _, i := range found {
		r := &b.rules[i]
		if !r.matches(clientID, username) {
			continue
		}
		t.group, t.ignore, t.maxSilence = cmp.Or(t.group, r.Group), t.ignore || r.Ignore, cmp.Or(t.maxSilence, r.MaxSilence)
		if t.data.limit == 0 && r.PublishEvery != 0 {
			t.data = dataRule{r.withGrace(r.PublishEvery), r.Topic, r.Disconnect}
		}
		if t.wakeEvery == 0 && r.WakeEvery != 0 {
			t.wakeEvery, t.wakeLimit = r.WakeEvery, r.withGrace(r.WakeEvery)
		}
	}
	return t
}

func (r *Rule) withGrace(every time.Duration) time.Duration {
	return every + cmp.Or(r.Grace, every/2)
}

// tighten applies MaxSilence to a timeout.
func (t treatment) tighten(timeout time.Duration) time.Duration {
	if t.maxSilence != 0 && (timeout == Unlimited || timeout > t.maxSilence) {
		return t.maxSilence
	}
	return timeout
}

// SetRules replaces [Options.Rules], also for the devices that are connected or
// asleep. If any rule is bad, nothing changes.
//
// Call it after the ACL has changed, too: subscribers that were denied some
// presence are then offered it again.
func (h *Hook) SetRules(rules []Rule) error {
	if err := validateRules(rules, h.presence != nil); err != nil {
		return err
	}
	h.rules.Store(newRuleBook(rules))
	h.eachOpen(func(s *session) {
		if s.followRules() {
			s.checkpoint(s.describe())
		}
		h.presence.attach(s)
		h.presence.offerAgain(s)
	})
	h.eachDevice(func(d *device) {
		if !h.presence.status(d).Value().state.Connected() {
			h.presence.followRules(d)
		}
	})
	return nil
}

// followRules brings the session up to date with the rules, and reports whether
// that changed its timeout. It needs hook.mu.
func (s *session) followRules() bool {
	before, book := s.treatment.Value().maxSilence, s.hook.rules.Load()
	if s.ruleBook != book {
		s.ruleBook, s.treatment = book, unique.Make(book.treat(s.record.ClientID, s.record.Username))
	}
	timeout := s.treatment.Value().tighten(s.allowed)
	if s.treatment.Value().maxSilence == before {
		return false
	}
	if timeout != Unlimited && (s.record.Timeout == Unlimited || timeout < s.record.Timeout) {
		if s.record.Protocol == storage.MQTT5 {
			return false // until it has been told, when it next connects
		}
		s.lease.Touch() // its silence so far was allowed
	}
	s.setTimeout(timeout)
	return true
}
