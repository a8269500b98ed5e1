package rules

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/subnet"
	"github.com/keepwatch/keepwatch/internal/topic"
)

// This file refuses the rules that cannot mean what they say.

// maxInterval bounds the durations in a rule.
const maxInterval = 10 * 365 * 24 * time.Hour

// An Error says which rule of a list is wrong.
type Error struct {
	Index int // from 0
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("rule %d: %v", e.Index+1, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Validate returns an [*Error] for the first rule that is wrong, needs presence in
// vain, or can never take effect.
func Validate(rules []Rule, presence bool) error {
	for i, r := range rules {
		err := r.Validate()
		if err == nil && r.needsPresence() && !presence {
			err = errors.New("it needs presence, which is off")
		}
		if err != nil {
			return &Error{i, err}
		}
	}
	x := newIndex(rules)
	for i := range rules {
		if err := x.checkReached(i); err != nil {
			return &Error{i, err}
		}
	}
	return nil
}

// Validate reports what is wrong with the rule by itself, if anything.
func (r Rule) Validate() error {
	return cmp.Or(r.checkMatch(), r.checkSettings(), checkTopic(r.Topic), checkTopic(r.Children), r.checkChildren())
}

func (r *Rule) checkMatch() error {
	if r.Address != (netip.Prefix{}) {
		if err := subnet.Check(r.Address); err != nil {
			return fmt.Errorf("its address: %w", err)
		}
	} else if r.ClientID == "" && r.Username == "" {
		return errors.New(`it names neither a client id, a user name nor an address; the pattern "*" matches all`)
	}
	return cmp.Or(CheckPattern("client id", r.ClientID), CheckPattern("user name", r.Username))
}

// CheckPattern refuses the wildcards of MQTT, shells and regular expressions.
func CheckPattern(what, pattern string) error {
	for i, c := range pattern {
		foreign := c == '#' || c == '+' || c == '?' || c == '^' && i == 0
		if foreign && !strings.HasSuffix(pattern[:i], `\`) {
			return fmt.Errorf(`the %s %q has a %c, but * is the only wildcard here; for the character itself, write \%[3]c`, what, pattern, c)
		}
	}
	return nil
}

func (r *Rule) checkSettings() error {
	for _, d := range []time.Duration{r.PublishEvery, r.WakeEvery, r.Grace, r.MaxSilence} {
		if d != 0 && (d < time.Millisecond || d > maxInterval) {
			return fmt.Errorf("the duration %v is not between 1 ms and 10 years", d)
		}
	}
	switch {
	case r.Identity != "" && r.Identity != ByClientID && r.Identity != ByUsername:
		return fmt.Errorf("the identity is %q, want %s or %s", r.Identity, ByClientID, ByUsername)
	case r.PublishEvery == 0 && (r.Topic != "" || r.Disconnect):
		return errors.New("it has a topic or an action, but does not say how often devices publish")
	case r.Grace != 0 && r.PublishEvery == 0 && r.WakeEvery == 0:
		return errors.New("it has a grace, but does not say how often devices publish or wake")
	case r.Ignore && (r.describesDevice() || r.Identity != ""):
		return errors.New("it ignores the clients, so it cannot also group them, identify them or expect anything of them")
	case r.Identity == ByUsername && isSpecific(r.ClientID) && (r.describesDevice() || r.MaxSilence != 0):
		return errors.New("its devices are known by their user names, which its client id would not match: " +
			"put the other settings in a rule that matches on the user name")
	case !r.needsPresence() && r.MaxSilence == 0:
		return errors.New("it sets nothing")
	}
	return nil
}

// checkTopic refuses a filter that no device's publish is likely to match. An empty one passes.
func checkTopic(filter string) error {
	levels := strings.Split(filter, "/")
	switch {
	case filter == "":
	case !topic.ValidFilter(filter):
		return fmt.Errorf("%q is not a topic filter", filter)
	case strings.Contains(filter, "*"):
		return fmt.Errorf("the topic filter %q has a *, but its wildcards are + and #", filter)
	case slices.Contains(levels, "%c") || slices.Contains(levels, "%u"):
		return fmt.Errorf("the topic filter %q has a %%c or %%u, which only an ACL replaces: write +", filter)
	case levels[0] == "$share":
		return fmt.Errorf("%q is a shared subscription, to which nobody publishes: leave out its first two levels", filter)
	}
	return nil
}

// checkReached refuses rule i if other rules take all its effect away. One that
// only repeats them does mean what it says.
func (x *index) checkReached(i int) error {
	rest, overruledBy := x.rules[i], -1 // rest has the settings that are still its own
	for _, j := range x.covering(i) {
		other, overruled := &x.rules[j], false
		switch {
		case other.Ignore && rest.describesDevice() && rest.Identity != ByUsername:
			return fmt.Errorf("it never applies, since the rule for %s ignores every client that it matches", other.subject())
		case j < i:
			overruled = rest.yieldTo(other)
		}
		if overruled && overruledBy < 0 {
			overruledBy = j
		}
	}
	if overruledBy < 0 || rest.needsPresence() || rest.MaxSilence != 0 {
		return nil
	}
	return fmt.Errorf("it never applies, since the earlier rule for %s matches every client that it does: put the narrower rule first", x.rules[overruledBy].subject())
}

// subject says what the rule matches on.
func (r *Rule) subject() string {
	var parts []string
	if r.ClientID != "" {
		parts = append(parts, fmt.Sprintf("client id %q", r.ClientID))
	}
	if r.Username != "" {
		parts = append(parts, fmt.Sprintf("user name %q", r.Username))
	}
	if r.Address.IsValid() {
		parts = append(parts, r.Address.String())
	}
	return strings.Join(parts, " and ")
}

// yieldTo clears the settings that an earlier rule has too, and reports whether any differed.
func (r *Rule) yieldTo(earlier *Rule) bool {
	differed := []bool{
		yield(&r.Identity, earlier.Identity),
		yield(&r.Group, earlier.Group),
		yield(&r.WakeEvery, earlier.WakeEvery),
		yield(&r.MaxSilence, earlier.MaxSilence),
		r.Topic == earlier.Topic && r.Children == earlier.Children && yield(&r.PublishEvery, earlier.PublishEvery),
	}
	if r.Children == earlier.Children {
		r.Children = ""
	}
	if earlier.Ignore && r.Identity != "" {
		r.Identity = ""
		return true
	}
	return slices.Contains(differed, true)
}

func yield[T comparable](setting *T, earlier T) (differed bool) {
	var unset T
	if earlier == unset || *setting == unset {
		return false
	}
	differed, *setting = *setting != earlier, unset
	return differed
}
