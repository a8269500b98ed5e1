package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

func TestAlertsReachTheAlerter(t *testing.T) {
	t.Setenv("KEEPWATCH_PAGER", "http://127.0.0.1:9093")
	src := file(t, `
http: {public_url: "https://k.example"}
heartbeat: {url_file: url, every: 5m}
alerts:
  - {for: 0s, kinds: [offline, incident], group: site-*, client_id: gw-*, labels: {floor: 3}}
  - {name: all, webhook_file: url, alertmanager_variable: KEEPWATCH_PAGER, notify: "ntfy://127.0.0.1/topic"}
`)
	src.Env = []string{"KEEPWATCH_PAGER=http://127.0.0.1:9093"}
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(src.Flags["config"]), "url"), []byte("http://127.0.0.1/x\n"), 0o600))
	c := load(t, src)
	assert.Empty(t, c.UnknownVariables)
	opts, err := c.AlertOptions()
	require.NoError(t, err)

	assert.Equal(t, alert.Entry{
		Name: "default", For: alert.AtOnce, Kinds: []alert.Kind{storage.AlertOffline, storage.AlertIncident},
		Groups: []string{"site-*"}, ClientID: "gw-*", Labels: map[string]string{"floor": "3"},
	}, opts.Entries[0])
	var names []string
	for _, r := range opts.Entries[1].Receivers {
		names = append(names, r.Name())
	}
	assert.Equal(t, []string{"webhook", "alertmanager", "ntfy"}, names)
	assert.Equal(t, "https://k.example", opts.DashboardURL)
	assert.NotNil(t, opts.Heartbeat)
	assert.Equal(t, 5*time.Minute, opts.HeartbeatEvery)
}

func TestMistakeInAlertsNamesItsKeyAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		`alerts: [{webhook: hunter2}]`:                             ":1: alerts[0].webhook: want a URL",
		`alerts: [{webhook: "http://127.0.0.1", secret: hunter2}]`: "alerts[0].secret: want whsec_",
		`alerts: [{secret: hunter2}]`:                              "only a webhook is signed",
		`alerts: [{notify: hunter2, notify_file: f}]`:              "only one of notify,",
		`alerts: [{notify_variable: hunter2}]`:                     "alerts[0].notify_variable: the variable",
		`alerts: [{notify: "hunter2://x"}]`:                        "scheme is one of",
		`alerts: [{kinds: [hunter2]}]`:                             "alerts[0].kinds[0]: want one of offline",
		`alerts: [{labels: [hunter2]}]`:                            "alerts[0].labels: want",
		`alerts: [{name: a}, {name: a}]`:                           "alerts[1].name: an earlier entry",
		`{alerts: [{name: a}], presence: {enabled: false}}`:        "presence.enabled is false",
		`heartbeat: {url: hunter2}`:                                "heartbeat.url: want a URL",
		`heartbeat: {every: 0s}`:                                   "heartbeat.every: want 1s",
		`http: {public_url: "https://u:hunter2@k.example"}`:        "http.public_url",
	} {
		c, err := Load(file(t, text))
		if err == nil {
			_, err = c.AlertOptions()
		}
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
