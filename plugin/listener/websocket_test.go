package listener

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestOrigins(t *testing.T) {
	b := start(t, setup{origins: []string{"HTTPS://App.test:443/"}})
	dialer := websocket.Dialer{TLSClientConfig: mqtttest.ClientTLS()}
	const yes, no = http.StatusSwitchingProtocols, http.StatusForbidden
	for _, c := range []struct {
		scheme, host, origin string
		want                 int
	}{
		{"ws", "broker.test", "", yes},
		{"ws", "broker.test", "https://app.test", yes},
		{"ws", "broker.test", "http://app.test", no},
		{"ws", "broker.test", "https://app.test:8443", no},
		{"ws", "broker.test", "https://app.test.evil.test", no},
		{"ws", "broker.test", "null", no},
		{"ws", "127.0.0.1:81", "http://127.0.0.1:81", yes},
		{"ws", "[::1]:81", "http://[::1]:81", yes},
		{"ws", "localhost:80", "https://localhost:80", yes},
		{"ws", "localhost:81", "http://localhost:3000", no},
		{"ws", "rebound.test:81", "http://rebound.test:81", no},
		{"wss", "broker.test", "https://broker.test:443", yes},
		{"wss", "broker.test", "https://evil.test", no},
	} {
		ws, resp, err := dialer.Dial(b.url(c.scheme), http.Header{"Host": {c.host}, "Origin": {c.origin}})
		require.NotNil(t, resp, err)
		assert.Equal(t, c.want, resp.StatusCode, c)
		resp.Body.Close()
		if err == nil {
			ws.Close()
		}
	}
}

func TestSubprotocolsAndTextMessages(t *testing.T) {
	b := start(t, setup{limits: Limits{HandshakeTimeout: time.Hour}})
	for _, name := range []string{"mqtt", "mqttv3.1"} {
		ws, resp, err := (&websocket.Dialer{Subprotocols: []string{"chat", name}}).Dial(b.url("ws"), nil)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, name, ws.Subprotocol())
		require.NoError(t, ws.WriteMessage(websocket.TextMessage, []byte{packets.Connect << 4}))
		requireClosed(t, b.keep(ws.NetConn(), nil))
	}
}

func TestOtherRequestsAreToldWhyNot(t *testing.T) {
	b := start(t, setup{})
	for request, want := range map[string]string{
		"\x10\x20\x00\x04MQTT\x04 user secret\n":                       "want an HTTP request",
		"GET / HTTP/1.1\r\nHost: a\r\n\r\n":                            "400 Bad Request",
		("GET / HTTP/1.1\r\nA: " + strings.Repeat("a", 1<<16))[:1<<16]: "431 Request",
	} {
		c := b.mute("ws")
		_, _ = c.Write([]byte(request))
		assert.Contains(t, string(requireClosed(t, c)), want)
	}
	assert.NotContains(t, b.log.String(), "secret")
}

func TestASlowUploadIsLifeButWebSocketPingsAreNot(t *testing.T) {
	t.Parallel()
	b := start(t, setup{watch: &plugin.Options{}})
	pinger := b.connect("ws", mqtttest.Hello{ID: "pinger", Keepalive: 1})
	var uploaders []*mqtttest.Client
	for _, scheme := range schemes {
		uploaders = append(uploaders, b.connect(scheme, mqtttest.Hello{ID: scheme, Keepalive: 1}))
	}
	upload := pinger.Encode(mqtttest.Message("t", strings.Repeat("x", 4000), 0))
	pace := time.NewTicker(200 * time.Millisecond)
	defer pace.Stop()
	for len(upload) > 0 {
		<-pace.C
		n := min(len(upload), 200)
		for _, c := range uploaders {
			_, err := c.Write(upload[:n])
			require.NoError(t, err)
		}
		upload = upload[n:]
		_ = pinger.Conn.(*mqtttest.Websocket).Frames.WriteControl(websocket.PingMessage, nil, time.Time{})
	}
	for _, c := range uploaders {
		require.NoError(t, c.Ping())
	}
	assert.Error(t, pinger.Ping())
}
