// Package config reads the broker's settings from a YAML file, variables and
// flags, and says where a bad one came from. See docs/configuration.md.
//
// A field with a key tag is all that a setting needs: a struct is a section, a
// slice is a list, and anything else is a scalar, which also gets a variable.
// Scalars are strings, numbers, booleans, durations, a [Path], a [Database], or
// an encoding.TextUnmarshaler. The other tags are:
//
//	oneof:"a b"    the values of a string
//	range:"1 10"   the least and, optionally, the greatest value of an int
//	zero:"refuse"  for a duration whose 0 would be taken for no setting
//	reload:"live"  the field takes effect on a reload; others need a restart
//
// For further rules, make the section a [validator].
package config

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/plugin"
)

// The defaults of the settings that have flags.
const (
	DefaultDB   = "keepwatch.db"
	DefaultMQTT = "127.0.0.1:1883"
	DefaultHTTP = "127.0.0.1:8183"
)

var errZero = errors.New("want more than 0")

// Config holds every setting.
type Config struct {
	Node        string      `key:"node"`
	DB          Database    `key:"db"`
	Retention   Retention   `key:"retention"`
	Persistence Persistence `key:"persistence"`
	Listeners   Listeners   `key:"listeners"`
	Auth        Auth        `key:"auth" reload:"live"`
	Keepalive   Keepalive   `key:"keepalive" reload:"live"`
	Presence    Presence    `key:"presence"`
	Rules       Rules       `key:"rules" reload:"live"`
	Inventory   Path        `key:"inventory" reload:"live"`
	Alerts      Alerts      `key:"alerts" reload:"live"`
	Heartbeat   Heartbeat   `key:"heartbeat" reload:"live"`
	Locks       Locks       `key:"locks"`
	Limits      Limits      `key:"limits"`
	HTTP        HTTP        `key:"http"`
	Log         Log         `key:"log"`

	File             string   // the config file; "" if there is none
	UnknownVariables []string // KEEPWATCH_* variables that were ignored

	stateDirectory string            // that systemd has given the service
	origins        map[string]origin // by key, of what is not a default
}

func defaults() *Config {
	return &Config{
		DB:        DefaultDB,
		Listeners: Listeners{{Address: DefaultMQTT}},
		Keepalive: Keepalive{Multiplier: 1.5},
		Presence:  Presence{Enabled: true, FlapDrops: 5, FlapWindow: 5 * time.Minute, MaxDevices: plugin.DefaultMaxDevices},
		Heartbeat: Heartbeat{Every: time.Minute},
		Locks:     Locks{Enabled: true},
		Limits:    defaultLimits(),
		HTTP:      HTTP{Address: DefaultHTTP},
		Log:       Log{Level: "warn", Format: "text"},
	}
}

func (c *Config) validate() (string, error) {
	switch {
	case c.StateFile() == Path(c.DB):
		return "persistence", errors.New("want a file other than the audit")
	case c.DB.Shared() && c.Limits.MaxClientIDLength > cluster.MaxText:
		return "limits.max_client_id_length", fmt.Errorf("want at most %d, which is all that the audit keeps of a client id on PostgreSQL", cluster.MaxText)
	case !c.Presence.Enabled && c.Inventory != "":
		return "inventory", errors.New("want none while presence.enabled is false")
	case !c.Presence.Enabled && len(c.Alerts) > 0:
		return "alerts", errors.New("want none while presence.enabled is false")
	case !c.Presence.Enabled:
		return c.Rules.checkWithoutPresence()
	}
	return "", nil
}

// Hook returns the options of the hook, but for those that only a program can set.
func (c *Config) Hook(acl plugin.ACL) plugin.Options {
	return plugin.Options{
		Node:               c.Node,
		Retention:          time.Duration(c.Retention),
		Multiplier:         c.Keepalive.Multiplier,
		MinKeepalive:       c.Keepalive.Min,
		MaxKeepalive:       c.Keepalive.Max,
		StrictMaxKeepalive: c.Keepalive.StrictMax,
		ObserveOnly:        c.Keepalive.ObserveOnly,
		WriteTimeout:       c.Limits.WriteTimeout,
		Presence:           c.Presence.hook(acl),
		Rules:              c.Rules.Hook(),
		Locks:              c.Locks.Enabled,
	}
}

// Retention is how long the audit keeps its records.
type Retention time.Duration

// UnmarshalText reads a duration that is not in minutes.
func (r *Retention) UnmarshalText(text []byte) error {
	d, err := when.Retention(string(text))
	*r = Retention(d)
	return err
}

// Keepalive says how long a device may be silent.
type Keepalive struct {
	Multiplier  float64       `key:"multiplier"`
	Min         time.Duration `key:"min"`
	Max         time.Duration `key:"max"`
	StrictMax   bool          `key:"strict_max"`
	ObserveOnly bool          `key:"observe_only"`
}

// Hook returns the settings as a running hook takes them.
func (k Keepalive) Hook() plugin.Keepalive { return plugin.Keepalive(k) }

func (k Keepalive) validate() (string, error) {
	if k.Multiplier == 0 { // which the hook would take for its default
		return "multiplier", errors.New("want 1 or more")
	}
	if err := (plugin.Options{Multiplier: k.Multiplier}).Validate(); err != nil {
		return "multiplier", err
	}
	if err := (plugin.Options{MaxKeepalive: k.Max}).Validate(); err != nil {
		return "max", err
	}
	return "min", plugin.Options{MinKeepalive: k.Min, MaxKeepalive: k.Max}.Validate()
}

// Locks says whether the broker grants locks.
type Locks struct {
	Enabled bool `key:"enabled"`
}

// Log says what is logged, and how.
type Log struct {
	Level  string `key:"level" oneof:"debug info warn error" reload:"live"`
	Format string `key:"format" oneof:"text json"`
}

// Threshold returns the least level that is logged.
func (l Log) Threshold() (level slog.Level) {
	_ = level.UnmarshalText([]byte(l.Level)) // knows every choice
	return level
}
