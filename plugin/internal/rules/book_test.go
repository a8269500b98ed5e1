package rules

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var cidr = netip.MustParsePrefix

func TestEachSettingComesFromTheFirstRuleThatHasIt(t *testing.T) {
	book := NewBook([]Rule{
		{ClientID: "a/*", Username: "ann", Group: "ann's"},
		{ClientID: "a/*", Group: "a"},
		{ClientID: "*meter", PublishEvery: time.Minute, Topic: "kwh"},
		{Username: "*", MaxSilence: time.Hour},
		{ClientID: "*", Group: "rest", PublishEvery: time.Hour, Grace: time.Second},
	})
	meter, pump := book.Lookup(Client{ID: "a/meter", Username: "ann"}), book.Lookup(Client{ID: "a/pump"})
	assert.Equal(t, "ann's", meter.Group)
	assert.Equal(t, time.Hour, meter.MaxSilence)
	assert.Equal(t, []Data{{Every: time.Minute, Limit: 90 * time.Second, Filter: "kwh"}}, slices.Collect(meter.Publishes.All()))
	assert.Equal(t, "a", pump.Group)
	assert.Zero(t, pump.MaxSilence)
	assert.Equal(t, []Data{{Every: time.Hour, Limit: time.Hour + time.Second}}, slices.Collect(pump.Publishes.All()))
	assert.Equal(t, "rest", book.Lookup(Client{ID: "b", Username: "ann"}).Group)
}

func TestRulesMatchOnAddress(t *testing.T) {
	book := NewBook([]Rule{
		{Address: cidr("10.1.2.3/32"), Group: "one"},
		{Address: cidr("10.1.0.0/16"), Group: "four"},
		{Address: cidr("::ffff:10.2.0.0/112"), Group: "mapped"},
		{Address: cidr("fe80::/10"), Group: "six"},
	})
	for addr, want := range map[string]string{
		"10.1.2.3:9": "one", "10.1.2.4:9": "four", "[::ffff:10.1.2.4]:9": "four", "10.1.2.4": "four", "10.2.0.1:9": "mapped",
		"[fe80::1%eth0]:9": "six", "10.3.0.1:9": "", "[::1]:9": "", "@": "", "": "",
	} {
		assert.Equal(t, want, book.Lookup(Client{ID: "d", RemoteAddr: addr}).Group, addr)
	}
}

func TestEscapedWildcardsMatchThemselves(t *testing.T) {
	list := []Rule{{ClientID: `dom\pump\#*`, Username: `\+49*`, Group: "g"}}
	require.NoError(t, Validate(list, true))
	assert.Equal(t, "g", NewBook(list).Lookup(Client{ID: `dom\pump#1`, Username: "+4930"}).Group)
}

func TestMadeUpIDs(t *testing.T) {
	book := NewBook(nil)
	for _, id := range []string{
		"mqttjs_3fa9c01e", "mqttx_3fa9c01e", "mqtt-explorer-3fa9c01e", "nodered_3fa9c01e3fa9c01e", "nodered3fa9c01e3fa9c01e",
		"mqtt_3fa9c01e.7b2f4", "mosq-Zx81kPq0aLm3Tt7YbC", "mosqpub|4711-lab", "paho/3FA9C01E3FA9C01E77", "paho81726354019283", "mqttClient-a8Kd02Lx",
	} {
		assert.True(t, book.Lookup(Client{ID: id}).Ignore, id)
	}
	for _, id := range []string{
		"mqttjs_kitchen1", "mqttjs_3fa9c01e-2", "nodered", "nodered_plant", "paho1", "paho-pump", "mosq-bridge", "mqtt_3fa9c01e", "ESP8266Client-3fa9",
		"3fa9c01e3fa9c01e", "Zx81kPq0aLm3Tt7YbC0a1b", "74eca7ba-5bfe-410a-a724-b956011ef66f",
	} {
		assert.False(t, book.Lookup(Client{ID: id}).Ignore, id)
	}
}

func TestWhichRulesMakeAMadeUpIDADevice(t *testing.T) {
	for rule, want := range map[Rule]bool{
		{ClientID: "mqttjs_*", Group: "g"}:            true,
		{Username: "meters", PublishEvery: time.Hour}: true,
		{ClientID: "*", Identity: ByClientID}:         true,
		{ClientID: "*", PublishEvery: time.Hour}:      false,
		{Username: "*", Group: "g"}:                   false,
		{Address: cidr("10.0.0.0/8"), Group: "g"}:     false,
		{Username: "meters", MaxSilence: time.Hour}:   false,
	} {
		policy := NewBook([]Rule{rule}).Lookup(Client{"mqttjs_3fa9c01e", "meters", "10.0.0.1:9"})
		assert.Equal(t, want, !policy.Ignore, "%+v", rule)
	}
}

func TestRulesThatCannotMeanWhatTheySay(t *testing.T) {
	for want, list := range map[string][]Rule{
		"has a #, but * is the only wildcard": {{ClientID: "site-c/#", Group: "g"}},
		"the user name \"a/+\" has a +":       {{Username: "a/+", Group: "g"}},
		"has a ?":                             {{ClientID: "gw-??", Group: "g"}},
		"has a ^":                             {{ClientID: "^gw", Group: "g"}},
		"its whole subnet":                    {{Address: cidr("10.1.2.3/16"), Group: "g"}},
		"the identity is":                     {{ClientID: "*", Identity: "name"}},
		"identify them":                       {{ClientID: "*", Identity: ByUsername, Ignore: true}},
		"known by their user names":           {{ClientID: "a*", Identity: ByUsername, Group: "g"}},
		"its wildcards are + and #":           {{ClientID: "*", PublishEvery: time.Hour, Topic: "kwh/*"}},
		"only an ACL replaces":                {{ClientID: "*", PublishEvery: time.Hour, Topic: "kwh/%c"}},
		"shared subscription":                 {{ClientID: "*", PublishEvery: time.Hour, Topic: "$share/g/kwh"}},
		`the earlier rule for client id "a*"`: {{ClientID: "a*", Group: "a"}, {ClientID: "ab*", Username: "u", Group: "b"}},
		"the rule for 10.0.0.0/8 ignores":     {{Address: cidr("10.1.0.0/16"), Group: "a"}, {Address: cidr("10.0.0.0/8"), Ignore: true}},
	} {
		assert.ErrorContains(t, Validate(list, true), want)
	}
	assert.NoError(t, Validate([]Rule{
		{ClientID: "ab*", Group: "b"},
		{ClientID: "a*", Group: "a", PublishEvery: time.Hour, Topic: "x"},
		{ClientID: "a*", Group: "a"},
		{ClientID: "a*", PublishEvery: time.Minute, Topic: "y"},
		{Username: "*", Group: "named"},
		{ClientID: "*", Group: "rest"},
		{ClientID: "tool", Ignore: true, MaxSilence: time.Hour},
	}, true))
}

func TestTheIndexFindsWhatAScanDoes(t *testing.T) {
	pattern, name := rapid.StringMatching(`[ab*]{0,3}`), rapid.StringMatching(`[ab]{1,3}`)
	subnets := rapid.SampledFrom([]netip.Prefix{{}, {}, cidr("10.0.0.0/8"), cidr("10.0.0.0/16"), cidr("10.1.0.0/16"), cidr("::/0")})
	rule := rapid.Custom(func(t *rapid.T) Rule {
		return Rule{ClientID: pattern.Draw(t, "id"), Username: pattern.Draw(t, "user"), Address: subnets.Draw(t, "subnet"), Group: "g"}
	}).Filter(func(r Rule) bool { return r.Validate() == nil })
	rapid.Check(t, func(t *rapid.T) {
		x := newIndex(rapid.SliceOfN(rule, 0, 8).Draw(t, "rules"))
		c := Client{name.Draw(t, "id"), rapid.StringMatching(`[ab]{0,2}`).Draw(t, "user"), rapid.SampledFrom([]string{"", "10.0.0.1", "10.1.0.1", "::1"}).Draw(t, "addr")}
		found := x.matching(nil, c)
		for i := range x.rules {
			matches := x.rules[i].matches(c.ID, c.Username, c.addr())
			require.Equal(t, matches, slices.Contains(found, i))
			if matches {
				require.Subset(t, found, x.covering(i))
			}
		}
	})
}
