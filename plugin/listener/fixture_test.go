package listener

import (
	"bytes"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/broker"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(stormEnv); url != "" {
		storm(url)
		return
	}
	goleak.VerifyTestMain(m)
}

var schemes = []string{"tcp", "tls", "ws", "wss", "unix"}

// A fixture is a running server with one listener of each scheme.
type fixture struct {
	t      testing.TB
	server *mqtt.Server
	watch  *plugin.Hook
	addrs  map[string]net.Addr
	log    logBuffer
	stop   func()
}

type setup struct {
	limits  Limits
	origins []string
	proxies []netip.Prefix
	watch   *plugin.Options // nil for no keepwatch hook
	login   func(*mqtt.Client) bool
	tcp     *Listener          // in place of the usual one
	hooks   []mqtt.Hook        // added before the one that lets everyone in
	prepare func(*mqtt.Server) // runs just before it serves
	lean    bool               // serve with Serve
}

func start(t testing.TB, s setup) *fixture {
	b := &fixture{t: t, addrs: make(map[string]net.Addr)}
	var all []*Listener
	for _, scheme := range schemes {
		c := Config{Address: "127.0.0.1:0", ProxyProtocol: s.proxies}
		if scheme == "unix" {
			c = Config{Address: socketPath(t), Unix: true}
		}
		if scheme == "tls" || scheme == "wss" {
			c.TLS = mqtttest.ServerTLS()
		}
		if strings.HasPrefix(scheme, "ws") {
			c.WebSocket, c.Origins = true, s.origins
		}
		l := s.tcp
		if l == nil || scheme != "tcp" {
			var err error
			l, err = Listen(c)
			require.NoError(t, err)
		}
		all, b.addrs[l.ID()] = append(all, l), l.Addr()
	}

	b.server = mqtt.New(&mqtt.Options{InlineClient: true, Logger: slog.New(slog.NewTextHandler(&b.log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	require.NoError(t, Attach(b.server, s.limits, all...))
	for _, h := range s.hooks {
		require.NoError(t, b.server.AddHook(h, nil))
	}
	require.NoError(t, b.server.AddHook(&loginHook{check: s.login}, nil))
	b.watch = new(plugin.Hook)
	if s.watch != nil {
		s.watch.Server = b.server
		require.NoError(t, b.server.AddHook(b.watch, s.watch))
	}
	if s.prepare != nil {
		s.prepare(b.server)
	}
	if s.lean {
		require.NoError(t, Serve(b.server))
	} else {
		require.NoError(t, b.server.Serve())
	}
	b.stop = sync.OnceFunc(func() {
		require.NoError(t, b.watch.Stop())
		require.NoError(t, b.server.Close())
	})
	t.Cleanup(b.stop)
	return b
}

// socketPath is short whatever the test is called, as a socket's has to be.
func socketPath(t testing.TB) string {
	dir, err := os.MkdirTemp("", "kw") //nolint:usetesting // see above
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "mqtt.sock")
}

func (b *fixture) url(scheme string) string { return scheme + "://" + b.addrs[scheme].String() }

func (b *fixture) keep(c net.Conn, err error) net.Conn {
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = c.Close() })
	return c
}

// mute opens a bare socket to a listener.
func (b *fixture) mute(scheme string) net.Conn {
	return b.keep(net.Dial(b.addrs[scheme].Network(), b.addrs[scheme].String()))
}

func (b *fixture) dial(scheme string) net.Conn { return b.keep(mqtttest.Dial(b.url(scheme))) }

func (b *fixture) connect(scheme string, h mqtttest.Hello) *mqtttest.Client {
	c, err := mqtttest.Connect(b.dial(scheme), h)
	require.NoError(b.t, err)
	return c
}

// refusal returns the code in the CONNACK of a client that is turned away.
func (b *fixture) refusal(scheme string, h mqtttest.Hello) byte {
	c, err := mqtttest.Connect(b.dial(scheme), h)
	require.Error(b.t, err)
	require.Empty(b.t, requireClosed(b.t, c))
	return c.Connack.ReasonCode
}

func (b *fixture) awaitSockets(n int) {
	require.Eventually(b.t, func() bool { return broker.Of(b.server).Sockets() == n }, mqtttest.Patience, time.Millisecond)
}

// requireClosed reads until the broker hangs up, and returns what came.
func requireClosed(t testing.TB, c net.Conn) []byte {
	var got bytes.Buffer
	_ = c.SetReadDeadline(time.Now().Add(mqtttest.Patience))
	_, err := got.ReadFrom(c)
	require.False(t, os.IsTimeout(err), "the connection is still open")
	return got.Bytes()
}

type loginHook struct {
	mqtt.HookBase
	check func(*mqtt.Client) bool
}

func (*loginHook) Provides(call byte) bool {
	return call == mqtt.OnConnectAuthenticate || call == mqtt.OnACLCheck
}

func (*loginHook) OnACLCheck(*mqtt.Client, string, bool) bool { return true }

func (h *loginHook) OnConnectAuthenticate(cl *mqtt.Client, _ packets.Packet) bool {
	return h.check == nil || h.check(cl)
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
