package webhook_test

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/alert/webhook"
	"github.com/keepwatch/keepwatch/storage"
)

var (
	noon   = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	firing = alert.Alert{
		ID: 7, Name: "on-call", Kind: storage.AlertIncident, Group: "site-a", Devices: []string{"a", "b"},
		Since: noon.Add(-2 * time.Minute), FiredAt: noon, Text: "site-a is dark.", Link: "https://k.example/#/",
	}
)

func secretOf(letter string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
}

func TestBodyIsSignedAsStandardWebhooks(t *testing.T) {
	type request struct {
		header http.Header
		body   []byte
	}
	requests := make(chan request, 2)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- request{r.Header, body}
	}))
	defer server.Close()
	r, err := webhook.New(server.URL, secretOf("k"))
	require.NoError(t, err)
	right, err := standard.NewWebhook(secretOf("k"))
	require.NoError(t, err)
	wrong, err := standard.NewWebhook(secretOf("x"))
	require.NoError(t, err)

	require.NoError(t, r.Send(t.Context(), firing))
	got := <-requests
	require.NoError(t, right.Verify(got.body, got.header))
	require.Error(t, wrong.Verify(got.body, got.header))
	assert.Equal(t, "7-firing", got.header.Get("webhook-id"))
	assert.JSONEq(t, `{"type":"alert.firing","timestamp":"2027-01-02T12:00:00Z","data":{
		"id":7,"name":"on-call","kind":"incident","group":"site-a","client_id":"","devices":["a","b"],"count":2,
		"text":"site-a is dark.\nhttps://k.example/#/","link":"https://k.example/#/",
		"since":"2027-01-02T11:58:00Z","fired_at":"2027-01-02T12:00:00Z"}}`, string(got.body))

	resolved := firing
	resolved.ResolvedAt, resolved.ResolvedText, resolved.Devices = noon.Add(time.Hour), "It is back.", nil
	require.NoError(t, r.Send(t.Context(), resolved))
	got = <-requests
	require.NoError(t, right.Verify(got.body, got.header))
	assert.Equal(t, "7-resolved", got.header.Get("webhook-id"))
	for _, want := range []string{`"type":"alert.resolved","timestamp":"2027-01-02T13:00:00Z"`, `"devices":[]`, "It is back."} {
		assert.Contains(t, string(got.body), want)
	}
}

func TestFailuresAreNamedWithoutTheURL(t *testing.T) {
	answer := func(status int, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			assert.NotEqual(t, "/elsewhere", r.URL.Path)
			if len(header) > 0 {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, r.URL.String())
		}
	}
	echo := func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, r.URL.String()+"\r\n\r\n")
		conn.Close()
	}
	for _, c := range []struct {
		handler http.HandlerFunc // nil if nothing listens
		want    string
		wait    time.Duration
	}{
		{answer(307, "Location", "/elsewhere"), "redirects are not followed", 0},
		{answer(302, "Location", "/elsewhere"), "redirects are not followed", 0},
		{answer(301, "Location", "/%hunter2"), "Location", 0},
		{answer(404), "answered 404 Not Found", 0},
		{answer(429, "Retry-After", "20"), "answered 429", 20 * time.Second},
		{answer(503, "Retry-After", "-1"), "answered 503", 0},
		{echo, "malformed", 0},
		{nil, "refused", 0},
	} {
		server := httptest.NewServer(c.handler)
		if c.handler == nil {
			server.Close()
		}
		url := strings.Replace(server.URL, "//", "//hunter2:hunter2@", 1) + "/hunter2?token=hunter2"
		r, err := webhook.New(url, "")
		require.NoError(t, err)
		heartbeat, err := webhook.NewHeartbeat(url)
		require.NoError(t, err)
		for _, err := range []error{r.Send(t.Context(), firing), heartbeat.Ping(t.Context())} {
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "hunter2")
			busy, ok := errors.AsType[*alert.BusyError](err)
			require.Equal(t, c.wait > 0, ok)
			assert.True(t, !ok || busy.RetryAfter == c.wait)
		}
		server.Close()
	}
}

func TestBadSettingsAreRefusedUnquoted(t *testing.T) {
	for _, c := range [][2]string{{"hunter2", ""}, {"ftp://hunter2", ""}, {"https://a b/hunter2", ""}, {"https://127.0.0.1", "hunter2"}} {
		_, err := webhook.New(c[0], c[1])
		require.ErrorContains(t, err, "want ")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
