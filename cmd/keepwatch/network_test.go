//go:build unix

package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

const securedConfig = `
listeners:
  - address: 127.0.0.1:0
  - {type: tls, address: 127.0.0.1:0, tls: {cert_file: server.crt, key_file: server.key, client_ca_file: clients.crt}}
  - {type: ws, address: 127.0.0.1:0}
  - {type: wss, address: 127.0.0.1:0, tls: {cert_file: server.crt, key_file: server.key}}
  - {type: unix, path: s}
auth: {password_file: passwd, acl_file: acl, certificate_names: true}
`

func securedSite(t *testing.T) site {
	s := newSite(t, securedConfig)
	s.certificate("server", "broker")
	s.write("clients.crt", s.certificate("gw1", "gw1")+s.certificate("gw2", "gw2"))
	s.users("ann", "bob")
	s.write("acl", "pattern write data/%u\nuser ann\ntopic read data/#\n")
	return s
}

// connectPaho logs in as user, by certificate on a tls:// URL and otherwise by
// password. It trusts only the certificate of the subject broker.
func connectPaho(t *testing.T, url, user, broker string) (paho.Client, error) {
	config := &tls.Config{RootCAs: mqtttest.Trust(mqtttest.Certificate(broker))}
	opts := paho.NewClientOptions().AddBroker(url).SetClientID(user).SetTLSConfig(config).SetAutoReconnect(false)
	if strings.HasPrefix(url, "tls:") {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return new(mqtttest.Certificate(user)), nil
		}
	} else {
		opts.SetUsername(user).SetPassword(password)
	}
	c := paho.NewClient(opts)
	t.Cleanup(func() { c.Disconnect(0) })
	return c, finish(c.Connect())
}

func finish(token paho.Token) error {
	if !token.WaitTimeout(waitTimeout) {
		return os.ErrDeadlineExceeded
	}
	return token.Error()
}

func expectMessage(t *testing.T, c *mqtttest.Client, want string) {
	t.Helper()
	pk, err := c.Receive()
	require.NoError(t, err)
	require.Equal(t, want, pk.TopicName+" "+string(pk.Payload))
}

func TestPahoOnEveryListener(t *testing.T) {
	t.Parallel()
	s := securedSite(t).start()
	ann := s.join(t, mqtttest.Hello{ID: "ann", Username: "ann", Password: password})
	require.NoError(t, ann.Subscribe("data/#", 1))

	for i, user := range []string{"bob", "gw1", "bob", "bob", "bob"} {
		_, err := connectPaho(t, s.urls[i], "stranger", "broker")
		require.Error(t, err, s.urls[i])

		c, err := connectPaho(t, s.urls[i], user, "broker")
		require.NoError(t, err, s.urls[i])
		c.Publish("data/other", 0, false, "forbidden")
		require.NoError(t, finish(c.Publish("data/"+user, 1, false, s.urls[i])))
		expectMessage(t, ann, "data/"+user+" "+s.urls[i])
	}
	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.Regexp(t, `a login failed.*stranger.*wrong password`, s.stderr.String())
	assert.NotContains(t, s.stderr.String(), password)
}

func TestMosquittoClients(t *testing.T) {
	t.Parallel()
	pub, sub := testtool.Need(t, "mosquitto_pub", "mosquitto-clients"), testtool.Need(t, "mosquitto_sub", "mosquitto-clients")
	site := securedSite(t)
	output(t, testtool.Need(t, "mosquitto_passwd", "mosquitto"), "-b", site.path("passwd"), "cy", "other")
	s := site.start()
	at := func(url string, args ...string) []string {
		return append([]string{"-h", "127.0.0.1", "-p", url[strings.LastIndex(url, ":")+1:]}, args...)
	}

	secure := at(s.urls[1], "--cafile", site.path("server.crt"), "-t", "data/gw1", "-m", "by certificate", "-r", "-q", "1")
	assert.Error(t, exec.CommandContext(t.Context(), pub, secure...).Run())
	output(t, pub, append(secure, "--cert", site.path("gw1.crt"), "--key", site.path("gw1.key"))...)
	output(t, pub, at(s.urls[0], "-u", "cy", "-P", "other", "-t", "data/cy", "-m", "by password", "-r", "-q", "1", "-V", "5")...)
	refusal, _ := exec.CommandContext(t.Context(), pub, at(s.urls[0], "-t", "data/cy", "-m", "anonymous")...).CombinedOutput()
	assert.Contains(t, string(refusal), "not authorised")

	got := output(t, sub, "--unix", site.path("s"), "-u", "ann", "-P", password, "-t", "data/#", "-C", "2", "-W", "60")
	assert.ElementsMatch(t, []string{"by certificate", "by password"}, strings.Split(got, "\n"))
}

func TestReload(t *testing.T) {
	t.Parallel()
	site := securedSite(t)
	s := site.start()
	ann := s.join(t, mqtttest.Hello{ID: "ann", Username: "ann", Password: password})
	require.NoError(t, ann.Subscribe("#", 1))
	s.join(t, mqtttest.Hello{ID: "bob", Username: "bob", Password: password})
	gw1, err := connectPaho(t, s.urls[1], "gw1", "broker")
	require.NoError(t, err)
	_, err = connectPaho(t, s.urls[1], "gw2", "broker")
	require.NoError(t, err)

	// One bad file keeps the good ones out too.
	site.users("ann")
	site.certificate("server", "renewed")
	site.write("clients.crt", site.certificate("gw1", "gw1"))
	site.write("acl", "\nallow everything")
	assert.Regexp(t, `level=ERROR msg="reload failed.*acl:2:`, s.reload(t))
	s.awaitMetric(t, "keepwatch_last_reload_successful 0")
	s.awaitMetric(t, "keepwatch_sessions 4")
	_, err = connectPaho(t, s.urls[3], "bob", "broker")
	require.NoError(t, err)

	site.write("acl", "pattern write new/%u\nuser ann\ntopic read new/#\n")
	assert.Contains(t, s.reload(t), "msg=reloaded kicked=2")
	awaitQuery(t, site.path("keepwatch.db"), "select client_id from session_leases where end_reason = 'kicked' order by 1", "bob\ngw2")
	require.NoError(t, finish(gw1.Publish("new/gw1", 1, false, "still here")))
	expectMessage(t, ann, "new/gw1 still here")
	_, err = connectPaho(t, s.urls[1], "gw2", "renewed")
	require.Error(t, err)
	_, err = connectPaho(t, s.urls[1], "gw1", "renewed")
	require.NoError(t, err)

	site.write("k.yaml", securedConfig+"limits: {max_connections: 5}\nlog: {level: error}")
	assert.Contains(t, s.reload(t), "kicked=0 need_restart=limits.max_connections")
	assert.Contains(t, s.reload(t), "kicked=0 need_restart=limits.max_connections")
	s.awaitMetric(t, "keepwatch_last_reload_successful 1")
}

func TestDebugLogIsJSONWithoutSecrets(t *testing.T) {
	t.Parallel()
	site := securedSite(t)
	site.write("k.yaml", securedConfig+"log: {level: debug, format: json}")
	s := site.start()
	hello := mqtttest.Hello{ID: "bob", Username: "bob", Password: password, Will: "data/bob", WillText: password}
	c := s.join(t, hello)
	require.NoError(t, c.Subscribe("#", 0))
	require.NoError(t, c.Send(mqtttest.Message("data/bob", password, 0), hello.Packet()))
	_, _ = c.Rest(waitTimeout)
	require.NoError(t, s.stop(syscall.SIGTERM))

	assert.Contains(t, s.stderr.String(), `"msg":"connected","client":"bob"`)
	for line := range strings.Lines(s.stderr.String()) {
		assert.JSONEq(t, line, line)
		assert.NotRegexp(t, password+"|aHVudGVyMg", line) // also in base64
	}
}

func TestSignalEndsMuteAndStuckPeers(t *testing.T) {
	t.Parallel()
	site := securedSite(t)
	s := site.start()
	for _, url := range s.urls[1:4] {
		mute, err := net.Dial("tcp", url[strings.Index(url, "//")+2:])
		require.NoError(t, err)
		defer mute.Close()
	}
	stuck := s.join(t, mqtttest.Hello{ID: "ann", Username: "ann", Password: password, Version: 5})
	require.NoError(t, stuck.Subscribe("data/#", 0))
	bob := s.join(t, mqtttest.Hello{ID: "bob", Username: "bob", Password: password})
	for range 32 {
		require.NoError(t, bob.Send(mqtttest.Message("data/bob", strings.Repeat("x", 1<<19), 0)))
	}
	require.NoError(t, bob.Ping())

	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.Empty(t, s.stderr.String()) // it would say so if it ran out of time
	assert.Equal(t, "ann|shutdown\nbob|shutdown", query(t, site.path("keepwatch.db"), endReasons))
	assert.NoFileExists(t, site.path("s"))
}

func TestCheckReadsEverythingAndCreatesNothing(t *testing.T) {
	t.Parallel()
	site := securedSite(t)
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	check := []string{"check", "--config", site.path("k.yaml"), "--http", busy.Addr().String()}

	before, _ := os.ReadDir(site.dir)
	assert.Equal(t, site.path("k.yaml")+": OK\nState     "+site.path("state.db"), output(t, "keepwatch", check...))
	after, _ := os.ReadDir(site.dir)
	assert.Equal(t, fmt.Sprint(before), fmt.Sprint(after))
	assert.Contains(t, failure(t, append(slices.Clone(check), "--db", site.path("none/a.db"))...), "--db: want a file in a directory")

	for _, name := range []string{"clients.crt", "server.key", "acl", "passwd"} {
		site.write(name, password)
		message := failure(t, check...)
		assert.Regexp(t, `k.yaml:\d: .*`+site.path(name), message)
		assert.NotContains(t, message, password)
	}
}
