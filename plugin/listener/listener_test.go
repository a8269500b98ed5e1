package listener

import (
	"crypto/tls"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestEverySchemeCarriesMessagesAndLogsNothing(t *testing.T) {
	for _, watch := range []*plugin.Options{nil, {}} {
		b := start(t, setup{watch: watch})
		for _, scheme := range schemes {
			c := b.connect(scheme, mqtttest.Hello{ID: scheme, Version: 5, Keepalive: 60})
			assert.EqualValues(t, DefaultMaxPacketSize, c.Connack.Properties.MaximumPacketSize)
			require.NoError(t, c.Subscribe(scheme, 0))
			payload := strings.Repeat("x", 200_000)
			require.NoError(t, c.Send(mqtttest.Message(scheme, payload, 0)))
			got, err := c.Receive()
			require.NoError(t, err)
			assert.True(t, payload == string(got.Payload), scheme)
			c.Close()
			b.mute(scheme).Close() // a health check
		}
		b.awaitSockets(0)
		b.stop()
		assert.Empty(t, b.log.String())
	}
}

func TestConnectMayComeInPiecesAndWithPacketsBehindIt(t *testing.T) {
	b := start(t, setup{})
	encoder := b.connect("tcp", mqtttest.Hello{ID: "encoder"})
	hello := encoder.Encode(mqtttest.Hello{ID: strings.Repeat("d", 300)}.Packet())
	c := b.dial("ws") // where a write is a read
	for i := range hello[1:] {
		_, err := c.Write(hello[i : i+1])
		require.NoError(t, err)
	}
	_, err := c.Write([]byte{hello[len(hello)-1], packets.Pingreq << 4, 0, packets.Disconnect << 4, 0})
	require.NoError(t, err)
	assert.Equal(t, []byte{packets.Connack << 4, 2, 0, 0, packets.Pingresp << 4, 0}, requireClosed(t, c))
}

func TestAuthenticationSeesTheTLSConnection(t *testing.T) {
	b := start(t, setup{login: func(cl *mqtt.Client) bool {
		_, ok := cl.Net.Conn.(*tls.Conn)
		return ok
	}})
	b.connect("tls", mqtttest.Hello{ID: "a"})
	assert.EqualValues(t, 5, b.refusal("tcp", mqtttest.Hello{ID: "b"}))
}

func TestBadConfigsNameTheCause(t *testing.T) {
	busy, err := Listen(Config{Address: "127.0.0.1:0"})
	require.NoError(t, err)
	defer busy.Close()
	for want, c := range map[string]Config{
		"no address":         {},
		"want host:port":     {Address: "1883"},
		"bind":               {Address: busy.Addr().String()},
		"abstract":           {Address: "@mqtt", Unix: true},
		"no certificate":     {Address: "127.0.0.1:0", TLS: new(tls.Config)},
		"only to WebSocket":  {Address: "127.0.0.1:0", Origins: []string{"*"}},
		`"a.test": want`:     {Address: "127.0.0.1:0", WebSocket: true, Origins: []string{"a.test"}},
		`/*.test": want`:     {Address: "127.0.0.1:0", WebSocket: true, Origins: []string{"https://*.test"}},
		`a.test/page": want`: {Address: "127.0.0.1:0", WebSocket: true, Origins: []string{"https://a.test/page"}},
	} {
		_, err := Listen(c)
		assert.ErrorContains(t, err, want)
	}
	for _, l := range []Limits{{MaxPacketSize: 5}, {MaxPacketSize: 1 << 30}, {MaxConnections: -1}, {MaxClientIDLength: -1}, {MaxHandshakes: -1}, {HandshakeTimeout: -1}} {
		assert.ErrorContains(t, Attach(nil, l), "want")
	}
}

func TestUnixSocketFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs unix file modes")
	}
	config := Config{Address: socketPath(t), Unix: true}
	require.NoError(t, os.WriteFile(config.Address, []byte("precious"), 0o600))
	_, err := Listen(config)
	require.ErrorContains(t, err, "not a socket")
	require.NoError(t, os.Remove(config.Address))

	first, err := Listen(config)
	require.NoError(t, err)
	info, err := os.Stat(config.Address)
	require.NoError(t, err)
	assert.EqualValues(t, 0o660, info.Mode().Perm())
	_, err = Listen(config)
	require.ErrorContains(t, err, "is in use")

	require.NoError(t, first.Close())
	crashed, err := net.ListenUnix("unix", &net.UnixAddr{Name: config.Address})
	require.NoError(t, err)
	crashed.SetUnlinkOnClose(false)
	require.NoError(t, crashed.Close())
	second, err := Listen(config)
	require.NoError(t, err)
	require.NoError(t, second.Close())
	require.NoError(t, second.Close())
	assert.NoFileExists(t, config.Address)
}
