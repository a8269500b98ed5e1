package listener

import (
	"log/slog"
	"net"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	mochiauth "github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/hooks/storage/bolt"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func TestTheInlineClientPublishesAndSubscribes(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		c := b.connect(hello{ID: "device", Will: "up/will"})
		publish(t, c, retained("up/kept", "old", 1))
		heard := make(chan string, 10)
		hear := func(_ *mqtt.Client, _ packets.Subscription, pk packets.Packet) {
			heard <- pk.Origin + ":" + string(pk.Payload)
		}
		require.NoError(t, b.server.Subscribe("up/+", 1, hear))
		assert.Equal(t, "device:old", <-heard)
		publish(t, c, retained("up/kept", "new", 2))
		assert.Equal(t, "device:new", <-heard)
		require.NoError(t, b.server.Unsubscribe("up/+", 1))
		require.NoError(t, b.server.Subscribe("up/+", 2, hear))
		assert.Equal(t, "device:new", <-heard)

		payload := []byte("kept")
		require.NoError(t, b.server.Publish("down", payload, true, 1))
		copy(payload, "lost")
		require.NoError(t, c.Subscribe("down", 1))
		require.NoError(t, b.server.Publish("down", []byte("live"), false, 1))
		assert.Equal(t, []string{"kept", "live"}, drain(t, c))

		b.leave(c)
		assert.Equal(t, "device:device", <-heard)
		assert.Empty(t, heard)
	})
}

func TestPacketsCanBeInjectedAndWrittenForAClient(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		c, other := b.connect(hello{ID: "device"}), b.connect(hello{ID: "other"})
		publish(t, other, retained("t", "kept", 1))
		cl, ok := b.server.Clients.Get("device")
		require.True(t, ok)
		require.NoError(t, cl.WritePacket(mqtttest.Message("direct", "written", 0)))
		assert.Equal(t, []string{"written"}, drain(t, c))

		subscribe := mqtttest.Subscription("t", 0)
		require.NoError(t, b.server.InjectPacket(cl, subscribe))
		for range 2 { // SUBACK and the retained message, in either order
			pk, err := c.Next()
			require.NoError(t, err)
			assert.True(t, pk.FixedHeader.Type == packets.Suback || string(pk.Payload) == "kept")
		}
		require.NoError(t, b.server.InjectPacket(cl, mqtttest.Message("t", "injected", 0)))
		publish(t, other, mqtttest.Message("t", "live", 1))
		assert.Equal(t, []string{"injected", "live"}, drain(t, c))
		assert.EqualValues(t, 1, atomic.LoadInt64(&b.server.Info.Subscriptions))

		subscribe.FixedHeader.Type = packets.Unsubscribe
		require.NoError(t, b.server.InjectPacket(cl, subscribe))
		publish(t, other, mqtttest.Message("t", "unheard", 1))
		_, err := c.Expect(packets.Unsuback)
		require.NoError(t, err)
		assert.Empty(t, drain(t, c))
		assert.Zero(t, b.dropped())
	})
}

func TestDisconnectClientTellsOnlyMQTT5AndKeepsTheWill(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		watcher := b.subscriber("watcher", "will", 0)
		for version, told := range map[byte]int{4: 0, 5: 1} {
			c := b.connect(hello{ID: "c", Version: version, Will: "will"})
			cl, _ := b.server.Clients.Get("c")
			_ = b.server.DisconnectClient(cl, packets.ErrBanned)
			rest, err := c.Rest(time.Minute)
			require.NoError(t, err)
			require.Len(t, rest, told)
			if told > 0 {
				assert.Equal(t, packets.ErrBanned.Code, rest[0].ReasonCode)
			}
			assert.Equal(t, []string{"c"}, drain(t, watcher))
			assert.Equal(t, packets.ErrBanned, cl.StopCause())
			_, listed := b.server.Clients.Get("c")
			assert.False(t, listed)
		}
	})
}

func TestSysAndClientsWhicheverWayTheServerIsStarted(t *testing.T) {
	topics := map[bool]map[string]bool{}
	for _, lean := range []bool{false, true} {
		b := start(t, setup{lean: lean})
		b.connect("tcp", hello{ID: "away", Resume: true, Username: "u"}).Close()
		b.awaitSockets(0)
		away, listed := b.server.Clients.Get("away")
		require.Equal(t, !lean, listed)
		if listed {
			assert.True(t, away.Closed())
			assert.Equal(t, "u", string(away.Properties.Username))
		}

		c := b.connect("tcp", hello{ID: "c"})
		require.NoError(t, c.Subscribe("$SYS/#", 0))
		topics[lean] = map[string]bool{}
		for counted := false; !counted; {
			pk, err := c.Receive()
			require.NoError(t, err)
			topics[lean][pk.TopicName] = true
			counted = !pk.FixedHeader.Retain && pk.TopicName == "$SYS/broker/clients/connected" && string(pk.Payload) == "1"
		}
	}
	assert.Equal(t, topics[false], topics[true])
}

// onMochi connects a client through mochi's own loop.
func (b *bubble) onMochi(h hello) *client {
	near, far := net.Pipe()
	go func() { _ = b.server.EstablishConnection("mochi", far) }()
	c, err := mqtttest.Connect(near, h)
	require.NoError(b.t, err)
	return c
}

func TestBothKindsOfListenerShareMessagesAndSessions(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		ours := b.subscriber("ours", "up", 1)
		publish(t, ours, retained("down", "kept", 1))
		theirs := b.onMochi(hello{ID: "mover", Resume: true})
		require.NoError(t, theirs.Subscribe("down", 1))
		assert.Equal(t, []string{"kept"}, drain(t, theirs))
		publish(t, theirs, mqtttest.Message("up", "up", 1))
		assert.Equal(t, []string{"up"}, drain(t, ours))

		for _, connect := range []func(hello) *client{b.connect, b.onMochi, b.connect} {
			b.leave(theirs)
			publish(t, ours, mqtttest.Message("down", "queued", 1))
			theirs = connect(hello{ID: "mover", Resume: true})
			assert.True(t, theirs.Connack.SessionPresent)
			assert.Equal(t, []string{"queued"}, drain(t, theirs))
			publish(t, ours, mqtttest.Message("down", "live", 1))
			assert.Equal(t, []string{"live"}, drain(t, theirs))
		}
		synctest.Wait()
		assert.EqualValues(t, 2, atomic.LoadInt64(&b.server.Info.Subscriptions))
	})
}

func TestMochisAuthAndStorageHooksWork(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.bolt")
	run := func(script func(connect func(hello) (*client, error))) {
		server := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)})
		l, err := Listen(Config{Address: "127.0.0.1:0"})
		require.NoError(t, err)
		require.NoError(t, Attach(server, Limits{}, l))
		require.NoError(t, server.AddHook(new(mochiauth.Hook), &mochiauth.Options{Ledger: &mochiauth.Ledger{
			Auth: mochiauth.AuthRules{{Username: "u", Password: "p", Allow: true}},
			ACL:  mochiauth.ACLRules{{Filters: mochiauth.Filters{"secret": mochiauth.Deny}}},
		}}))
		require.NoError(t, server.AddHook(new(bolt.Hook), &bolt.Options{Path: path}))
		require.NoError(t, Serve(server))
		defer server.Close()
		script(func(h hello) (*client, error) {
			conn, err := net.Dial("tcp", l.Addr().String())
			require.NoError(t, err)
			t.Cleanup(func() { conn.Close() })
			return mqtttest.Connect(conn, h)
		})
	}
	keeps, passes := hello{ID: "sub", Resume: true, Username: "u", Password: "p"}, hello{ID: "pub", Username: "u", Password: "p"}

	run(func(connect func(hello) (*client, error)) {
		_, err := connect(hello{ID: "sub", Username: "u", Password: "wrong"})
		require.Error(t, err)
		sub, err := connect(keeps)
		require.NoError(t, err)
		require.NoError(t, sub.Subscribe("t", 1))
		require.Error(t, sub.Subscribe("secret", 1))
		pub, err := connect(passes)
		require.NoError(t, err)
		publish(t, pub, retained("kept", "kept", 1))
		for _, n := range numbers(0, 13) {
			publish(t, pub, mqtttest.Message("t", n, 1))
		}
		_, err = sub.Receive()
		require.NoError(t, err)
		require.NoError(t, sub.Send(mqtttest.Bare(packets.Disconnect)))
		requireClosed(t, sub)
	})
	run(func(connect func(hello) (*client, error)) {
		pub, err := connect(passes)
		require.NoError(t, err)
		publish(t, pub, mqtttest.Message("t", "13", 1))
		sub, err := connect(keeps)
		require.NoError(t, err)
		for _, want := range append(numbers(1, 14), "kept") {
			if want == "kept" {
				require.NoError(t, sub.Subscribe("kept", 0))
			}
			pk, err := sub.Receive()
			require.NoError(t, err)
			require.Equal(t, want, string(pk.Payload))
		}
	})
}

func TestAnIdleClientHoldsNoGoroutine(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs epoll")
	}
	b := start(t, setup{})
	before := runtime.NumGoroutine()
	for n, id := range numbers(0, 200) {
		require.NoError(t, b.connect(schemes[n%len(schemes)], hello{ID: id, Keepalive: 600}).Subscribe(id, 1))
	}
	require.Eventually(t, func() bool { return runtime.NumGoroutine() < before+10+runtime.GOMAXPROCS(0) }, mqtttest.Patience, time.Millisecond)
}
