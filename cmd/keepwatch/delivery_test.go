//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/alert/webhook"
)

// A hookServer takes webhooks, unless it is away.
type hookServer struct {
	url   string // has a secret in it
	away  atomic.Bool
	taken transcript // a line for each, such as "alert.firing pump 17"
}

func startHookServer(t *testing.T) *hookServer {
	h := new(hookServer)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body webhook.Body
		if h.away.Load() || json.NewDecoder(r.Body).Decode(&body) != nil {
			http.Error(w, r.URL.String(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(&h.taken, body.Type, body.Data.ClientID, body.Data.ID)
	}))
	t.Cleanup(server.Close)
	h.url = server.URL + "/" + password
	return h
}

func (h *hookServer) config() string {
	return "alerts:\n  - {name: on-call, for: 0s, kinds: [offline], webhook: '" + h.url + "'}\n"
}

const failedDeliveries = `SELECT count(*) FROM alert_deliveries WHERE state = 'pending' AND attempts > 0`

func TestPendingAlertsOutlastAKill(t *testing.T) {
	t.Parallel()
	hook, db := startHookServer(t), tempDB(t)
	hook.away.Store(true)
	config := newSite(t, hook.config()).path("k.yaml")
	s := startServer(t, db, "--config", config)
	s.join(t, mqtttest.Hello{ID: "pump", Keepalive: 1})
	awaitQuery(t, db, failedDeliveries, "1")
	id := query(t, db, `SELECT id FROM alerts WHERE client_id = 'pump' AND resolved_at IS NULL`)

	s.awaitMetric(t, `keepwatch_alert_receiver_failing{name="on-call",receiver="webhook"} 1`)
	s.awaitMetric(t, `keepwatch_open_alerts{kind="offline"} 1`)
	status, health := get(t, http.DefaultClient, s.healthURL, "")
	assert.Equal(t, http.StatusOK, status)
	assert.Contains(t, health, `"status":"degraded"`)
	assert.Contains(t, health, `"alerts":{"pending":1,"failing":true}`)
	_, page := get(t, http.DefaultClient, s.url()+"/api/v1/alerts?open=true&client_id=pump", "")
	shown := []string{page, s.stderr.String()}
	for _, format := range []string{"table", "json", "csv"} {
		shown = append(shown, output(t, "keepwatch", "alerts", "--open", "--db", db, "--format", format))
	}
	for _, text := range shown {
		assert.Contains(t, text, "answered 503")
		assert.NotContains(t, text, password)
	}

	require.EqualError(t, s.stop(syscall.SIGKILL), "signal: killed")
	assert.NotContains(t, query(t, db, ".dump"), password)
	hook.away.Store(false)
	s = startServer(t, db, "--config", config)
	hook.taken.awaitText(t, "alert.firing")
	s.join(t, mqtttest.Hello{ID: "pump", Keepalive: 600})
	awaitQuery(t, db, `SELECT count(*) FROM alert_deliveries WHERE state = 'delivered'`, "2")
	assert.Equal(t, fmt.Sprintf("alert.firing pump %[1]s\nalert.resolved pump %[1]s\n", id), hook.taken.String())
}

func TestOneBrokerSendsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	hook, db := startHookServer(t), postgresDB(t)
	config := newSite(t, hook.config()+"persistence: none\n").path("k.yaml")
	a := startServer(t, db, "--config", config, "--node=a")
	a.awaitMetric(t, "keepwatch_alert_sender 1")
	b := startServer(t, db, "--config", config, "--node=b")

	b.join(t, mqtttest.Hello{ID: "first", Keepalive: 1})
	awaitQuery(t, db, `SELECT state FROM alert_deliveries`, "delivered")
	hook.away.Store(true)
	b.join(t, mqtttest.Hello{ID: "second", Keepalive: 1})
	awaitQuery(t, db, failedDeliveries, "1")
	b.awaitMetric(t, "keepwatch_alert_sender 0")

	require.EqualError(t, a.stop(syscall.SIGKILL), "signal: killed")
	hook.away.Store(false)
	hook.taken.awaitText(t, "alert.firing second")
	b.join(t, mqtttest.Hello{ID: "first", Keepalive: 600})
	hook.taken.awaitText(t, "alert.resolved first")
	ids := strings.Fields(query(t, db, `SELECT id FROM alerts ORDER BY id`))
	require.Len(t, ids, 2)
	assert.Equal(t, fmt.Sprintf("alert.firing first %[1]s\nalert.firing second %[2]s\nalert.resolved first %[1]s\n", ids[0], ids[1]), hook.taken.String())
}

func TestReloadMendsAReceiverAndAddsAHeartbeat(t *testing.T) {
	t.Parallel()
	wrong, right, db := startHookServer(t), startHookServer(t), tempDB(t)
	wrong.away.Store(true)
	var pings transcript
	heartbeat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fmt.Fprintln(&pings, r.Method) }))
	defer heartbeat.Close()
	site := newSite(t, wrong.config())
	s := startServer(t, db, "--config", site.path("k.yaml"))
	s.join(t, mqtttest.Hello{ID: "pump", Keepalive: 1})
	awaitQuery(t, db, failedDeliveries, "1")

	site.write("k.yaml", right.config()+"heartbeat: {every: 1s, url: '"+heartbeat.URL+"'}\n")
	assert.Contains(t, s.reload(t), "reloaded")
	right.taken.awaitText(t, "alert.firing pump")
	pings.awaitText(t, "GET")
	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.Equal(t, "delivered", query(t, db, `SELECT state FROM alert_deliveries`))
}

func TestSampleIsSentToEachReceiver(t *testing.T) {
	t.Parallel()
	hook, broken := startHookServer(t), startHookServer(t)
	broken.away.Store(true)
	config := newSite(t, hook.config()+"  - {name: chat, notify: 'generic+"+broken.url+"'}\n").path("k.yaml")

	assert.Equal(t, "on-call: webhook: delivered", output(t, "keepwatch", "alerts", "test", "on-call", "--config", config))
	assert.Regexp(t, `^alert.firing keepwatch-test \d+\nalert.resolved keepwatch-test \d+\n$`, hook.taken.String())

	out, err := exec.CommandContext(t.Context(), "keepwatch", "alerts", "test", "--config", config).Output()
	require.EqualError(t, err, "exit status 1")
	assert.Equal(t, "on-call: webhook: delivered\nchat: generic: failed: answered 503 Service Unavailable\n", string(out))
	assert.Contains(t, failure(t, "alerts", "test", "nobody", "--config", config), `no entry of alerts is named "nobody"`)
}
