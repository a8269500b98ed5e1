package listener

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

// Both headers are of a connection from 192.0.2.1:258 to 192.0.2.2:1883.
const (
	headerV1    = "PROXY TCP4 192.0.2.1 192.0.2.2 258 1883\r\n"
	headerV2    = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x01\x02\x07\x5b"
	headerLocal = "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"
)

var (
	overTCP   = schemes[:4]
	thisHost  = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	otherHost = []netip.Prefix{netip.MustParsePrefix("10.0.0.5/32")}
)

// A prefixed connection sends a header together with its first bytes.
type prefixed struct {
	net.Conn
	header string
}

func (c *prefixed) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append([]byte(c.header), p...))
	c.header = ""
	return len(p), err
}

func (b *fixture) connectAfter(header, scheme, id string) (*mqtttest.Client, error) {
	conn, err := mqtttest.Layer(&prefixed{b.mute(scheme), header}, scheme)
	if err != nil {
		return nil, err
	}
	return mqtttest.Connect(conn, mqtttest.Hello{ID: id})
}

// refusals gets a line for each that a listener records.
type refusals chan string

func (all refusals) watch() *plugin.Options {
	return &plugin.Options{OnEvent: func(e plugin.Event) {
		if r, ok := e.(plugin.Refused); ok {
			host, _, _ := net.SplitHostPort(r.RemoteAddr)
			all <- fmt.Sprintf("%d from %s, %s: %s", r.Added, host, r.Reason, r.Detail)
		}
	}}
}

func (all refusals) next(t *testing.T) string {
	select {
	case line := <-all:
		return line
	case <-time.After(mqtttest.Patience):
		require.FailNow(t, "nothing was refused")
		return ""
	}
}

func TestHooksSeeTheAddressesInTheHeader(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 1)
	b := start(t, setup{proxies: thisHost, watch: &plugin.Options{}, login: func(cl *mqtt.Client) bool {
		seen <- fmt.Sprint(cl.Net.Remote, " ", cl.Net.Conn.RemoteAddr(), " ", plugin.Transport(cl).RemoteAddr(), " ", cl.Net.Conn.LocalAddr())
		return true
	}})
	for _, scheme := range overTCP {
		for _, header := range []string{headerV1, headerV2} {
			c, err := b.connectAfter(header, scheme, "device")
			require.NoError(t, err, scheme)
			assert.Equal(t, strings.Repeat("192.0.2.1:258 ", 3)+"192.0.2.2:1883", <-seen, scheme)
			require.NoError(t, c.Ping())
		}
		c, err := b.connectAfter(headerLocal, scheme, "check")
		require.NoError(t, err, scheme)
		assert.Equal(t, strings.Repeat(c.LocalAddr().String()+" ", 3)+b.addrs[scheme].String(), <-seen, scheme)
	}
}

func TestWhoMustSendAHeader(t *testing.T) {
	t.Parallel()
	const unlisted = "proxy: a PROXY header came from an address that is not listed as a proxy"
	for name, c := range map[string]struct {
		proxies         []netip.Prefix
		header, refusal string
	}{
		"no list":          {nil, headerV1, "127.0.0.1, " + unlisted},
		"unlisted":         {otherHost, headerV2, "127.0.0.1, " + unlisted},
		"listed, without":  {thisHost, "", "127.0.0.1, proxy: a listed proxy sent no PROXY header"},
		"the client's own": {thisHost, headerV2 + "PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n", "192.0.2.1, " + unlisted},
		"too large":        {thisHost, headerV2[:14] + "\xff\xff", "127.0.0.1, proxy: the PROXY header is over 4112 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refused := make(refusals, 16)
			b := start(t, setup{proxies: c.proxies, watch: refused.watch()})
			for _, scheme := range overTCP {
				_, err := b.connectAfter(c.header, scheme, "device")
				require.Error(t, err, scheme)
				assert.Equal(t, "1 from "+c.refusal, refused.next(t), scheme)
			}
		})
	}
}

func TestUnlistedPeerIsServedAsItself(t *testing.T) {
	t.Parallel()
	b := start(t, setup{proxies: otherHost})
	for _, scheme := range overTCP {
		c := b.connect(scheme, mqtttest.Hello{ID: scheme})
		require.NoError(t, c.Ping())
		cl, _ := b.server.Clients.Get(scheme)
		assert.Equal(t, c.LocalAddr().String(), cl.Net.Remote)
	}
}

func TestHealthChecksMakeNoNoise(t *testing.T) {
	t.Parallel()
	refused := make(refusals, 64)
	b := start(t, setup{proxies: thisHost, watch: refused.watch()})
	for _, scheme := range overTCP {
		for _, linger := range []int{-1, 0} { // a close, and a reset
			for _, words := range []string{"", headerV1, headerV2, headerLocal, "PROXY UNKNOWN\r\n", headerLocal + "GET / HTTP/1.0\r\n\r\n"} {
				c := b.mute(scheme).(*net.TCPConn)
				_, err := io.WriteString(c, words)
				require.NoError(t, err)
				require.NoError(t, c.SetLinger(linger))
				require.NoError(t, c.Close())
			}
		}
		c, err := b.connectAfter(headerV2, scheme, "last in the queue")
		require.NoError(t, err)
		require.NoError(t, c.Close())
	}
	b.awaitSockets(0)
	b.stop()
	assert.Empty(t, refused)
	assert.Empty(t, b.log.String())
}

func TestSlowHeaderTimesOutAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	for _, scheme := range overTCP {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			refused := make(refusals, 16)
			b := start(t, setup{proxies: thisHost, watch: refused.watch(), limits: Limits{HandshakeTimeout: 2 * time.Second}})
			slow := b.mute(scheme)
			_, err := io.WriteString(slow, headerV2[:20])
			require.NoError(t, err)
			_, err = b.connectAfter(headerV2, scheme, "device")
			require.NoError(t, err)
			requireClosed(t, slow)
			assert.Equal(t, "1 from 127.0.0.1, timeout: no CONNECT came in time", refused.next(t))
		})
	}
}

func TestIdleProxiedClientHoldsNoGoroutine(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux waits without goroutines")
	}
	const each = 25
	b := start(t, setup{proxies: thisHost})
	before := runtime.NumGoroutine()
	for _, scheme := range overTCP {
		for i := range each {
			_, err := b.connectAfter(headerV2, scheme, scheme+strconv.Itoa(i))
			require.NoError(t, err)
		}
	}
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() < before+each }, mqtttest.Patience, time.Millisecond)
}

func TestProxiesCanBeReplaced(t *testing.T) {
	t.Parallel()
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l, err := Over(Config{ProxyProtocol: thisHost}, socket)
	require.NoError(t, err)
	b := start(t, setup{tcp: l})

	require.ErrorContains(t, l.SetProxyProtocol([]netip.Prefix{netip.MustParsePrefix("10.0.0.5/8")}), "10.0.0.5/32")
	early, err := b.connectAfter(headerV1, "tcp", "early")
	require.NoError(t, err)

	require.NoError(t, l.SetProxyProtocol(nil))
	_, err = b.connectAfter(headerV1, "tcp", "late")
	assert.Error(t, err)
	assert.NoError(t, early.Ping())
}

func TestProxyProtocolIsValidated(t *testing.T) {
	assert.ErrorContains(t, Config{Address: "s", Unix: true, ProxyProtocol: thisHost}.Validate(), "only to listeners on TCP")
	assert.ErrorContains(t, Config{Address: ":0", ProxyProtocol: make([]netip.Prefix, 1)}.Validate(), "want an IP address or a subnet")
}

// BenchmarkProxyProtocol connects clients one after another. Its time and allocations
// include the client's, and heap-B/conn is what an idle connection keeps at both ends.
func BenchmarkProxyProtocol(b *testing.B) {
	const clients = 2000
	for _, c := range []struct {
		name, header string
		proxies      []netip.Prefix
	}{{"none", "", nil}, {"v1", headerV1, thisHost}, {"v2", headerV2, thisHost}} {
		b.Run(c.name, func(b *testing.B) {
			var took time.Duration
			var kept float64
			for b.Loop() {
				broker := start(b, setup{proxies: c.proxies, watch: &plugin.Options{}})
				before, _ := memoryInUse()
				began := time.Now()
				var all []*mqtttest.Client
				for i := range clients {
					client, err := broker.connectAfter(c.header, "tcp", strconv.Itoa(i))
					require.NoError(b, err)
					all = append(all, client)
				}
				took += time.Since(began)
				after, _ := memoryInUse()
				kept += after - before
				broker.stop()
				for _, client := range all {
					client.Close()
				}
			}
			b.ReportMetric(float64(took.Nanoseconds())/float64(b.N*clients), "ns/connect")
			b.ReportMetric(kept/float64(b.N*clients), "heap-B/conn")
		})
	}
}
