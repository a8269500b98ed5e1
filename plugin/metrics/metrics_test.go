package metrics

import (
	"log/slog"
	"os/exec"
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

func newCollector(t *testing.T) *Collector {
	server := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)})
	hook := new(plugin.Hook)
	require.NoError(t, server.AddHook(hook, &plugin.Options{Server: server, Presence: &plugin.Presence{ACL: new(auth.AllowHook)}}))
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return New(hook)
}

func TestEverySeriesExistsFromTheStart(t *testing.T) {
	c := newCollector(t)
	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	assert.Empty(t, problems)

	assert.Equal(t, len(storage.States()), testutil.CollectAndCount(c, "keepwatch_devices"))
	atStart := testutil.CollectAndCount(c)
	for _, reason := range storage.EndReasons() {
		c.count(plugin.Ended{Session: storage.Session{ClientID: string(reason), EndReason: reason}})
	}
	for _, kind := range storage.TimeoutKinds() {
		c.count(plugin.TimedOut{Timeout: storage.Timeout{Kind: kind}})
		c.count(plugin.TimedOut{Timeout: storage.Timeout{Kind: kind, Enforced: true}})
	}
	assert.Equal(t, atStart, testutil.CollectAndCount(c))
}

func TestLatenessIsOfEnforcedTimeoutsOnly(t *testing.T) {
	c := newCollector(t)
	timeout := storage.Timeout{Kind: storage.KindKeepalive, Limit: 15 * time.Second, Silence: 15004 * time.Millisecond}
	c.count(plugin.TimedOut{Timeout: timeout})
	timeout.Enforced = true
	c.count(plugin.TimedOut{Timeout: timeout})

	text, err := testutil.CollectAndFormat(c, expfmt.TypeTextPlain, "keepwatch_detection_lateness_seconds", "keepwatch_timeouts_total")
	require.NoError(t, err)
	assert.Subset(t, strings.Split(string(text), "\n"), []string{
		`keepwatch_detection_lateness_seconds_sum 0.004`,
		`keepwatch_detection_lateness_seconds_count 1`,
		`keepwatch_timeouts_total{enforced="false",kind="keepalive"} 1`,
		`keepwatch_timeouts_total{enforced="true",kind="keepalive"} 1`,
	})
}

func TestATallyIsCountedByWhatItAdds(t *testing.T) {
	c := newCollector(t)
	c.count(plugin.Refused{Refusal: storage.Refusal{Tally: storage.Tally{Count: 21}, Reason: storage.RefusedPassword}, Added: 3})
	c.count(plugin.PublishDenied{Denial: storage.Denial{Tally: storage.Tally{Count: 21}}, Added: 2})
	assert.Equal(t, len(storage.RefusalReasons()), testutil.CollectAndCount(c, "keepwatch_refusals_total"))
	assert.EqualValues(t, 3, testutil.ToFloat64(c.refused.WithLabelValues("password")))
	assert.EqualValues(t, 2, testutil.ToFloat64(c.denied))
}

func TestHookAndStoreLinkNeitherPrometheusNorCobra(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "..", "../../storage/sqlite").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "mochi-mqtt")
	assert.NotRegexp(t, "prometheus|cobra", string(out))
}
