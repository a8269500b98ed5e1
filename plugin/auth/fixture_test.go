package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

type hello = mqtttest.Hello

func file(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// entry returns a line of a password file, with a new salt.
func entry(user, password string, iterations int) string {
	salt, encode := []byte(rand.Text()[:12]), base64.StdEncoding.EncodeToString
	sum, _ := pbkdf2.Key(sha512.New, password, salt, iterations, sha512.Size)
	return fmt.Sprintf("%s:$7$%d$%s$%s\n", user, iterations, encode(salt), encode(sum))
}

// users returns a password file in which every password is "secret".
func users(t testing.TB, names ...string) string {
	var text string
	for _, name := range names {
		text += entry(name, "secret", 101)
	}
	return file(t, text)
}

func as(user, id string) hello {
	if user == "" {
		return hello{ID: id}
	}
	return hello{ID: id, Username: user, Password: "secret"}
}

func load(t testing.TB, c Config) *Rules {
	rules, err := Load(c)
	require.NoError(t, err)
	return rules
}

// A kind is a kind of listener.
type kind string

const (
	ours   kind = "keepwatch"
	mochis kind = "mochi"
)

// onBoth runs a test once for each kind of listener.
func onBoth(t *testing.T, test func(*testing.T, kind)) {
	for _, k := range []kind{ours, mochis} {
		t.Run(string(k), func(t *testing.T) { test(t, k) })
	}
}

// A broker is mochi with this hook and keepwatch's.
type broker struct {
	t      testing.TB
	kind   kind
	server *mqtt.Server
	auth   *Hook
	watch  *plugin.Hook

	plain, secure *listener.Listener // if the kind is ours
	nextTLS       atomic.Pointer[tls.Config]
	ends          ends
	served        sync.WaitGroup
}

// ends is a hook that tells when a connection on our listener is over.
type ends struct {
	mqtt.HookBase
	byAddress sync.Map // of channels to close
}

func (*ends) Provides(call byte) bool { return call == mqtt.OnDisconnect }

func (e *ends) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if done, ok := e.byAddress.LoadAndDelete(cl.Net.Remote); ok {
		close(done.(chan struct{}))
	}
}

func start(t testing.TB, k kind, c Config) *broker {
	b := &broker{t: t, kind: k, auth: new(Hook), watch: new(plugin.Hook)}
	b.server = mqtt.New(&mqtt.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, b.server.AddHook(b.auth, &Options{Server: b.server, Rules: load(t, c)}))
	require.NoError(t, b.server.AddHook(b.watch, &plugin.Options{Server: b.server}))
	if k == ours {
		b.listen()
	} else {
		require.NoError(t, b.server.Serve())
	}
	t.Cleanup(func() {
		b.served.Wait()
		_ = b.server.Close()
	})
	return b
}

func (b *broker) listen() {
	secure := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return b.nextTLS.Load(), nil }}
	var err error
	b.plain, err = listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	require.NoError(b.t, err)
	b.secure, err = listener.Listen(listener.Config{Address: "127.0.0.1:0", TLS: secure})
	require.NoError(b.t, err)
	require.NoError(b.t, b.server.AddHook(&b.ends, nil))
	require.NoError(b.t, listener.Attach(b.server, listener.Limits{}, b.plain, b.secure))
	require.NoError(b.t, listener.Serve(b.server))
}

func (b *broker) dialTo(address net.Addr) net.Conn {
	conn, err := net.Dial("tcp", address.String())
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// pair returns the two ends of a TCP connection.
func (b *broker) pair() (near, far net.Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b.t, err)
	defer ln.Close()
	near = b.dialTo(ln.Addr())
	far, err = ln.Accept()
	require.NoError(b.t, err)
	return near, far
}

type wrapped struct{ net.Conn }

func (w wrapped) NetConn() net.Conn { return w.Conn }

// open returns a socket, on which the broker speaks TLS unless secure is nil,
// and a channel that is closed when the session on it has ended.
func (b *broker) open(secure *tls.Config) (net.Conn, <-chan struct{}) {
	done := make(chan struct{})
	if b.kind == ours {
		ln := b.plain
		if secure != nil {
			ln = b.secure
			b.nextTLS.Store(secure)
		}
		conn := b.dialTo(ln.Addr())
		b.ends.byAddress.Store(conn.LocalAddr().String(), done)
		return conn, done
	}
	near, far := b.pair()
	if secure != nil {
		far = wrapped{tls.Server(far, secure)}
	}
	b.served.Go(func() {
		defer close(done)
		_ = b.server.EstablishConnection("test", far)
	})
	return near, done
}

func (b *broker) dial() net.Conn {
	conn, _ := b.open(nil)
	return conn
}

func (b *broker) connect(h hello) *mqtttest.Client { return connect(b.t, b.dial(), h) }

func connect(t testing.TB, conn net.Conn, h hello) *mqtttest.Client {
	c, err := mqtttest.Connect(conn, h)
	require.NoError(t, err)
	require.NoError(t, c.Ping()) // the session is established
	return c
}

// visit connects, calls f, and loses the connection.
func (b *broker) visit(h hello, f func(*mqtttest.Client)) {
	near, done := b.open(nil)
	f(connect(b.t, near, h))
	_ = near.Close()
	<-done
}

// answer returns the CONNACK code for h.
func answer(t testing.TB, conn net.Conn, h hello) byte {
	c, err := mqtttest.Start(conn, h)
	require.NoError(t, err)
	ack, err := c.Expect(packets.Connack)
	require.NoError(t, err)
	return ack.ReasonCode
}

// topicsUntil returns the topics that c is sent before last.
func topicsUntil(t testing.TB, c *mqtttest.Client, last string) (topics []string) {
	for {
		pk, err := c.Receive()
		require.NoError(t, err)
		if pk.TopicName == last {
			return topics
		}
		topics = append(topics, pk.TopicName)
	}
}

// received returns the topics that c, which can read "end", has been sent.
func (b *broker) received(c *mqtttest.Client) []string {
	require.NoError(b.t, b.server.Publish("end", nil, false, 0))
	return topicsUntil(b.t, c, "end")
}
