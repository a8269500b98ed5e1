package dashboard_test

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/plugin/dashboard"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestMain(m *testing.M) {
	defer pgtest.Close()
	m.Run()
}

var quiet = slog.New(slog.DiscardHandler)

// A site is a broker with its API and dashboard, under a prefix.
type site struct {
	t         testing.TB
	url, mqtt string
	store     *storage.Store
	node      string
	server    *mqtt.Server
	hook      *plugin.Hook
	guard     api.Guard
	handler   atomic.Pointer[http.ServeMux]
	hindrance atomic.Pointer[hindrance]
	diskFull  atomic.Bool // for MQTT state
	hookDown  atomic.Bool // a webhook
}

// A hindrance meets each request for a route, or for any if that is "", before the broker does.
type hindrance struct {
	route string
	meet  func(*http.Request)
}

func away(*http.Request) { panic(http.ErrAbortHandler) }

func hung(r *http.Request) {
	<-r.Context().Done()
	away(r)
}

// heldUntil delays requests until release is closed.
func heldUntil(release <-chan struct{}) func(*http.Request) {
	return func(r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}
}

func (s *site) hinder(route string, meet func(*http.Request)) {
	s.hindrance.Store(&hindrance{route, meet})
}
func (s *site) mend() { s.hindrance.Store(nil) }

// newSite starts a broker on an audit to which past, unless nil, has given a history.
func newSite(t testing.TB, past func(*history)) *site {
	store, err := sqlite.Open(filepath.Join(t.TempDir(), "audit.db"))
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	if past != nil {
		run, err := store.StartRun(t.Context(), storage.RunOptions{Logger: quiet})
		require.NoError(t, err)
		past(&history{run, time.Now()})
		require.NoError(t, run.Stop(t.Context()))
	}
	return siteOn(t, store, "")
}

// sharedSite starts one of the brokers on the PostgreSQL at url.
func sharedSite(t testing.TB, url, node string) *site {
	store, err := postgres.Open(t.Context(), url+"&connect_timeout=60")
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return siteOn(t, store, node)
}

func siteOn(t testing.TB, store *storage.Store, node string) *site {
	s := &site{t: t, store: store, node: node}
	s.start()
	t.Cleanup(func() { s.server.Close() })
	web := httptest.NewServer(http.StripPrefix("/fleet", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route, isAPI := strings.CutPrefix(r.URL.Path, api.Prefix)
		if h := s.hindrance.Load(); h != nil && isAPI && (h.route == "" || h.route == route) {
			h.meet(r)
		}
		s.handler.Load().ServeHTTP(w, r)
	})))
	t.Cleanup(web.Close)
	s.url = web.URL + "/fleet/"
	return s
}

// groups has the group of the devices whose ids start with each word and a hyphen.
var groups = map[string]string{"meter": "harbour", "pump": "north-field", "soil": "orchard", "cam": "depot"}

func (s *site) start() {
	allow := new(auth.AllowHook)
	s.server, s.hook = mqtt.New(&mqtt.Options{Logger: quiet}), new(plugin.Hook)
	rules := []plugin.Rule{
		{ClientID: "soil-*", WakeEvery: time.Hour},
		{ClientID: "cam-*", PublishEvery: time.Second, Grace: time.Millisecond},
		{ClientID: "hub", Children: "zigbee/+", PublishEvery: time.Hour},
	}
	for word, group := range groups {
		rules = append(rules, plugin.Rule{ClientID: word + "-*", Group: group})
	}
	require.NoError(s.t, s.server.AddHook(s.hook, &plugin.Options{
		Server: s.server, Store: s.store, Node: s.node, Locks: true, Presence: &plugin.Presence{ACL: allow}, Rules: rules,
	}))
	require.NoError(s.t, s.server.AddHook(allow, nil))
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	require.NoError(s.t, s.server.AddListener(listeners.NewNet("tcp", socket)))
	require.NoError(s.t, s.server.Serve())
	s.mqtt = socket.Addr().String()

	mux := http.NewServeMux()
	mux.Handle(api.Prefix, api.New(api.Options{
		Hook: s.hook, Store: s.store, Locks: s.hook.Locks(), Persistence: s.persistenceErr, Alerts: s.delivery,
		MQTTAddr: socket.Addr(), Guard: &s.guard, Log: quiet,
	}))
	mux.Handle("/", s.guard.Public(dashboard.Handler()))
	s.handler.Store(mux)
}

// list gives the broker an inventory.
func (s *site) list(csv string) {
	inv, err := inventory.Read(strings.NewReader(csv))
	require.NoError(s.t, err)
	require.NoError(s.t, s.hook.SetInventory(inv))
}

func (s *site) persistenceErr() error {
	if s.diskFull.Load() {
		return errors.New("disk full")
	}
	return nil
}

func (s *site) delivery() alert.Health {
	r := alert.ReceiverHealth{Entry: "on-call", Receiver: "webhook"}
	if s.hookDown.Load() {
		r.FailingSince, r.Error = time.Now(), "connection refused"
	}
	return alert.Health{Receivers: []alert.ReceiverHealth{r}}
}

func (s *site) connect(id string) *mqtttest.Client {
	conn, err := net.Dial("tcp", s.mqtt)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	c, err := mqtttest.Connect(conn, mqtttest.Hello{ID: id, Keepalive: 120})
	require.NoError(s.t, err)
	return c
}
