package conformance

import (
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

// serve runs a mochi server on l. Settings have the names of the CONNACK
// properties that announce them, where there is one.
func serve(t *testing.T, l *listener.Listener, settings packet, hooks ...mqtt.Hook) {
	can := mqtt.NewDefaultServerCapabilities()
	var limits listener.Limits
	for name := range settings.opts {
		switch n := settings.number(name); name {
		case "max-qos":
			can.MaximumQos = byte(n)
		case "retain-available":
			can.RetainAvailable = byte(n)
		case "wildcards-available":
			can.WildcardSubAvailable = byte(n)
		case "sub-ids-available":
			can.SubIDAvailable = byte(n)
		case "shared-available":
			can.SharedSubAvailable = byte(n)
		case "receive-max":
			can.ReceiveMaximum = uint16(n)
		case "alias-max":
			can.TopicAliasMaximum = uint16(n)
		case "min-level":
			can.MinimumProtocolVersion = byte(n)
		case "max-size":
			limits.MaxPacketSize = n
		case "session-expiry":
			limits.MaxSessionExpiry = time.Duration(n) * time.Second
		case "max-connections":
			limits.MaxConnections = n
		default:
			require.FailNow(t, "unknown setting", name)
		}
	}
	server := mqtt.New(&mqtt.Options{
		Capabilities:           can,
		Logger:                 slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		SysTopicResendInterval: 3600, // or the long waits would be slow
	})
	for _, hook := range append(hooks, new(access)) {
		require.NoError(t, server.AddHook(hook, nil))
	}
	require.NoError(t, listener.Attach(server, limits, l))
	require.NoError(t, listener.Serve(server))
	t.Cleanup(func() { require.NoError(t, server.Close()) })
}

// servePipes runs a server for a script, and returns its dialer.
func servePipes(t *testing.T, s *script) func() net.Conn {
	settings, pipes := parsePacket("server "+s.settings), mqtttest.NewPipes()
	config := listener.Config{WebSocket: slices.Contains(settings.args, "websocket")}
	l, err := listener.Over(config, pipes)
	require.NoError(t, err)
	serve(t, l, settings)
	if !config.WebSocket {
		return pipes.Dial
	}
	return func() net.Conn {
		conn, err := mqtttest.Layer(pipes.Dial(), "ws")
		require.NoError(t, err)
		require.Equal(t, "mqtt", conn.(*mqtttest.Websocket).Frames.Subprotocol())
		return conn
	}
}

// serveTCP runs a server on a loopback port, and returns its address.
func serveTCP(t *testing.T, hooks ...mqtt.Hook) string {
	l, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	require.NoError(t, err)
	serve(t, l, packet{}, hooks...)
	return l.Addr().String()
}

// access allows everything, except ann without her password and the topics under
// denied. It panics at the topic panic.
type access struct{ mqtt.HookBase }

func (*access) Provides(event byte) bool {
	return event == mqtt.OnConnectAuthenticate || event == mqtt.OnACLCheck
}

func (*access) OnConnectAuthenticate(_ *mqtt.Client, pk packets.Packet) bool {
	return string(pk.Connect.Username) != "ann" || string(pk.Connect.Password) == "se\x00\xffcret"
}

func (*access) OnACLCheck(_ *mqtt.Client, topic string, _ bool) bool {
	if topic == "panic" {
		panic("as the script asks")
	}
	return !strings.HasPrefix(topic, "denied")
}
