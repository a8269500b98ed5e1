package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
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

// A broker is mochi with this hook and keepwatch's.
type broker struct {
	t      testing.TB
	server *mqtt.Server
	auth   *Hook
	watch  *plugin.Hook
	served sync.WaitGroup
	dial   func() net.Conn
}

func start(t testing.TB, c Config) *broker {
	b := &broker{t: t, auth: new(Hook), watch: new(plugin.Hook)}
	b.server = mqtt.New(&mqtt.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, b.server.AddHook(b.auth, &Options{Server: b.server, Rules: load(t, c)}))
	require.NoError(t, b.server.AddHook(b.watch, &plugin.Options{Server: b.server}))
	require.NoError(t, b.server.Serve())
	b.dial = func() net.Conn {
		near, far := b.pair()
		b.serve(far)
		return near
	}
	t.Cleanup(func() {
		b.served.Wait()
		_ = b.server.Close()
	})
	return b
}

// pair returns the two ends of a TCP connection.
func (b *broker) pair() (near, far net.Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b.t, err)
	defer ln.Close()
	near, err = net.Dial("tcp", ln.Addr().String())
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = near.Close() })
	far, err = ln.Accept()
	require.NoError(b.t, err)
	return near, far
}

// serve returns a channel that is closed when mochi is done with conn.
func (b *broker) serve(conn net.Conn) <-chan struct{} {
	done := make(chan struct{})
	b.served.Go(func() {
		defer close(done)
		_ = b.server.EstablishConnection("test", conn)
	})
	return done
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
	near, far := b.pair()
	done := b.serve(far)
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
