package config

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/keepwatch/keepwatch/plugin"
)

// Presence says whether devices are tracked, and when one is flapping.
type Presence struct {
	Enabled    bool          `key:"enabled"`
	FlapDrops  int           `key:"flap_drops" range:"2"`
	FlapWindow time.Duration `key:"flap_window"`
	MaxDevices int           `key:"max_devices" range:"1"`
}

func (p Presence) validate() (string, error) {
	if p.FlapWindow == 0 {
		return "flap_window", errZero
	}
	return "", nil
}

func (p Presence) hook(acl plugin.ACL) *plugin.Presence {
	if !p.Enabled {
		return nil
	}
	return &plugin.Presence{ACL: acl, FlapDrops: p.FlapDrops, FlapWindow: p.FlapWindow, MaxDevices: p.MaxDevices}
}

// Rules say what is expected of which devices.
type Rules []Rule

// Hook returns the rules as the hook takes them.
func (all Rules) Hook() (rules []plugin.Rule) {
	for _, r := range all {
		rules = append(rules, r.hook())
	}
	return rules
}

func (all Rules) validate() (string, error) {
	err := plugin.Options{Presence: new(plugin.Presence), Rules: all.Hook()}.Validate()
	if bad, ok := errors.AsType[*plugin.RuleError](err); ok {
		return fmt.Sprintf("[%d]", bad.Index), bad.Err
	}
	return "", err
}

// checkWithoutPresence returns the first rule that would have no effect.
func (all Rules) checkWithoutPresence() (string, error) {
	for i, r := range all {
		if (plugin.Options{Rules: []plugin.Rule{r.hook()}}).Validate() != nil {
			return fmt.Sprintf("rules[%d]", i), errors.New("want only max_silence while presence.enabled is false")
		}
	}
	return "", nil
}

// A Rule is a [plugin.Rule] as it is written.
type Rule struct {
	ClientID     string          `key:"client_id"`
	Username     string          `key:"username"`
	Address      Subnet          `key:"address"`
	Identity     plugin.Identity `key:"identity" oneof:"client_id username"`
	Group        string          `key:"group"`
	Ignore       bool            `key:"ignore"`
	PublishEvery time.Duration   `key:"publish_every" zero:"refuse"`
	Topic        string          `key:"topic"`
	Action       string          `key:"action" oneof:"flag disconnect"`
	Children     string          `key:"children"`
	WakeEvery    time.Duration   `key:"wake_every" zero:"refuse"`
	Grace        time.Duration   `key:"grace" zero:"refuse"`
	MaxSilence   time.Duration   `key:"max_silence" zero:"refuse"`
}

func (r Rule) validate() (string, error) {
	if r.Action == "flag" && r.PublishEvery == 0 { // which the hook cannot tell from no action
		return "action", errors.New("want publish_every beside it")
	}
	return "", nil
}

func (r Rule) hook() plugin.Rule {
	return plugin.Rule{
		ClientID: r.ClientID, Username: r.Username, Address: netip.Prefix(r.Address),
		Identity: r.Identity, Group: r.Group, Ignore: r.Ignore,
		PublishEvery: r.PublishEvery, Topic: r.Topic, Disconnect: r.Action == "disconnect", Children: r.Children,
		WakeEvery: r.WakeEvery, Grace: r.Grace, MaxSilence: r.MaxSilence,
	}
}
