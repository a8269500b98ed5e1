package config

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const envPrefix = "KEEPWATCH_"

// Sources are what a Config is loaded from.
type Sources struct {
	Env   []string          // as from os.Environ
	Flags map[string]string // the flags that were given, by name
}

// shorthands are the flags, and variables, that are not named after their key.
var shorthands = map[string]string{"http": "http.address", "mqtt": "listeners"}

// foreignVariable matches a client's token, what lock run and tests set, and what
// Kubernetes and Docker set for a service named keepwatch.
var foreignVariable = regexp.MustCompile(`^KEEPWATCH_(TOKEN$|LOCK_(TOKEN|NAME)$|SOAK$|TEST_|BENCH_|SERVICE_|PORT_\d|PORT$)`)

// Load lays the file, the variables and then the flags over the defaults, and
// validates the result. The only file that it reads is the config file.
func Load(src Sources) (*Config, error) {
	c := defaults()
	env := map[string]string{}
	for _, entry := range src.Env {
		switch name, value, _ := strings.Cut(entry, "="); {
		case strings.HasPrefix(name, envPrefix) && value != "":
			env[name] = value
		case name == "STATE_DIRECTORY":
			c.stateDirectory, _, _ = strings.Cut(value, ":")
		}
	}
	take := func(key string) (name, value string) {
		name = envPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
		value = env[name]
		delete(env, name)
		return name, value
	}

	c.origins = map[string]origin{}
	_, file := take("config")
	c.File = cmp.Or(src.Flags["config"], file)
	if c.File != "" {
		// So that commands find the audit from any directory.
		c.DB = Database(filepath.Join(filepath.Dir(c.File), string(c.DB)))
		if err := c.readFile(); err != nil {
			return nil, err
		}
	}

	keys := slices.Sorted(maps.Keys(shorthands))
	for _, s := range c.root().scalars() {
		keys = append(keys, s.key)
	}
	for _, key := range keys {
		if name, value := take(key); value != "" {
			if err := c.override(key, value, name); err != nil {
				return nil, err
			}
		}
	}
	for _, key := range keys {
		if value, ok := src.Flags[key]; ok {
			if err := c.override(key, value, "--"+key); err != nil {
				return nil, err
			}
		}
	}
	for _, name := range c.secretVariables() {
		delete(env, name)
	}
	c.UnknownVariables = slices.DeleteFunc(slices.Sorted(maps.Keys(env)), foreignVariable.MatchString)

	if err := c.validateAll(c.root()); err != nil {
		return nil, err
	}
	return c, nil
}

// override sets a key or a shorthand from the variable or flag called by.
func (c *Config) override(key, value, by string) error {
	key = cmp.Or(shorthands[key], key)
	maps.DeleteFunc(c.origins, func(k string, _ origin) bool { return strings.HasPrefix(k, key+"[") })
	c.origins[key] = origin{override: by}
	if key == "listeners" {
		c.Listeners = Listeners{{Address: value}}
		return nil
	}
	scalars := c.root().scalars()
	s := scalars[slices.IndexFunc(scalars, func(s setting) bool { return s.key == key })]
	return c.Blame(key, s.parse(value, ""))
}
