//go:build unix

package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func (s *server) url() string { return strings.TrimSuffix(s.healthURL, "/healthz") }

func get(t *testing.T, client *http.Client, url, token string) (status int, body string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(text)
}

func TestKickExplainAndForget(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	const id, shown = "gw\x1b[2J", `"gw\x1b[2J"`
	at := "--http=" + strings.TrimPrefix(s.url(), "http://")
	s.join(t, mqtttest.Hello{ID: id})
	awaitQuery(t, db, "select state from devices", "online")

	assert.Contains(t, failure(t, "forget", id, at), shown+" is connected")
	assert.Equal(t, "Kicked "+shown+".", output(t, "keepwatch", "kick", id, at))
	assert.Contains(t, failure(t, "kick", id, at), "not connected")
	awaitQuery(t, db, "select reason, end_reason from devices join session_leases using (client_id)", "kicked|kicked")
	for _, args := range [][]string{{"devices", "--problems"}, {"why", id}, {"uptime"}, {"uptime", id}} {
		out := output(t, "keepwatch", append(args, "--db", db)...)
		assert.Contains(t, out, shown)
		assert.Contains(t, out, "UTC")
		assert.NotContains(t, out, "\x1b")
	}

	_, body := get(t, http.DefaultClient, s.url()+"/api/v1/why?client_id=gw%1B%5B2J", "")
	assert.JSONEq(t, body, output(t, "keepwatch", "why", id, "--format=json", "--db", db))
	for _, list := range []string{"devices", "sessions"} {
		var page struct{ Items json.RawMessage }
		_, body := get(t, http.DefaultClient, s.url()+"/api/v1/"+list, "")
		require.NoError(t, json.Unmarshal([]byte(body), &page))
		assert.JSONEq(t, string(page.Items), output(t, "keepwatch", list, "--format=json", "--db", db))
	}

	assert.Contains(t, output(t, "keepwatch", "forget", id, at), "Forgot "+shown)
	awaitQuery(t, db, "select count(*) from devices", "0")
}

func TestNobodyIsOnlineAfterACrash(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	s.join(t, mqtttest.Hello{ID: "gw-07"})
	awaitQuery(t, db, "select state from devices", "online")
	_ = s.stop(syscall.SIGKILL)

	assert.Regexp(t, `gw-07 +offline +broker_crash`, output(t, "keepwatch", "devices", "--db", db))
	assert.Regexp(t, `crashed .* Not back: gw-07\.`, output(t, "keepwatch", "incidents", "--db", db))
	assert.Contains(t, failure(t, "why", "gw-7", "--db", db), "did you mean gw-07")
}

func TestNoBrokerIsSaidPlainly(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	defer l.Close()
	// The near end of a connection holds a port on which nothing can listen.
	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	assert.Contains(t, failure(t, "kick", "a", "--http", conn.LocalAddr().String()), "no broker answers at")
}

func TestTokensAndTLSGuardHTTPAndReload(t *testing.T) {
	t.Parallel()
	const (
		reader, admin, next = "the-readers-secret", "the-admins-secret", "the-admins-next-secret"
		config              = "listeners: [{address: 127.0.0.1:0}]\nhttp:\n  tls: {cert_file: web.crt, key_file: web.key}\n"
		tokens              = "  tokens: [{name: r, secret: " + reader + "}, {name: alice, role: admin, secret_file: admin}]\n"
	)
	site := newSite(t, config+tokens)
	site.write("admin", "\ufeff"+admin+"\r\n")
	site.write("reader", reader)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(site.certificate("web", "web")))
	s := site.start()
	status := func(path, token string) int {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
		code, _ := get(t, client, s.url()+path, token)
		return code
	}
	for path, without := range map[string]int{"/metrics": 401, "/api/v1/devices": 401, "/healthz": 200, "/": 200} {
		assert.Equal(t, without, status(path, ""), path)
		assert.Equal(t, 200, status(path, reader), path)
	}

	s.join(t, mqtttest.Hello{ID: "a"})
	kick := []string{"kick", "a", "--config", site.path("k.yaml"), "--http", strings.TrimPrefix(s.url(), "https://")}
	assert.Contains(t, failure(t, kick...), "set KEEPWATCH_TOKEN")
	assert.Contains(t, failure(t, append(kick, "--token-file", site.path("reader"))...), "needs admin")
	assert.Equal(t, "Kicked a.", output(t, "env", append([]string{"KEEPWATCH_TOKEN=" + admin, "keepwatch"}, kick...)...))

	site.write("admin", next)
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(site.certificate("web", "renewed")))
	assert.Contains(t, failure(t, kick...), "its certificate is not the one in")
	assert.Contains(t, s.reload(t), "reloaded")
	assert.Equal(t, 401, status("/metrics", admin))
	assert.Equal(t, 200, status("/metrics", next))

	site.write("k.yaml", config)
	assert.Contains(t, s.reload(t), "reload failed")
	assert.Equal(t, 401, status("/metrics", ""))
	assert.Contains(t, s.stderr.String(), "caller=alice")
	assert.NotContains(t, s.stderr.String(), "secret")
}

func TestFollowPrintsEachTimeoutOnceAndInOrder(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	require.NoError(t, seed(db))
	var out transcript
	follow := exec.CommandContext(t.Context(), "keepwatch", "timeouts", "--follow", "--limit=2", "--format=csv", "--db", db)
	follow.Stdout = &out
	require.NoError(t, follow.Start())
	awaitText := func(text string) {
		out.awaitText(t, text)
	}
	awaitText("gw-56")
	startServer(t, db).connect(t, simdevice.Options{ID: "late", Keepalive: time.Second}).FallSilent()
	awaitText("late")
	require.NoError(t, follow.Process.Signal(syscall.SIGINT))
	require.NoError(t, follow.Wait())
	assert.Regexp(t, `^id,.*\n29,.*gw-56.*\n30,.*\n31,.*late.*\n$`, out.String())
}

func TestKeptDemoShowsTroubleUntilInterrupted(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := start(t, "demo", "--keep", "--db", db, "--mqtt", anyPort, "--http", anyPort)
	awaitQuery(t, db, `select max(state = 'stale'), max(state = 'sleeping'), max(rival_addr is not null),
		sum(group_name = 'harbour' and reason = 'timeout') from devices`, "1|1|1|14")
	assert.Regexp(t, `group +harbour `, output(t, "keepwatch", "incidents", "--db", db))
	_, page := get(t, http.DefaultClient, s.url(), "")
	assert.Contains(t, page, "<!doctype html>")
	require.NoError(t, s.stop(syscall.SIGINT), "%s", &s.stderr)

	// A real broker on the same audit has none of that trouble, and keeps its own devices.
	s = startServer(t, db)
	require.NoError(t, s.connect(t, simdevice.Options{ID: "real"}).Disconnect())
	awaitQuery(t, db, `select end_reason from session_leases where client_id = 'real'`, "disconnect")
	require.NoError(t, s.stop(syscall.SIGINT), "%s", &s.stderr)
	require.NoError(t, startServer(t, db).stop(syscall.SIGINT))
	assert.Regexp(t, `^client_id,.*\nreal,.*\n?$`, output(t, "keepwatch", "devices", "--db", db, "--format", "csv"))
	assert.NotContains(t, output(t, "keepwatch", "incidents", "--db", db, "--open"), "harbour")
}
