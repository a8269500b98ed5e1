package plugin

import (
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells the hook what a socket is doing")
	}
}

func TestSlowUploadIsLifeWhileItLasts(t *testing.T) {
	needLinux(t)
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport})
		sub := b.subscriber("big", 0)
		c := b.connect(hello{ID: "d", Keepalive: 1, Will: "big"})
		require.NoError(t, c.Subscribe("news", 0))
		keepSending(t, b.connect(hello{ID: "sender"}), 50*time.Millisecond, message("news", "", 0))
		payload := strings.Repeat("x", 1000)
		upload := func(p []byte) (last time.Time) {
			for piece := range slices.Chunk(p, 40) {
				time.Sleep(200 * time.Millisecond)
				last = time.Now()
				_, err := c.Write(piece)
				require.NoError(t, err)
			}
			return last
		}
		whole := c.Encode(message("big", payload, 0))
		upload(whole)
		stopped := upload(whole[:200])

		b.requireMessages(sub, "big", payload, "d")
		require.Equal(t, storage.EndTimeout, b.ended("d").EndReason) // the event may follow the will
		timeout := only[TimedOut](b.story("d"))[0]
		assert.WithinDuration(t, stopped, timeout.LastSeenAt, 400*time.Millisecond, "the last bytes, not the last packet")
		assert.Greater(t, timeout.TimedOutAt.Sub(stopped), 1480*time.Millisecond)
	})
}

func TestWebsocketControlFramesAreNotLife(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b := newBroker(t, setup{transport: "wss"})
		frames := map[string]int{"ping": websocket.PingMessage, "pong": websocket.PongMessage}
		for id, frame := range frames {
			c := b.connect(hello{ID: id, Keepalive: 1})
			go func() {
				for c.Conn.(*mqtttest.Websocket).Frames.WriteControl(frame, nil, time.Time{}) == nil {
					select {
					case <-time.After(700 * time.Millisecond):
					case <-t.Context().Done():
						return
					}
				}
			}()
		}
		for id := range frames {
			assert.Equal(t, storage.EndTimeout, b.ended(id).EndReason)
		}
	})
}

func TestKeepaliveSetByALaterHookIsHonoured(t *testing.T) {
	inBubble(t, setup{after: &neighbour{on: func(call byte, cl *mqtt.Client, _ packets.Packet) {
		if call == mqtt.OnSessionEstablish {
			cl.State.Keepalive, cl.State.ServerKeepalive = 10, true
		}
	}}}, func(t *testing.T, b *broker) {
		b.connect(hello{ID: "d", Version: 5, Keepalive: 1})
		assert.Equal(t, 15*time.Second, b.ended("d").Duration)
		assert.Equal(t, 10*time.Second, b.ended("d").Keepalive)
	})
}

func TestTimeInsideTheBrokerIsNotSilence(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport, after: slowOn(mqtt.OnPublish, 4*time.Second)})
		c := b.connect(hello{ID: "d", Keepalive: 1})
		time.Sleep(100 * time.Millisecond)
		_, err := c.Ask(message("slow", "", 1), packets.Puback)
		require.NoError(t, err)
		assert.Greater(t, b.ended("d").Duration, 5500*time.Millisecond)
		if runtime.GOOS == "linux" {
			assert.Greater(t, only[TimedOut](b.story("d"))[0].Silence, 5400*time.Millisecond, "the record has the true silence")
		}
	})
}

func TestPingsWaitingBehindAnEarlierHookAreLife(t *testing.T) {
	needLinux(t)
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport, before: slowOn(mqtt.OnPacketRead, 4*time.Second)})
		c := b.connect(hello{ID: "d", Keepalive: 1})
		require.NoError(t, c.Send(message("slow", "", 0)))
		time.Sleep(500 * time.Millisecond)
		require.NoError(t, c.Ping())
		b.requireOpen("d")
	}, "unix")
}

// slowLink reads a few kilobytes at a time.
type slowLink struct{ net.Conn }

func (l slowLink) Read(p []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return l.Conn.Read(p[:min(len(p), 4096)])
}

// flood publishes more to a topic than socket buffers hold.
func (b *broker) flood(topic string, qos byte) {
	b.t.Helper()
	c := b.connect(hello{ID: "flooding " + topic})
	pk := message(topic, strings.Repeat("x", 64<<10), qos)
	for range 200 {
		require.NoError(b.t, c.Send(pk))
		if qos > 0 {
			_, err := c.Expect(packets.Puback)
			require.NoError(b.t, err)
		}
	}
	require.NoError(b.t, c.Ping())
}

func TestSubscriberOnASlowLinkIsNotCut(t *testing.T) {
	needLinux(t)
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport, Options: Options{WriteTimeout: 2 * time.Second}})
		require.NoError(t, b.dial().Close()) // waits for the listener
		_, address, _ := strings.Cut(b.url, "://")
		socket, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer socket.Close()
		require.NoError(t, socket.(*net.TCPConn).SetReadBuffer(64<<10))
		conn, err := mqtttest.Layer(slowLink{socket}, transport)
		require.NoError(t, err)
		c, err := mqtttest.Connect(conn, hello{ID: "d", Keepalive: 1})
		require.NoError(t, err)
		require.NoError(t, c.Subscribe("bulk", 0))
		keepSending(t, c, 300*time.Millisecond, ping)

		b.flood("bulk", 0)
		for start := time.Now(); time.Since(start) < 7*time.Second; {
			_, err := c.Next()
			require.NoError(t, err)
		}
		b.requireOpen("d")
	})
}
