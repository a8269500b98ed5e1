package api

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var (
	admin  = Token{Name: "ops", Role: Admin, Secret: "admin-0123456789abcdef"}
	viewer = Token{Name: "wall", Role: ReadOnly, Secret: "viewer-0123456789abcdef"}
)

// A fixture is a broker with its API on loopback.
type fixture struct {
	*Handler
	t      *testing.T
	client Client
	mqtt   string
}

func newFixture(t *testing.T) *fixture {
	store, err := sqlite.Open(filepath.Join(t.TempDir(), "audit.db"))
	require.NoError(t, err)
	return fixtureOn(t, store, "")
}

// postgresURL is patient, since a busy machine can take seconds over a connection.
func postgresURL(t *testing.T) string { return pgtest.URL(t) + "&connect_timeout=60" }

func sharedFixture(t *testing.T, url, node string) *fixture {
	store, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	return fixtureOn(t, store, node)
}

func onBothEngines(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("sqlite", func(t *testing.T) { test(t, newFixture(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, sharedFixture(t, postgresURL(t), "a")) })
}

func fixtureOn(t *testing.T, store *storage.Store, node string) *fixture {
	t.Cleanup(func() { store.Close() })
	quiet := slog.New(slog.DiscardHandler)
	server, hook, allow := mqtt.New(&mqtt.Options{Logger: quiet}), new(plugin.Hook), new(auth.AllowHook)
	require.NoError(t, server.AddHook(hook, &plugin.Options{Server: server, Store: store, Node: node, Presence: &plugin.Presence{ACL: allow}}))
	require.NoError(t, server.AddHook(allow, nil))
	tcp := listeners.NewTCP(listeners.Config{ID: "tcp", Address: "127.0.0.1:0"})
	require.NoError(t, server.AddListener(tcp))
	require.NoError(t, server.Serve())
	t.Cleanup(func() { server.Close() })

	h := New(Options{Hook: hook, Store: store, Locks: newManager(t), Log: quiet})
	web := httptest.NewServer(h)
	t.Cleanup(web.Close)
	t.Cleanup(h.Close)
	return &fixture{Handler: h, t: t, client: Client{URL: web.URL, HTTP: web.Client()}, mqtt: tcp.Address()}
}

func newManager(t testing.TB) *lock.Manager {
	m, err := lock.NewManager(t.Context(), lock.NewMemory(nil, nil, 0))
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

func request(name, owner string, wait time.Duration) lock.Request {
	return lock.Request{Name: name, Claimant: lock.Claimant{Owner: owner}, TTL: time.Minute, Wait: wait}
}

func (f *fixture) take(name, owner string) lock.Grant {
	g, err := f.client.Acquire(f.t.Context(), request(name, owner, 0))
	require.NoError(f.t, err)
	return g
}

// queue puts owner in line, and returns where the outcome will be sent.
func (f *fixture) queue(ctx context.Context, name, owner string) <-chan error {
	before, outcome := f.locks.Stats().Waiting, make(chan error, 1)
	go func() {
		_, err := f.client.Acquire(ctx, request(name, owner, time.Minute))
		outcome <- err
	}()
	f.waiting(before + 1)
	return outcome
}

func (f *fixture) waiting(n int) {
	require.Eventually(f.t, func() bool { return f.locks.Stats().Waiting == n }, mqtttest.Patience, time.Millisecond)
}

func (f *fixture) connect(id string) *mqtttest.Client {
	conn, err := net.Dial("tcp", f.mqtt)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	c, err := mqtttest.Connect(conn, mqtttest.Hello{ID: id, Keepalive: 120})
	require.NoError(f.t, err)
	require.NoError(f.t, c.Ping())
	return c
}

// timeOut has a client connect and then be dropped for its silence.
func (f *fixture) timeOut(id string) {
	c := f.connect(id)
	require.NoError(f.t, f.client.SetTimeout(f.t.Context(), id, time.Millisecond))
	_, _ = io.Copy(io.Discard, c) // until the broker closes it
}

// settle waits until the audit has all that happened, with so many sessions open.
func (f *fixture) settle(open int) {
	require.Eventually(f.t, func() bool {
		stats := f.hook.Stats()
		return stats.Sessions == open && stats.Devices[storage.Online] == open && f.hook.Health().Queued == 0
	}, mqtttest.Patience, time.Millisecond)
}

// local returns a request as a program on this machine would make it.
func local(method, route, body string) *http.Request {
	r := httptest.NewRequest(method, "http://127.0.0.1:8183"+Prefix+route, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:50000"
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func get[T any](f *fixture, route string) (answer T) {
	f.t.Helper()
	w := serve(f, local(http.MethodGet, route, ""))
	require.Equal(f.t, http.StatusOK, w.Code, "%.100s: %s", route, w.Body)
	require.NoError(f.t, json.Unmarshal(w.Body.Bytes(), &answer))
	return answer
}

// refusal returns the error in an answer, or the zero Error after a success.
func refusal(t *testing.T, w *httptest.ResponseRecorder) Error {
	t.Helper()
	if w.Code < http.StatusMultipleChoices {
		return Error{}
	}
	body := errorBody{&Error{Status: w.Code}}
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &body))
	conforms(t, loadSpec(t).Components.Schemas["Error"], w.Body.Bytes())
	return *body.Error
}
