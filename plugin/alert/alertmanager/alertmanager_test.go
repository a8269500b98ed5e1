package alertmanager_test

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/alert/alertmanager"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
	"github.com/keepwatch/keepwatch/storage"
)

var _ outbox.Repeater = (*alertmanager.Receiver)(nil)

type active struct {
	Labels, Annotations map[string]string
	EndsAt              time.Time
	GeneratorURL        string
}

func list(url string) (alerts []active, err error) {
	res, err := http.Get(url + "/api/v2/alerts")
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	err = json.NewDecoder(res.Body).Decode(&alerts)
	return alerts, err
}

// start runs an Alertmanager that is in no cluster and tells nobody, and returns its URL.
func start(t *testing.T) string {
	program, dir := testtool.Need(t, "prometheus-alertmanager", "prometheus-alertmanager"), t.TempDir()
	config := filepath.Join(dir, "config.yml")
	require.NoError(t, os.WriteFile(config, []byte("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n"), 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())

	cmd := exec.CommandContext(t.Context(), program,
		"--config.file="+config, "--storage.path="+dir, "--web.listen-address="+free.Addr().String(), "--cluster.listen-address=")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed with the context
	url := "http://" + free.Addr().String()
	require.Eventually(t, func() bool { _, err := list(url); return err == nil }, time.Minute, 20*time.Millisecond)
	return url
}

func TestAlertFiresIsRepeatedAndResolves(t *testing.T) {
	url := start(t)
	now := time.Now()
	a := alert.Alert{
		ID: 7, Name: "on-call", Kind: storage.AlertOffline, Group: "site-a", ClientID: "pump_7<!here>", Devices: []string{"pump_7"},
		FiredAt: now.Add(-time.Hour), Text: "pump_7 <!channel> is away.", Link: "https://k.example/#/device?id=pump_7",
	}
	var r *alertmanager.Receiver
	for _, path := range []string{"", "/", "/api/v2/alerts"} {
		var err error
		r, err = alertmanager.New(url + path)
		require.NoError(t, err)
		require.NoError(t, r.Send(t.Context(), a))
	}
	got, err := list(url)
	require.NoError(t, err)
	require.Len(t, got, 1)
	assert.Equal(t, map[string]string{
		"alertname": "keepwatch_offline", "alert_id": "7", "name": "on-call", "kind": "offline", "group": "site-a", "client_id": "pump_7‹!here›",
	}, got[0].Labels)
	assert.Equal(t, "pump_7 ‹!channel› is away.", got[0].Annotations["summary"])
	assert.Equal(t, a.Link, got[0].GeneratorURL)
	assert.Greater(t, got[0].EndsAt.Sub(now), 4*r.RepeatEvery())

	a.Text = "More are away."
	require.NoError(t, r.Repeat(t.Context(), []alert.Alert{a, {ID: 8, Kind: storage.AlertBroker, Name: "on-call", FiredAt: now}}))
	got, err = list(url)
	require.NoError(t, err)
	require.Len(t, got, 2)

	a.ResolvedAt = now
	require.NoError(t, r.Send(t.Context(), a))
	got, err = list(url)
	require.NoError(t, err)
	require.Len(t, got, 1)
	assert.Equal(t, "8", got[0].Labels["alert_id"])
}
