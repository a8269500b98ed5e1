package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

func TestAMuteOutlastsACrash(t *testing.T) {
	t.Parallel()
	site := newSite(t, "db: audit.db\nlisteners: [{address: '127.0.0.1:0'}]\nrules: [{client_id: pump, group: north}]\n")
	s, db := site.start(), site.path("audit.db")
	s.join(t, mqtttest.Hello{ID: "pump"})
	awaitQuery(t, db, "SELECT count(*) FROM device_states", "1")
	remote := func(args ...string) []string { return append(args, "--http", s.url()) }

	for want, args := range map[string][]string{
		"the id or group is empty": {"mute", "", "--for=2h"},
		"group is empty":           {"mute", "--group=", "--for=2h"},
		"name only one":            {"mute", "pump", "--group=north", "--for=2h"},
		"name a device":            {"mute", "--all=false", "--for=2h"},
		"say how long":             {"mute", "pump"},
		"write +1h":                {"mute", "pump", "--from=1h", "--for=2h"},
		"cannot begin in the past": {"mute", "pump", "--from=2020-01-01", "--for=2h"},
		"at most 7d":               {"mute", "--for=2mo"},
		"pump is not muted":        {"unmute", "pump"},
	} {
		assert.Contains(t, failure(t, remote(args...)...), want)
	}
	assert.Regexp(t, `^Muted group north from .* until .* \(mute 1\)\.$`, output(t, "keepwatch", remote("mute", "--group=north", "--from=+1d", "--for=2h")...))
	assert.Regexp(t, `^Muted pump until .* UTC \(mute 2\)\.$`, output(t, "keepwatch", remote("mute", "pump", "--for=2h", "--reason=new seal")...))
	require.Error(t, s.stop(syscall.SIGKILL))

	s = site.start()
	s.awaitMetric(t, `keepwatch_mutes{scope="device"} 1`)
	assert.Regexp(t, `(?s)2 +device +pump .*active.*new seal.*1 +group .*north +scheduled`, output(t, "keepwatch", "mutes", "--db", db))
	assert.Regexp(t, `It is muted until .*, by anonymous: "new seal"\.`, strings.Join(strings.Fields(output(t, "keepwatch", "why", "pump", "--db", db)), " "))
	assert.Equal(t, "Unmuted pump (mute 2).", output(t, "keepwatch", remote("unmute", "pump")...))
	assert.Equal(t, "Cancelled mute 1 of group north, which had not begun.", output(t, "keepwatch", remote("unmute", "--mute=1")...))
	awaitQuery(t, db, "SELECT actor, target_kind, target FROM actions WHERE action = 'unmute' ORDER BY id", "anonymous|client|pump\nanonymous|group|north")
}

func TestOnlyAYesMutesEverything(t *testing.T) {
	for typed, want := range map[string]bool{"y\n": true, " YES\n": true, "\n": false, "no\n": false, "": false} {
		assert.Equal(t, want, confirmAll(t.Context(), strings.NewReader(typed), io.Discard), "%q", typed)
	}
}

func TestThePrometheusRulesWorkAndNameRealMetrics(t *testing.T) {
	t.Parallel()
	const file = "../../packaging/keepwatch.rules.yml"
	promtool := testtool.Need(t, "promtool", "prometheus")
	output(t, promtool, "check", "rules", file)
	output(t, promtool, "test", "rules", "../../packaging/testdata/keepwatch.rules.test.yml")

	// Nothing fires, so the webhook is never called.
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	s := newSite(t, "db: audit.db\nlisteners: [{address: '127.0.0.1:0'}]\nalerts: [{name: on-call, webhook: '"+receiver.URL+"'}]\n").start()
	s.awaitMetric(t, "keepwatch_open_incidents 0")
	_, scraped := get(t, http.DefaultClient, s.url()+"/metrics", "")
	rules, err := os.ReadFile(file)
	require.NoError(t, err)
	names := regexp.MustCompile(`[ (](keepwatch_\w+)`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Regexp(t, `(?m)^`+name[1]+`[ {]`, scraped)
	}
}
