package dashboard_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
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
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/plugin/dashboard"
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
	hook      *plugin.Hook
	guard     api.Guard
	locks     *lock.Manager
	unplugged atomic.Bool
	diskFull  atomic.Bool // for MQTT state
}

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
	server, hook, allow := mqtt.New(&mqtt.Options{Logger: quiet}), new(plugin.Hook), new(auth.AllowHook)
	require.NoError(t, server.AddHook(hook, &plugin.Options{
		Server: server, Store: store, Node: node, Locks: true, Presence: &plugin.Presence{ACL: allow},
		Rules: []plugin.Rule{
			{ClientID: "meter-*", Group: "harbour"},
			{ClientID: "pump-*", Group: "north-field"},
			{ClientID: "soil-*", Group: "orchard", WakeEvery: time.Hour},
			{ClientID: "cam-*", Group: "depot", PublishEvery: time.Second, Grace: time.Millisecond},
		},
	}))
	require.NoError(t, server.AddHook(allow, nil))
	tcp := listeners.NewTCP(listeners.Config{ID: "tcp", Address: "127.0.0.1:0"})
	require.NoError(t, server.AddListener(tcp))
	require.NoError(t, server.Serve())
	t.Cleanup(func() { server.Close() })

	s, mux := &site{t: t, hook: hook, mqtt: tcp.Address(), locks: hook.Locks()}, http.NewServeMux()
	mux.Handle(api.Prefix, api.New(api.Options{Hook: hook, Store: store, Locks: s.locks, Persistence: s.persistenceErr, Guard: &s.guard, Log: quiet}))
	mux.Handle("/", s.guard.Public(dashboard.Handler()))
	web := httptest.NewServer(http.StripPrefix("/fleet", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.unplugged.Load() {
			panic(http.ErrAbortHandler)
		}
		mux.ServeHTTP(w, r)
	})))
	t.Cleanup(web.Close)
	s.url = web.URL + "/fleet/"
	return s
}

func (s *site) persistenceErr() error {
	if s.diskFull.Load() {
		return errors.New("disk full")
	}
	return nil
}

func (s *site) connect(id string) *mqtttest.Client {
	conn, err := net.Dial("tcp", s.mqtt)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	c, err := mqtttest.Connect(conn, mqtttest.Hello{ID: id, Keepalive: 120})
	require.NoError(s.t, err)
	return c
}

// A history writes what an earlier broker saw. Its times are how long ago.
type history struct {
	run *storage.Run
	now time.Time
}

// session records one, and leaves its device in state.
func (h *history) session(id string, from, to time.Duration, reason storage.EndReason, state storage.State) {
	s := storage.Session{
		ID: h.run.NextSessionID(), ClientID: id, Username: "field", Listener: "tcp", Protocol: storage.MQTT311,
		Keepalive: 10 * time.Second, Timeout: 15 * time.Second, LastPacket: "PUBLISH",
		ConnectedAt: h.now.Add(-from), LastSeenAt: h.now.Add(-to), EndedAt: h.now.Add(-to), Duration: from - to, EndReason: reason,
	}
	if strings.HasPrefix(id, "pump-") {
		s.Group = "north-field"
	}
	s.RemoteAddr = fmt.Sprintf("10.0.4.%d:%d", s.ID%250+1, 40000+s.ID%9973)
	switch reason {
	case storage.EndDisconnect:
		s.Sleep = 90 * time.Minute
	case storage.EndTimeout:
		s.LastSeenAt = s.EndedAt.Add(-s.Timeout)
		h.run.TimedOut(storage.Timeout{
			SessionID: s.ID, ClientID: id, RemoteAddr: s.RemoteAddr, Kind: storage.KindKeepalive, Limit: s.Timeout, Silence: s.Timeout,
			LastPacket: s.LastPacket, LastSeenAt: s.LastSeenAt, TimedOutAt: s.EndedAt, Enforced: true,
		})
	}
	h.run.Ended(s)
	h.run.DeviceChanged(storage.Device{
		ClientID: id, State: state, Reason: reason, Since: s.EndedAt, Seq: s.ID,
		SessionID: s.ID, Username: s.Username, RemoteAddr: s.RemoteAddr, LastSeenAt: s.LastSeenAt,
	})
}

// newFleet returns a site with a day of history: 124 devices online, 2 stale,
// 11 sleeping, 1 overdue, and 4 pumps still offline after 12 went silent together.
func newFleet(t testing.TB) *site {
	const day, failure = 25 * time.Hour, 17 * time.Minute
	var returning []string
	s := newSite(t, func(h *history) {
		random := rand.New(rand.NewPCG(1, 2))
		within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		// roughDay drops a device now and then, and returns when it last came back.
		roughDay := func(id string, until time.Duration) time.Duration {
			from := day
			for to := from - within(14*time.Hour); to > until; to = from - within(14*time.Hour) {
				h.session(id, from, to, storage.EndTimeout, storage.Offline)
				from = to - within(min(40*time.Minute, to-until))
			}
			return from
		}
		comeBack := func(id string, from time.Duration) {
			h.session(id, from, 0, storage.EndShutdown, storage.Offline)
			returning = append(returning, id)
		}
		h.run.Stalled(storage.Stall{EndedAt: h.now.Add(-9 * time.Hour), Duration: 35 * time.Minute})
		for i := range 118 {
			id := fmt.Sprintf("meter-%03d", i)
			if i >= 116 {
				id = fmt.Sprintf("cam-gate-%d", i-115)
			}
			comeBack(id, roughDay(id, 0))
		}
		for i := range 12 {
			id := fmt.Sprintf("pump-%02d", i)
			h.session(id, roughDay(id, time.Hour), failure+within(3*time.Second), storage.EndTimeout, storage.Offline)
			if i%3 != 0 {
				comeBack(id, 9*time.Minute)
			}
		}
		for i := range 12 {
			state, last := storage.Sleeping, 2*time.Minute+within(30*time.Minute)
			if i == 7 {
				state, last = storage.Overdue, 4*time.Hour
			}
			for at := last + day; at >= last; at -= time.Hour {
				h.session(fmt.Sprintf("soil-%02d", i), at+time.Minute, at, storage.EndDisconnect, state)
			}
		}
	})
	for _, id := range returning {
		s.connect(id)
	}
	return s
}
