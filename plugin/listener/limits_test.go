package listener

import (
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestHandshakesTimeOutButAuthenticationDoesNot(t *testing.T) {
	for name, watch := range map[string]*plugin.Options{"alone": nil, "watched": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checked := make(chan struct{})
			b := start(t, setup{
				limits: Limits{HandshakeTimeout: 1500 * time.Millisecond}, // longer than the keepalive
				watch:  watch,
				login:  func(*mqtt.Client) bool { <-checked; return true },
			})
			slow, err := mqtttest.Start(b.dial("tls"), mqtttest.Hello{ID: "slow", Keepalive: 1})
			require.NoError(t, err)
			var stalled []net.Conn
			for _, scheme := range schemes {
				half := b.dial(scheme)
				_, _ = half.Write([]byte{packets.Connect << 4, 50, 0})
				stalled = append(stalled, half, b.mute(scheme))
			}
			for _, c := range stalled {
				assert.Empty(t, requireClosed(t, c))
			}
			close(checked)
			_, err = slow.Expect(packets.Connack)
			require.NoError(t, err)
			require.NoError(t, slow.Ping())
		})
	}
}

func TestTheOldestHandshakeMakesRoom(t *testing.T) {
	b := start(t, setup{limits: Limits{MaxHandshakes: 2, HandshakeTimeout: time.Hour}})
	connected := b.connect("tcp", mqtttest.Hello{ID: "connected"})
	oldest := b.mute("wss")
	b.awaitSockets(2)
	younger := b.mute("tcp")
	b.awaitSockets(3)
	b.connect("unix", mqtttest.Hello{ID: "newest"})
	requireClosed(t, oldest)
	_, err := mqtttest.Connect(younger, mqtttest.Hello{ID: "younger"})
	require.NoError(t, err)
	require.NoError(t, connected.Ping())
}

// A scarce listener has one file descriptor, until its holder is closed.
type scarce struct {
	net.Listener
	holder atomic.Pointer[net.Conn]
}

func (s *scarce) Accept() (net.Conn, error) {
	if held := s.holder.Load(); held != nil && (*held).SetWriteDeadline(time.Time{}) == nil {
		return nil, syscall.EMFILE
	}
	c, err := s.Listener.Accept()
	if err == nil {
		s.holder.Store(&c)
	}
	return c, err
}

func TestMuteSocketsYieldWhenFilesRunOut(t *testing.T) {
	t.Parallel()
	bound, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l, err := Over(Config{}, &scarce{Listener: bound})
	require.NoError(t, err)
	b := start(t, setup{limits: Limits{HandshakeTimeout: time.Hour}, tcp: l})

	mute := b.mute("tcp")
	require.NoError(t, b.connect("tcp", mqtttest.Hello{ID: "device", Keepalive: 60}).Ping())
	requireClosed(t, mute)
	assert.Equal(t, 1, strings.Count(b.log.String(), "cannot accept"))
}

func TestPacketSize(t *testing.T) {
	b := start(t, setup{limits: Limits{MaxPacketSize: 1000}, watch: &plugin.Options{}})
	c := b.connect("tcp", mqtttest.Hello{ID: "a", Version: 5})
	assert.EqualValues(t, 1000, c.Connack.Properties.MaximumPacketSize)
	largest := mqtttest.Message("t", strings.Repeat("x", 993), 0)
	require.Len(t, c.Encode(largest), 1000)
	require.NoError(t, c.Send(largest))
	require.NoError(t, c.Ping())
	largest.Payload = append(largest.Payload, 'x')
	bye, err := c.Ask(largest, packets.Disconnect)
	require.NoError(t, err)
	assert.Equal(t, packets.ErrPacketTooLarge.Code, bye.ReasonCode)

	for _, scheme := range schemes {
		big := mqtttest.Hello{ID: "b", Version: 5, Will: "w", WillText: strings.Repeat("x", 60_000)}
		assert.Equal(t, packets.ErrPacketTooLarge.Code, b.refusal(scheme, big), scheme)
	}
}

func TestBadFirstBytesAreRefusedWithoutWaiting(t *testing.T) {
	b := start(t, setup{limits: Limits{HandshakeTimeout: time.Hour}})
	for _, first := range []string{
		"G",
		"\x10\xff\xff\xff\xff",
		"\x10\xff\xff\xff\x7f",
		"\x10\x80\x80\x10\x00\x04MQTT\x04", // within the packet limit, but not for a CONNECT
	} {
		c := b.mute("tcp")
		_, _ = c.Write([]byte(first))
		assert.Empty(t, requireClosed(t, c))
	}
}

func TestClientIDs(t *testing.T) {
	b := start(t, setup{limits: Limits{MaxClientIDLength: 8}})
	for version, code := range map[byte]byte{3: 2, 4: 2, 5: 0x85} {
		b.connect("tcp", mqtttest.Hello{ID: "12345678", Version: version})
		assert.Equal(t, code, b.refusal("tcp", mqtttest.Hello{ID: "123456789", Version: version}))
		assert.Equal(t, code, b.refusal("ws", mqtttest.Hello{ID: "inline", Version: version}))
	}
	assigned := b.connect("tcp", mqtttest.Hello{Version: 5})
	assert.NotEmpty(t, assigned.Connack.Properties.AssignedClientID)
}

func TestConnectionLimit(t *testing.T) {
	for _, watch := range []*plugin.Options{nil, {}} {
		b := start(t, setup{limits: Limits{MaxConnections: 2}, watch: watch, login: func(cl *mqtt.Client) bool {
			return len(cl.Properties.Username) == 0
		}})
		dead, other := b.connect("tcp", mqtttest.Hello{ID: "a"}), b.connect("wss", mqtttest.Hello{ID: "b"})
		for version, code := range map[byte]byte{3: 3, 4: 3, 5: 0x89} {
			assert.Equal(t, code, b.refusal("unix", mqtttest.Hello{ID: "c", Version: version}))
		}
		assert.Equal(t, 1, strings.Count(b.log.String(), "connection limit"))

		assert.EqualValues(t, 5, b.refusal("tcp", mqtttest.Hello{ID: "b", Username: "impostor"}))
		require.NoError(t, other.Ping())

		b.connect("tls", mqtttest.Hello{ID: "a"})
		requireClosed(t, dead)
		b.awaitSockets(2)
		assert.EqualValues(t, 3, b.refusal("tcp", mqtttest.Hello{ID: "c"}))

		other.Close()
		b.awaitSockets(1)
		b.connect("tcp", mqtttest.Hello{ID: "c"})
	}
}
