package alert_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// gate refuses the password "wrong", and hides everything from the client "blind".
type gate struct{ mqtt.HookBase }

func (*gate) Provides(b byte) bool { return b == mqtt.OnConnectAuthenticate || b == mqtt.OnACLCheck }

func (*gate) OnConnectAuthenticate(_ *mqtt.Client, pk packets.Packet) bool {
	return string(pk.Connect.Password) != "wrong"
}

func (*gate) OnACLCheck(cl *mqtt.Client, _ string, _ bool) bool { return cl.ID != "blind" }

// A broker is a real one on pipes, with an alerter.
type broker struct {
	*plugin.Hook
	t       testing.TB
	server  *mqtt.Server
	alerter *alert.Alerter
	pipes   *mqtttest.Pipes
	stop    func()
}

func start(t testing.TB, hook plugin.Options, opts alert.Options) *broker {
	t.Helper()
	b := &broker{Hook: new(plugin.Hook), t: t, pipes: mqtttest.NewPipes()}
	b.server = mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler), InlineClient: true})
	hook.Server, hook.Presence = b.server, &plugin.Presence{ACL: new(gate)}
	require.NoError(t, b.server.AddHook(new(gate), nil))
	require.NoError(t, b.server.AddHook(b.Hook, &hook))
	var err error
	b.alerter, err = alert.Start(b.Hook, opts)
	require.NoError(t, err)
	l, err := listener.Over(listener.Config{}, b.pipes)
	require.NoError(t, err)
	require.NoError(t, listener.Attach(b.server, listener.Limits{}, l))
	require.NoError(t, listener.Serve(b.server))
	b.stop = sync.OnceFunc(func() {
		require.NoError(t, b.alerter.Close())
		require.NoError(t, b.server.Close())
	})
	t.Cleanup(b.stop)
	return b
}

func (b *broker) hello(h mqtttest.Hello) *mqtttest.Client {
	b.t.Helper()
	c, err := mqtttest.Connect(b.pipes.Dial(), h)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { c.Close() })
	return c
}

func (b *broker) connect(id string) *mqtttest.Client { return b.hello(mqtttest.Hello{ID: id}) }

// lose has devices connect, and then lose their connections.
func (b *broker) lose(ids ...string) {
	for _, id := range ids {
		b.connect(id).Close()
	}
}

func open(t testing.TB, db string) *storage.Store {
	openDB := func() (*storage.Store, error) { return sqlite.Open(db) }
	if strings.HasPrefix(db, "postgres") {
		openDB = func() (*storage.Store, error) { return postgres.Open(t.Context(), db) }
	}
	store, err := openDB()
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func newFile(t testing.TB) string { return filepath.Join(t.TempDir(), "keepwatch.db") }

// A phone is a receiver.
type phone chan alert.Alert

func newPhone() phone { return make(phone, 1000) }

func (phone) Name() string { return "phone" }

func (p phone) Send(_ context.Context, a alert.Alert) error {
	p <- a
	return nil
}

// gets returns options with one entry, which has p as its receiver.
func (p phone) gets(e alert.Entry) alert.Options {
	e.Name, e.Receivers = "on-call", []alert.Receiver{p}
	return alert.Options{Entries: []alert.Entry{e}, Location: time.UTC}
}

// next returns the next message, which must contain a text.
func (p phone) next(t testing.TB, text string) alert.Alert {
	t.Helper()
	select {
	case a := <-p:
		require.Contains(t, a.Message(), text)
		return a
	case <-time.After(mqtttest.Patience):
		require.FailNow(t, "no alert", "want one with %q", text)
		return alert.Alert{}
	}
}

// quietFor is for tests on a fake clock.
func (p phone) quietFor(t testing.TB, d time.Duration) {
	t.Helper()
	select {
	case a := <-p:
		require.FailNow(t, "an alert too many", a.Message())
	case <-time.After(d):
	}
}
