package main

import (
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// These tests give each site an address of its own, in the 127.0.0.0/8 that Linux has.

const proxiedConfig = `
listeners:
  - {address: "127.0.0.1:0", proxy_protocol: [127.0.0.1/32]}
  - {type: tls, address: "127.0.0.1:0", proxy_protocol: [127.0.0.1], tls: {cert_file: server.crt, key_file: server.key}}
  - {type: ws, address: "127.0.0.1:0", proxy_protocol: ["::ffff:127.0.0.1"]}
  - {type: wss, address: "127.0.0.1:0", proxy_protocol: [10.0.0.0/8, 127.0.0.1], tls: {cert_file: server.crt, key_file: server.key}}
  - type: tls
    address: 127.0.0.1:0
    proxy_protocol: [127.0.0.1]
    tls: {cert_file: server.crt, key_file: server.key, client_ca_file: server.crt}
auth: {allow_anonymous: true, password_file: passwd}
log: {level: info}
`

var (
	proxiedSchemes = []string{"tcp", "tls", "ws", "wss"} // of the first listeners
	proxyVersions  = []string{"send-proxy", "send-proxy-v2"}
)

func startProxied(t *testing.T) (site, *server) {
	site := newSite(t, proxiedConfig)
	site.certificate("server", "broker")
	site.users("ann")
	return site, site.start()
}

// addr returns the HOST:PORT of one of the broker's listeners.
func (s *server) addr(listener int) string {
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(s.urls[listener])
}

// backend returns HAProxy's line for one of the broker's listeners.
func (s *server) backend(listener int, options string) string {
	return fmt.Sprintf("  server broker %s %s", s.addr(listener), options)
}

func connectFrom(t *testing.T, host, scheme, addr string, hello mqtttest.Hello) (*mqtttest.Client, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}
	socket, err := dialer.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	conn, err := mqtttest.Layer(socket, scheme)
	if err != nil {
		return nil, err
	}
	return mqtttest.Connect(conn, hello)
}

func joinFrom(t *testing.T, host, addr, id string) *mqtttest.Client {
	c, err := connectFrom(t, host, "tcp", addr, mqtttest.Hello{ID: id, Keepalive: 60})
	require.NoError(t, err)
	return c
}

func TestEveryListenerBehindHAProxy(t *testing.T) {
	t.Parallel()
	for _, version := range append(proxyVersions, "send-proxy-v2 proxy-v2-options crc32c,unique-id") {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			site, s := startProxied(t)
			var routes []route
			for i := range proxiedSchemes {
				routes = append(routes, route{anyPort, s.backend(i, version)})
			}
			proxy, db := site.startHAProxy(routes...), site.path("keepwatch.db")
			for i, scheme := range proxiedSchemes {
				c, err := connectFrom(t, "127.0.1.1", scheme, proxy.addrs[i], mqtttest.Hello{ID: scheme})
				require.NoError(t, err, scheme)
				require.NoError(t, c.Ping())
				awaitQuery(t, db, `SELECT remote_addr FROM session_leases WHERE listener = '`+scheme+`'`, c.LocalAddr().String())

				_, err = connectFrom(t, "127.0.2.1", scheme, proxy.addrs[i], mqtttest.Hello{ID: scheme, Username: "ann", Password: "wrong"})
				require.Error(t, err)
			}
			awaitQuery(t, db, `SELECT host, reason, sum(count) FROM refusals GROUP BY 1, 2`, "127.0.2.1|password|4")
			s.stderr.awaitText(t, "from 127.0.2.1:")
		})
	}
}

func TestIPv6BehindHAProxy(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6:", err)
	}
	probe.Close()
	site, s := startProxied(t)
	proxy := site.startHAProxy(route{"[::1]:0", s.backend(0, proxyVersions[0])}, route{"[::1]:0", s.backend(0, proxyVersions[1])})
	for i, id := range proxyVersions {
		c := joinFrom(t, "::1", proxy.addrs[i], id)
		awaitQuery(t, site.path("keepwatch.db"), `SELECT remote_addr FROM session_leases WHERE client_id = '`+id+`'`, c.LocalAddr().String())
	}
}

func TestHAProxysChecksMakeNoNoise(t *testing.T) {
	t.Parallel()
	site, s := startProxied(t)
	const check, needsCertificate = " check inter 30s ", 4
	var routes []route
	add := func(settings string) { routes = append(routes, route{anyPort, settings}) }
	for i := range proxiedSchemes {
		add(s.backend(i, check))
	}
	for _, version := range proxyVersions {
		for i := range proxiedSchemes {
			add(s.backend(i, version+check))
		}
		add(s.backend(1, version+check+"check-ssl verify none"))
		add(s.backend(needsCertificate, version+check+"check-ssl verify none"))
		add("  option ssl-hello-chk\n" + s.backend(1, version+check))
		add("  option httpchk\n  http-check expect status 400\n" + s.backend(2, version+check))
	}
	logged := len(s.stderr.String())
	proxy := site.startHAProxy(routes...)
	for i := range routes {
		proxy.log.awaitText(t, fmt.Sprintf("route%d/broker succeeded", i))
	}

	// One real refusal comes after the checks, so theirs would have been written by then.
	_, err := connectFrom(t, "127.0.1.1", "tcp", proxy.addrs[len(proxiedSchemes)], mqtttest.Hello{ID: "last", Username: "ann"})
	require.Error(t, err)
	awaitQuery(t, site.path("keepwatch.db"), `SELECT client_id, reason, detail FROM refusals`, "last|password|unknown user or wrong password")
	assert.NotRegexp(t, `handshake|127\.0\.0\.1`, s.stderr.String()[logged:])
	_, metrics := get(t, http.DefaultClient, s.url()+"/metrics", "")
	counted := regexp.MustCompile(`(?m)^keepwatch_(refusals|sessions)\w*_total.* [1-9].*`).FindAllString(metrics, -1)
	assert.Subset(t, []string{`keepwatch_refusals_total{reason="password"} 1`}, counted)
}

func TestIncidentsBehindHAProxy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ hosts, want string }{
		"one failure at each of three sites": {"127.0.1.1 127.0.2.1 127.0.3.1", ""},
		"three failures at one site":         {"127.0.1.1 127.0.1.1 127.0.1.1", "127.0.1.1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site, s := startProxied(t)
			proxy, db := site.startHAProxy(route{anyPort, s.backend(0, "send-proxy-v2")}), site.path("keepwatch.db")
			var devices []*mqtttest.Client
			for i, host := range strings.Fields(c.hosts) {
				devices = append(devices, joinFrom(t, host, proxy.addrs[0], fmt.Sprint("device-", i)))
			}
			for _, d := range devices {
				d.Reset()
			}
			awaitQuery(t, db, `SELECT count(*) FROM session_leases WHERE end_reason = 'connection_lost'`, "3")
			printed := output(t, "keepwatch", "incidents", "--db", db, "--format", "json")
			assert.Equal(t, c.want, regexp.MustCompile(`127[.\d]+`).FindString(printed), printed)
		})
	}
}

func TestIDConflictBehindHAProxyNamesBothDevices(t *testing.T) {
	t.Parallel()
	site, s := startProxied(t)
	proxy := site.startHAProxy(route{anyPort, s.backend(0, "send-proxy")})
	watcher := joinFrom(t, "127.0.9.1", proxy.addrs[0], "watcher")
	require.NoError(t, watcher.Subscribe("$keepwatch/devices/twin", 0))
	for i := range 4 {
		require.NoError(t, joinFrom(t, fmt.Sprintf("127.0.%d.1", 1+i%2), proxy.addrs[0], "twin").Ping())
	}
	var status string
	for !strings.Contains(status, "id_conflict") {
		pk, err := watcher.Receive()
		require.NoError(t, err)
		status = string(pk.Payload)
	}
	assert.Contains(t, status, "127.0.1.1:")
	assert.Contains(t, status, "127.0.2.1:")
}

func TestProxiesAreReloaded(t *testing.T) {
	t.Parallel()
	const config = "listeners: [{address: '127.0.0.1:0', proxy_protocol: [%s]}]\nauth: {allow_anonymous: true}"
	site := newSite(t, fmt.Sprintf(config, ""))
	s, db := site.start(), site.path("keepwatch.db")
	proxy := site.startHAProxy(route{anyPort, s.backend(0, "send-proxy-v2")})
	_, err := connectFrom(t, "127.0.1.1", "tcp", proxy.addrs[0], mqtttest.Hello{ID: "early"})
	require.Error(t, err)
	awaitQuery(t, db, `SELECT host, reason FROM refusals`, "127.0.0.1|proxy")

	site.write("k.yaml", fmt.Sprintf(config, "127.0.0.1"))
	assert.NotContains(t, s.reload(t), "restart")
	device := joinFrom(t, "127.0.1.1", proxy.addrs[0], "proxied")
	joinFrom(t, "127.0.2.1", s.mqttAddr, "direct")

	site.write("k.yaml", fmt.Sprintf(config, "10.0.0.5"))
	s.reload(t)
	_, err = connectFrom(t, "127.0.1.1", "tcp", proxy.addrs[0], mqtttest.Hello{ID: "late"})
	assert.Error(t, err)
	assert.NoError(t, device.Ping())
}

func TestBadProxySettings(t *testing.T) {
	t.Parallel()
	for listener, want := range map[string]string{
		`address: "127.0.0.1:0", proxy_protocol: [127.0.0.1]`:   "k.yaml:1: listeners[0].proxy_protocol: a proxy brings clients from other machines, and anyone could connect",
		`address: "127.0.0.1:0", proxy_protocol: [lb.internal]`: "proxy_protocol[0]: want an IP address or a subnet",
		`address: "127.0.0.1:0", proxy_protocol: [10.0.0.5/8]`:  "want 10.0.0.5/32 for the one address",
		`address: "127.0.0.1:0", proxy_protocol: true`:          "want a list",
		`type: unix, path: s, proxy_protocol: [127.0.0.1]`:      "proxy_protocol: want type: tcp, tls, ws or wss",
	} {
		site := newSite(t, "listeners: [{"+listener+"}]")
		assert.Contains(t, failure(t, "check", "--config", site.path("k.yaml")), want)
	}
}
