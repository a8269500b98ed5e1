package plugin

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage"
)

// withAuth admits anonymous clients alone, and lets them publish to "open".
func withAuth(t *testing.T, transport string) setup {
	dir := t.TempDir()
	config := auth.Config{PasswordFile: filepath.Join(dir, "passwords"), ACLFile: filepath.Join(dir, "acl"), AllowAnonymous: true}
	require.NoError(t, os.WriteFile(config.PasswordFile, nil, 0o600))
	require.NoError(t, os.WriteFile(config.ACLFile, []byte("topic write open\n"), 0o600))
	rules, err := auth.Load(config)
	require.NoError(t, err)
	return setup{
		transport: transport, before: &neighbour{abstains: true}, after: &neighbour{abstains: true},
		prepare: func(s *mqtt.Server) {
			require.NoError(t, s.AddHook(new(auth.Hook), &auth.Options{Server: s, Rules: rules}))
		},
	}
}

// beRefused sends CONNECT, and returns the answer once the broker has hung up.
func beRefused(t *testing.T, conn net.Conn, h hello) []packets.Packet {
	t.Helper()
	c, err := mqtttest.Start(conn, h)
	require.NoError(t, err)
	rest, _ := c.Rest(mqtttest.Patience) // a WebSocket may end abruptly
	return rest
}

func TestWrongPasswordsShareARow(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, withAuth(t, transport))
		for n := range 21 {
			answer := beRefused(t, b.dial(), hello{ID: "gw", Version: byte(3 + n%3), Username: "ana", Password: "hunter2"})
			require.Len(t, answer, 1)
			if n == 10 { // on mochi's listeners, this brings the adapter
				b.connect(hello{ID: "welcome"})
			}
			require.NotContains(t, fmt.Sprint(answer[0].Properties), "password", "the client is not told more than before")
		}
		b.audited()

		got := rows(t, b.opts.Store.Refusals(t.Context(), storage.RefusalQuery{}))
		require.Len(t, got, 1)
		r := got[0]
		require.Equal(t, "gw ana password 21: unknown user or wrong password", fmt.Sprintf("%s %s %s %d: %s", r.ClientID, r.Username, r.Reason, r.Count, r.Detail))
		require.Contains(t, r.RemoteAddr, "127.0.0.1:")
		require.NotEmpty(t, r.Listener)
		require.NotContains(t, fmt.Sprint(r), "hunter2")
	})
}

func TestAnotherHooksRefusalIsAnEvent(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		for _, version := range []byte{4, 5} {
			beRefused(t, b.dial(), hello{Version: version, Username: "intruder"})
			time.Sleep(time.Second)
		}
		got := only[Refused](b.story(""))
		require.Len(t, got, 2)
		require.Equal(t, got[0].Serial, got[1].Serial, "the ids that the server made up do not count")
		require.Equal(t, []any{storage.RefusedPassword, int64(1), int64(2)}, []any{got[1].Reason, got[1].Added, got[1].Count})
	})
}

func TestDeniedPublishesAndProtocolErrorsAreRecorded(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b := newBroker(t, withAuth(t, "tcp"))
		for _, version := range []byte{4, 5} {
			c := b.connect(hello{ID: fmt.Sprint("v", version), Version: version})
			require.NoError(t, c.Send(message("open", "", 0), message("shut", "", 0)))
			_, err := c.Ask(message("shut", "", 1), packets.Puback)
			require.NoError(t, err)
			require.NoError(t, c.Send(message("a/+", "", 0)))
			b.ended(fmt.Sprint("v", version))
		}
		sessions, _ := b.audited()
		require.Len(t, sessions, 2)
		for _, s := range sessions {
			denials := rows(t, b.opts.Store.Denials(t.Context(), storage.DenialQuery{ClientID: s.ClientID}))
			require.Len(t, denials, 1)
			require.Equal(t, []any{"shut", int64(2)}, []any{denials[0].Topic, denials[0].Count})
			detail, err := b.opts.Store.ProtocolError(t.Context(), s.ID)
			require.NoError(t, err)
			require.Contains(t, detail, "wildcard")
		}
	})
}

func TestAWillThatTheACLDropsIsRecorded(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b := newBroker(t, withAuth(t, "tcp"))
		for _, topic := range []string{"open", "shut"} {
			require.NoError(t, b.connect(hello{ID: topic, Will: topic}).Close())
			b.connect(hello{ID: topic}) // which waits for the will
		}
		b.audited()
		denials := rows(t, b.opts.Store.Denials(t.Context(), storage.DenialQuery{}))
		require.Len(t, denials, 1)
		require.Equal(t, []any{"shut", "shut", int64(1)}, []any{denials[0].ClientID, denials[0].Topic, denials[0].Count})
	})
}

// A doorman refuses the clients that it has an error for.
type doorman struct {
	neighbour
	errs map[string]error
}

func (d *doorman) Provides(call byte) bool {
	return call == mqtt.OnConnect || d.neighbour.Provides(call)
}

func (d *doorman) OnConnect(cl *mqtt.Client, _ packets.Packet) error { return d.errs[cl.ID] }

// refusalsBy returns what a listener of keepwatch's makes of some visits, on a fake clock.
func refusalsBy(t *testing.T, config listener.Config, visit func(t *testing.T, dial func() net.Conn)) (got []string) {
	fakeclock.Test(t, func(t *testing.T) {
		server, hook, pipes := mqtt.New(&mqtt.Options{Logger: quiet}), new(Hook), mqtttest.NewPipes()
		require.NoError(t, server.AddHook(hook, &Options{Server: server, OnEvent: func(e Event) {
			if r, ok := e.(Refused); ok {
				got = append(got, fmt.Sprintf("%s %.8q %q: %s", r.Reason, r.ClientID, r.Username, r.Detail))
			}
		}}))
		require.NoError(t, server.AddHook(&doorman{errs: map[string]error{
			"careless": errors.New("hunter2 is wrong"),
			"careful":  fmt.Errorf("no: %w", RefusalError{Reason: storage.RefusedCertificate, Detail: "revoked"}),
		}}, nil))
		l, err := listener.Over(config, pipes)
		require.NoError(t, err)
		require.NoError(t, listener.Attach(server, listener.Limits{MaxConnections: 1, MaxHandshakes: 2, MaxPacketSize: 4096}, l))
		require.NoError(t, server.Serve())

		var conns []net.Conn
		visit(t, func() net.Conn {
			conns = append(conns, pipes.Dial())
			synctest.Wait()
			return conns[len(conns)-1]
		})
		time.Sleep(time.Minute)
		for _, conn := range conns {
			_ = conn.Close()
		}
		require.NoError(t, server.Close())
		time.Sleep(time.Minute)
	})
	return got
}

func TestEveryCauseOfRefusalIsRecorded(t *testing.T) {
	type visit = func(t *testing.T, dial func() net.Conn)
	send := func(conn net.Conn, data []byte) {
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, _ = conn.Write(data)
		synctest.Wait()
	}
	sends := func(data string) visit {
		return func(_ *testing.T, dial func() net.Conn) { send(dial(), []byte(data)) }
	}
	encode := func(h hello) string {
		var out bytes.Buffer
		require.NoError(t, new(h.Packet()).ConnectEncode(&out))
		return out.String()
	}
	says := func(h hello) visit { return sends(encode(h)) }
	shakesHands := func(change func(*tls.Config)) visit {
		return func(_ *testing.T, dial func() net.Conn) {
			config := mqtttest.ClientTLS()
			change(config)
			conn := tls.Client(dial(), config)
			var reader sync.WaitGroup
			reader.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			reader.Wait()
		}
	}
	mutual := mqtttest.ServerTLS().Clone()
	mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, mqtttest.Trust(mqtttest.Certificate("friend"))
	plain, secure, web := listener.Config{}, listener.Config{TLS: mutual}, listener.Config{WebSocket: true}
	login := hello{ID: "gw", Username: "ana", Password: "hunter2"}

	for name, c := range map[string]struct {
		config listener.Config
		visit  visit
		want   string // the start of the one refusal, if there is one
	}{
		"a probe":             {plain, func(_ *testing.T, dial func() net.Conn) { _ = dial().Close() }, ""},
		"a probe that stays":  {plain, func(_ *testing.T, dial func() net.Conn) { dial() }, ""},
		"probes of TLS":       {secure, func(_ *testing.T, dial func() net.Conn) { _ = dial().Close(); dial(); dial(); dial() }, ""},
		"a welcome client":    {plain, says(login), ""},
		"HTTP":                {plain, sends("GET / HTTP/1.1\r\n\r\n"), `protocol "" "": the first packet is not`},
		"half a CONNECT":      {plain, sends(encode(login)[:9]), `timeout "" ""`},
		"an unknown version":  {plain, sends(strings.Replace(encode(login), "MQTT\x04", "MQTT\x09", 1)), `protocol "" "": unsupported protocol version`},
		"a malformed CONNECT": {plain, sends(strings.Replace(encode(login), "\x03ana", "\x0cana", 1)), `protocol "gw" "": malformed`},
		"a long id":           {plain, says(hello{ID: strings.Repeat("x", 2000)}), `client_id "xxxxxxxx" "": the client id is too long`},
		"no id":               {plain, says(hello{Resume: true}), `client_id "" "": the client id is empty`},
		"a large CONNECT":     {plain, says(hello{ID: "gw", Will: "w", WillText: strings.Repeat("x", 5000)}), `limit "gw" "": CONNECT has 5`},
		"a deep will":         {plain, says(hello{ID: "gw", Will: strings.Repeat("a/", 300)}), `limit "gw" "": a topic has too many levels`},
		"a hook's error":      {plain, says(hello{ID: "careless"}), `hook "careless" "": a hook refused it`},
		"a hook's reason":     {plain, says(hello{ID: "careful"}), `certificate "careful" "": revoked`},
		"too many clients": {plain, func(t *testing.T, dial func() net.Conn) {
			says(hello{ID: "first"})(t, dial)
			says(login)(t, dial)
		}, `limit "gw" "ana": the connection limit`},
		"too many handshakes": {plain, func(t *testing.T, dial func() net.Conn) {
			sends("\x10")(t, dial)
			dial()
			dial()
		}, `limit "" "": too many sockets`},
		"MQTT to a WebSocket": {web, sends(encode(login) + "\r\n"), `protocol "" "": want an HTTP request`},
		"MQTT to TLS":         {secure, says(login), `tls "" "": tls: first record does not look like`},
		"half a TLS hello":    {secure, sends("\x16\x03"), `timeout "" ""`},
		"no certificate":      {secure, shakesHands(func(*tls.Config) {}), `certificate "" "": tls: client didn't provide`},
		"a stranger's certificate": {secure, shakesHands(func(c *tls.Config) {
			c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return new(mqtttest.Certificate("gw")), nil
			}
		}), `certificate "" "gw": tls: failed to verify certificate`},
	} {
		t.Run(name, func(t *testing.T) {
			got := refusalsBy(t, c.config, c.visit)
			if c.want == "" {
				require.Empty(t, got)
				return
			}
			require.Len(t, got, 1)
			require.True(t, strings.HasPrefix(got[0], c.want), got[0])
			require.NotContains(t, got[0], "hunter2")
		})
	}
}
