package config

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

// file writes a config file, and returns sources that name it.
func file(t *testing.T, text string) Sources {
	path := filepath.Join(t.TempDir(), "k.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Sources{Flags: map[string]string{"config": path}}
}

func load(t *testing.T, src Sources) *Config {
	t.Helper()
	c, err := Load(src)
	require.NoError(t, err)
	return c
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// values returns c without what depends on where its file is.
func values(c *Config) Config {
	v := *c
	v.File, v.origins, v.DB = "", nil, Database(filepath.Base(string(c.DB)))
	return v
}

func TestExampleHoldsTheDefaultsHoweverItIsSaved(t *testing.T) {
	example := read(t, "../../../../packaging/keepwatch.yaml")
	for _, text := range []string{example, "\ufeff" + strings.ReplaceAll(example, "\n", "\r\n"), "---\n" + example + "---\n", ""} {
		assert.Equal(t, values(load(t, Sources{})), values(load(t, file(t, text))))
	}
}

func TestExampleAndManualHaveEveryKey(t *testing.T) {
	switchedOff := regexp.MustCompile(`(?m)^(?:#([a-z])|( +)#([a-z-]|  ))`)
	c := load(t, file(t, switchedOff.ReplaceAllString(read(t, "../../../../packaging/keepwatch.yaml"), "$1$2$3")))
	manual := read(t, "../../../../docs/configuration.md")
	for _, s := range c.root().scalars() {
		assert.Contains(t, c.origins, s.key)
		assert.Contains(t, manual, "`"+s.key+"`")
	}
}

func TestSettingsReachTheHook(t *testing.T) {
	c := load(t, file(t, `{node: n, retention: 1d, limits: {write_timeout: 3s},
  keepalive: {multiplier: 2, min: 1s, max: 2s, strict_max: yes, observe_only: TRUE},
  presence: {flap_drops: 3, flap_window: 1m},
  rules: [{client_id: a*, username: u, group: g, publish_every: 1s, topic: t/#, action: disconnect, wake_every: 2s, grace: 3s, max_silence: 4s}]}`))
	assert.EqualExportedValues(t, plugin.Options{
		Node: "n", Retention: 24 * time.Hour, WriteTimeout: 3 * time.Second, Locks: true,
		Multiplier: 2, MinKeepalive: time.Second, MaxKeepalive: 2 * time.Second, StrictMaxKeepalive: true, ObserveOnly: true,
		Presence: &plugin.Presence{FlapDrops: 3, FlapWindow: time.Minute, MaxDevices: plugin.DefaultMaxDevices},
		Rules: []plugin.Rule{{
			ClientID: "a*", Username: "u", Group: "g", PublishEvery: time.Second, Topic: "t/#", Disconnect: true,
			WakeEvery: 2 * time.Second, Grace: 3 * time.Second, MaxSilence: 4 * time.Second,
		}},
	}, c.Hook(nil))
}

func TestEveryLimitReachesTheListener(t *testing.T) {
	c := load(t, file(t, `limits: {max_packet_size: 1KiB, max_connections: 2, max_client_id_length: 3, max_handshakes: 4,
  handshake_timeout: 5s, write_timeout: 6s, max_queued_messages: 70000, max_queued_bytes: 8MB, max_total_queued_bytes: 1GiB,
  max_pending_writes: 10, max_retained_messages: 11, max_retained_bytes: 12, max_subscriptions: 13, max_topic_levels: 14,
  max_sessions: 15, max_session_expiry: 16d}`))
	want := listener.Limits{
		MaxPacketSize: 1024, MaxConnections: 2, MaxClientIDLength: 3, MaxHandshakes: 4,
		HandshakeTimeout: 5 * time.Second, WriteTimeout: 6 * time.Second, MaxQueuedMessages: 70_000, MaxQueuedBytes: 8e6, MaxTotalQueuedBytes: 1 << 30,
		MaxPendingWrites: 10, MaxRetainedMessages: 11, MaxRetainedBytes: 12, MaxSubscriptions: 13, MaxTopicLevels: 14,
		MaxSessions: 15, MaxSessionExpiry: 16 * 24 * time.Hour,
	}
	assert.Equal(t, want, c.Limits.Listener())
	for field, value := range reflect.ValueOf(want).Fields() {
		assert.False(t, value.IsZero(), "%s has no setting", field.Name)
	}
}

func TestCipherSuitesByEitherName(t *testing.T) {
	for name, want := range map[string]uint16{
		"AES128-SHA256":                   tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
		"tls_rsa_with_aes_128_cbc_sha256": tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
		"AES256-GCM-SHA384":               tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		"DES-CBC3-SHA":                    tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA,
		"ECDHE-RSA-RC4-SHA":               tls.TLS_ECDHE_RSA_WITH_RC4_128_SHA,
		"ECDHE-ECDSA-AES256-SHA":          tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA,
		"ECDHE-RSA-CHACHA20-POLY1305":     tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	} {
		var got CipherSuites
		require.NoError(t, got.UnmarshalText([]byte(name)))
		assert.Equal(t, CipherSuites{want}, got, name)
	}
}

func TestRulesInTheManualLoad(t *testing.T) {
	example := regexp.MustCompile("(?s)```yaml\n(rules:.*?)```").FindStringSubmatch(read(t, "../../../../docs/rules.md"))
	assert.Len(t, load(t, file(t, example[1])).Rules, 5)
}

func TestMistakeNamesItsLineAndWhatWasExpected(t *testing.T) {
	for text, want := range map[string]string{
		"node: a\nretension: 1d":                      `k.yaml:2: unknown key "retension"; want one of node, db, retention`,
		"log:\n  Level: info":                         `k.yaml:2: log: unknown key "Level"; want one of level, format`,
		"log:\n  level: loud":                         "k.yaml:2: log.level: want one of debug, info, warn, error",
		"log: info":                                   `k.yaml:1: log: want "key: value" lines`,
		"node: a\n\nnode: b":                          "k.yaml:3: node is already set on line 1",
		"node: a\n---\nnode: b":                       "k.yaml:2: want one YAML document",
		"log:\n\tlevel: info":                         "k.yaml:2: not valid YAML",
		"auth:\n  password_file:":                     "k.yaml:2: auth.password_file: want one value",
		"auth:\n  allow_anonymous: maybe":             "k.yaml:2: auth.allow_anonymous: want true or false",
		"retention: 90":                               "k.yaml:1: retention: want a duration",
		"db: a\npersistence: a":                       "k.yaml:2: persistence: want a file other",
		"keepalive:\n  multiplier: 1,5":               "k.yaml:2: keepalive.multiplier: want a number",
		"keepalive:\n  multiplier: 0.5":               "k.yaml:2: keepalive.multiplier: multiplier is 0.5, want 1 to",
		"keepalive:\n  max: 1s\n  min: 2s":            "k.yaml:3: keepalive.min: the minimum keepalive",
		"limits:\n  max_connections: 0":               "k.yaml:2: limits.max_connections: want a whole number from 1 to",
		"limits:\n  max_packet_size: 1 potato":        "k.yaml:2: limits.max_packet_size: want a size",
		"limits:\n  max_packet_size: 300MiB":          "k.yaml:2: limits.max_packet_size: the packet size limit",
		"limits:\n  max_queued_bytes: 99999999999GiB": "k.yaml:2: limits.max_queued_bytes: want a size",
		"limits:\n  max_session_expiry: 1500ms":       "k.yaml:2: limits.max_session_expiry: the session expiry limit",
		"listeners: []":                               "k.yaml:1: listeners: want at least one",
		"listeners:\n  address: a:1":                  "k.yaml:1: listeners: want a list",
		"listeners: &a [*a]":                          `listeners[0]: want "key: value" lines`,
		"listeners:\n- address: 1883":                 "k.yaml:2: listeners[0].address: want HOST:PORT",

		"rules:\n- {username: a, group: g}\n- group: g":                       "k.yaml:3: rules[1]: it names neither",
		"rules:\n- {username: a, wake_every: 1h, grace: 0}":                   "k.yaml:2: rules[0].grace: want 1ms or more",
		"rules:\n- {username: a, group: g, action: flag}":                     "k.yaml:2: rules[0].action: want publish_every",
		"rules:\n- {username: a, group: g}\n- {username: a, group: h}":        "k.yaml:3: rules[1]: it never applies",
		"rules:\n- username: a\n  action: kick":                               "k.yaml:3: rules[0].action: want one of flag, disconnect",
		"presence: {enabled: no}\nrules:\n- {username: a, group: g}":          "k.yaml:3: rules[0]: want only max_silence",
		"listeners:\n- address: a:1\n- address: a:1":                          "k.yaml:3: listeners[1]: want an address that no other",
		"listeners:\n- address: a:1\n- {address: a:2, type: tls}":             "k.yaml:3: listeners[1].tls: want cert_file",
		"listeners:\n- address: a:1\n  tls: {cert_file: a}":                   "k.yaml:3: listeners[0].tls: want both",
		"listeners:\n- {address: a:1, type: ws,\n   origins: [page]}":         `k.yaml:3: listeners[0].origins: origin "page": want`,
		"listeners:\n- tls:\n    cipher_suites: [default, AES128]":            `k.yaml:3: listeners[0].tls.cipher_suites[1]: unknown cipher suite "AES128"; want`,
		"listeners:\n- tls: {cipher_suites: [TLS_AES_128_GCM_SHA256]}":        "belongs to TLS 1.3",
		"http:\n  tls: {cert_file: c, key_file: k, cipher_suites: [default]}": "k.yaml:2: http.tls.cipher_suites: only MQTT",
		strings.Repeat("#", maxFileSize+1):                                    "at most 16 MiB",
	} {
		_, err := Load(file(t, text))
		assert.ErrorContains(t, err, want)
	}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	path := file(t, "{node: file, retention: 1d, db: a.db, auth: {acl_file: acl}, listeners: [{type: unix, path: s}]}").Flags["config"]
	c := load(t, Sources{
		Env: []string{
			"KEEPWATCH_CONFIG=" + path, "KEEPWATCH_NODE=env", "KEEPWATCH_RETENTION=2d", "KEEPWATCH_DB=b.db",
			"KEEPWATCH_MQTT=127.0.0.1:1", "KEEPWATCH_HTTP_ADDRESS=127.0.0.1:2", "KEEPWATCH_LOG_LEVEL=DEBUG", "KEEPWATCH_AUTH_ACL_FILE=",
			"KEEPWATCH_LOGLEVEL=info", "KEEPWATCH_SOAK=1m", "KEEPWATCH_TEST_X=1", "KEEPWATCH_SERVICE_HOST=x",
		},
		Flags: map[string]string{"node": "flag", "http": "127.0.0.1:3"},
	})
	assert.Equal(t, "flag", c.Node)
	assert.Equal(t, "127.0.0.1:3", c.HTTP.Address)
	assert.Equal(t, Retention(48*time.Hour), c.Retention)
	assert.Equal(t, "debug", c.Log.Level)
	assert.Equal(t, Database("b.db"), c.DB)
	assert.Equal(t, Path(filepath.Join(filepath.Dir(path), "acl")), c.Auth.ACLFile)
	assert.Equal(t, Listeners{{Type: "tcp", Name: "tcp", Address: "127.0.0.1:1"}}, c.Listeners)
	assert.Equal(t, []string{"KEEPWATCH_LOGLEVEL"}, c.UnknownVariables)

	_, err := Load(Sources{Env: []string{"KEEPWATCH_LOG_FORMAT=xml"}})
	assert.EqualError(t, err, "KEEPWATCH_LOG_FORMAT: want one of text, json")
}

// Nothing here binds or resolves an address.
func TestListenerBeyondLoopbackNeedsAuthentication(t *testing.T) {
	const secure = "address: ':1', type: tls, tls: {cert_file: c, key_file: k"
	for text, allowed := range map[string]bool{
		"[{address: 127.0.0.1:1}, {address: '[::1]:1'}, {address: localhost:2}, {type: unix, path: s}]": true,

		"[{address: 0.0.0.0:1}]":                                               false,
		"[{address: '[::]:1'}]":                                                false,
		"[{address: 127.0.0.1:1}, {address: ':2', type: ws}]":                  false,
		"[{address: broker.invalid:1}]":                                        false,
		"[{address: ':1'}]\nauth: {acl_file: /dev/null}":                       false,
		"[{address: 127.0.0.1:1}]\nauth: {allow_anonymous: false}":             false,
		"[{" + secure + "}}]":                                                  false,
		"[{" + secure + ", client_ca_file: a, client_certificate: optional}}]": false,
		"[{" + secure + ", client_ca_file: a}}]":                               true,
		"[{address: ':1'}]\nauth: {allow_anonymous: true}":                     true,
		"[{address: ':1'}]\nauth: {password_file: /dev/null}":                  true,
	} {
		_, err := load(t, file(t, "listeners: "+text)).AuthRules()
		assert.Equal(t, allowed, err == nil, "%s: %v", text, err)
	}
}

func TestReloadJudgesTheListenersThatAreRunning(t *testing.T) {
	const start = "db: /a.db\nlisteners: [{type: tls, tls: {cert_file: /c, key_file: /k"
	running := load(t, file(t, start+", client_ca_file: /ca}, address: ':1'}]"))

	next, needRestart, err := running.Reload(file(t, start+"}, address: 127.0.0.1:1}]\nnode: b\nlog: {level: info}"))
	require.NoError(t, err)
	assert.Equal(t, []string{"node", "listeners[0].address"}, needRestart)
	assert.Equal(t, running.Listeners, next.Listeners)
	assert.Empty(t, next.Node)
	assert.Equal(t, "info", next.Log.Level)

	next, _, err = running.Reload(file(t, start+"}, address: ':1'}]"))
	require.NoError(t, err)
	_, err = next.AuthRules()
	assert.ErrorContains(t, err, "not a loopback address")
}

func TestReloadOfAnEmptiedFileLetsNobodyIn(t *testing.T) {
	_, _, err := load(t, file(t, "auth: {password_file: p}")).Reload(file(t, ""))
	assert.ErrorContains(t, err, "set auth.allow_anonymous")
}
