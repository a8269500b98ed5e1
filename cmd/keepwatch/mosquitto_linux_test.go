package main

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// These tests run what docs/mosquitto.md says, with its addresses and passwords replaced.

func mosquittoPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/mosquitto.md")
	require.NoError(t, err)
	return string(page)
}

// pageBlock returns the code block that begins with a comment, with pairs of old and new
// text replaced.
func pageBlock(t *testing.T, comment string, replace ...string) string {
	_, rest, found := strings.Cut(mosquittoPage(t), "\n# "+comment)
	require.True(t, found, comment)
	block, _, _ := strings.Cut(rest, "```")
	return strings.NewReplacer(append(replace, "BRIDGE_PASSWORD", password, "ADMIN_PASSWORD", password)...).Replace("# " + comment + block)
}

// A mosquitto has a directory, and an address that it keeps across restarts.
type mosquitto struct {
	site
	host, port string
	cmd        *exec.Cmd
	log        *transcript
}

// Mosquitto cannot say which port it was given, so its port is chosen beforehand. No
// other test uses this host, and so none can take the port meanwhile.
const mosquittoHost = "127.0.18.83"

func freePort(t *testing.T, host string) string {
	l, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	defer l.Close()
	return fmt.Sprint(l.Addr().(*net.TCPAddr).Port)
}

func newMosquitto(site site) *mosquitto {
	return &mosquitto{site: site, host: mosquittoHost, port: freePort(site.t, mosquittoHost)}
}

func (m *mosquitto) addr() string     { return m.host + ":" + m.port }
func (m *mosquitto) listener() string { return fmt.Sprintf("listener %s %s\n", m.port, m.host) }

// configure keeps Mosquitto from changing its user, who could not read the directory.
func (m *mosquitto) configure(config string) { m.write("mosquitto.conf", "user root\n"+config) }

func (m *mosquitto) run(config string) {
	m.configure(config)
	cmd := exec.CommandContext(m.t.Context(), testtool.Need(m.t, "mosquitto", "mosquitto"), "-c", "mosquitto.conf")
	m.cmd, m.log = cmd, new(transcript)
	cmd.Dir, cmd.Stderr = m.dir, m.log
	require.NoError(m.t, cmd.Start())
	m.t.Cleanup(func() { _ = cmd.Wait() }) // killed with the context, if stop was not called
	m.log.awaitText(m.t, " running")
}

func (m *mosquitto) stop() {
	require.NoError(m.t, m.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(m.t, m.cmd.Wait())
}

func (s site) shell(script string) string {
	testtool.Need(s.t, "mosquitto_passwd", "mosquitto")
	testtool.Need(s.t, "mosquitto_sub", "mosquitto-clients")
	return output(s.t, "sh", "-ec", `cd "$0"; `+script, s.dir)
}

func joinAsAdmin(t *testing.T, addr, id string) *mqtttest.Client {
	c, err := connectFrom(t, "127.0.0.1", "tcp", addr, mqtttest.Hello{ID: id, Version: 5, Username: "admin", Password: password})
	require.NoError(t, err)
	return c
}

// startForBridge starts a keepwatch that has the page's user for the bridge.
func startForBridge(t *testing.T) *server {
	site := newSite(t, "listeners: [{address: '127.0.0.1:0'}]\nauth: {password_file: passwd, acl_file: acl}")
	site.users("admin")
	site.write("acl", "user admin\ntopic #")
	s := site.start()
	site.shell(pageBlock(t, "On keepwatch's machine"))
	require.Contains(t, s.reload(t), "reloaded")
	return s
}

func TestMosquittoPageConfigsAdmitTheSameClients(t *testing.T) {
	t.Parallel()
	site := newSite(t, pageBlock(t, "keepwatch.yaml", "0.0.0.0:1883", anyPort, "0.0.0.0:8883", anyPort, "0.0.0.0:8080", anyPort))
	site.certificate("server", "broker")
	site.certificate("clients", "carol")
	site.users("ann")
	site.write("acl", "pattern own/%u\n")
	s, m := site.start(), newMosquitto(site)
	secure, web := freePort(t, m.host), freePort(t, m.host)
	m.run(pageBlock(t, "mosquitto.conf", "listener 1883\n", m.listener(), "8883", secure+" "+m.host, "8080", web+" "+m.host+"\nsocket_domain ipv4"))

	for name, addrs := range map[string][3]string{
		"Mosquitto": {m.addr(), m.host + ":" + secure, m.host + ":" + web},
		"keepwatch": {s.addr(0), s.addr(1), s.addr(2)},
	} {
		mayPublish := func(c *mqtttest.Client, topic string) bool {
			ack, err := c.Ask(mqtttest.Message(topic, "x", 1), packets.Puback)
			require.NoError(t, err, name)
			return ack.ReasonCode != packets.ErrNotAuthorized.Code
		}
		for _, stranger := range []mqtttest.Hello{{ID: "anonymous"}, {ID: "ann", Username: "ann", Password: "wrong"}} {
			_, err := connectFrom(t, "127.0.0.1", "tcp", addrs[0], stranger)
			assert.ErrorContains(t, err, "refused with reason 0x5", name)
		}
		_, err := connectFrom(t, "127.0.0.1", "tls", addrs[1], mqtttest.Hello{ID: "no certificate"})
		assert.Error(t, err, name)

		ann, err := connectFrom(t, "127.0.0.1", "ws", addrs[2], mqtttest.Hello{ID: "a", Version: 5, Username: "ann", Password: password})
		require.NoError(t, err, name)
		assert.True(t, mayPublish(ann, "own/ann"), name)
		assert.False(t, mayPublish(ann, "own/carol"), name)

		config := mqtttest.ClientTLS()
		config.Certificates = append(config.Certificates, mqtttest.Certificate("carol"))
		conn, err := tls.Dial("tcp", addrs[1], config)
		require.NoError(t, err, name)
		defer conn.Close()
		carol, err := mqtttest.Connect(conn, mqtttest.Hello{ID: "c", Version: 5})
		require.NoError(t, err, name)
		assert.True(t, mayPublish(carol, "own/carol"), name)
		assert.False(t, mayPublish(carol, "own/ann"), name)
	}
}

func TestMosquittoPageTableHasRealSettings(t *testing.T) {
	t.Parallel()
	rows := regexp.MustCompile("(?m)^\\| `(.+?)` \\| `(.+?): (.+?)` \\|").FindAllStringSubmatch(mosquittoPage(t), -1)
	require.NotEmpty(t, rows)
	m := newMosquitto(newSite(t, ""))
	m.users("ann")
	theirs := m.listener()
	for _, row := range rows {
		theirs += row[1] + "\n"
		ours := strings.Replace(row[2], ".", ":\n  ", 1) + ": " + row[3]
		if strings.HasPrefix(ours, "auth:") {
			ours += "\n  password_file: passwd"
		}
		m.write("k.yaml", ours)
		output(t, "keepwatch", "check", "--config", m.path("k.yaml"))
	}
	m.run(theirs + "log_type error\n")
}

// awkwardMessages are retained, and more than Mosquitto queues by default.
func awkwardMessages() map[string]packets.Packet {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	payloads := map[string]string{"binary": string(everyByte), "large": strings.Repeat(string(everyByte), 1024)}
	for _, topic := range []string{"/", "/leading", "trailing/", "a//b", " with spaces ", `"it's" \ %s`, "küche/温度/🌡", "a/$b", strings.Repeat("long", 500)} {
		payloads[topic] = "two\nlines\n"
	}
	for i := range 1800 {
		payloads[fmt.Sprint("many/", i)] = fmt.Sprint(i)
	}
	all := map[string]packets.Packet{}
	for topic, payload := range payloads {
		pk := mqtttest.Message(topic, payload, byte(len(all)%3))
		pk.FixedHeader.Retain = true
		all[topic] = pk
	}
	rich := retained("rich/a")
	rich.Properties = richProperties()
	all[rich.TopicName] = rich
	return all
}

func publish(t *testing.T, c *mqtttest.Client, pk packets.Packet) {
	require.NoError(t, c.Send(pk))
	if pk.FixedHeader.Qos == 0 {
		return
	}
	ack, err := c.Next()
	if ack.FixedHeader.Type == packets.Pubrec {
		_, err = c.Ask(mqtttest.Ack(packets.Pubrel, pk.PacketID), packets.Pubcomp)
	}
	require.NoError(t, err)
}

// expectAll reads until every one of the messages has come, with its QoS and payload.
func expectAll(t *testing.T, c *mqtttest.Client, messages map[string]packets.Packet) {
	for missing := maps.Clone(messages); len(missing) > 0; {
		pk, err := c.Next()
		require.NoError(t, err, "%d are missing", len(missing))
		answer := [...]byte{0, packets.Puback, packets.Pubrec}[pk.FixedHeader.Qos]
		if pk.FixedHeader.Type == packets.Pubrel {
			answer = packets.Pubcomp
		} else {
			want := messages[pk.TopicName]
			require.Equal(t, want.Payload, pk.Payload, pk.TopicName)
			require.Equal(t, want.FixedHeader.Qos, pk.FixedHeader.Qos, pk.TopicName)
			delete(missing, pk.TopicName)
		}
		if answer != 0 {
			require.NoError(t, c.Send(mqtttest.Ack(answer, pk.PacketID)))
		}
	}
}

func TestMosquittoPageSideBySide(t *testing.T) {
	t.Parallel()
	s, old := startForBridge(t), newMosquitto(newSite(t, ""))
	old.users("admin")
	config := old.listener() + "password_file passwd\n"
	old.run(config)
	messages, publisher := awkwardMessages(), joinAsAdmin(t, old.addr(), "publisher")
	for _, pk := range messages {
		publish(t, publisher, pk)
	}
	require.NoError(t, publisher.Ping())

	config += "persistence true\n"
	old.configure(config)
	require.NoError(t, old.cmd.Process.Signal(syscall.SIGHUP))
	old.log.awaitText(t, "Reloading config")
	old.stop()
	arrivals := joinAsAdmin(t, s.mqttAddr, "arrivals")
	require.NoError(t, arrivals.Subscribe("#", 2))
	old.run(config + pageBlock(t, "Side by side", "keepwatch.example.com:1883", s.mqttAddr))
	expectAll(t, arrivals, messages)
	require.NoError(t, arrivals.Close())

	// The sides take turns, so an echo would come in place of the next message.
	sides := []*mqtttest.Client{joinAsAdmin(t, old.addr(), "side"), joinAsAdmin(t, s.mqttAddr, "side")}
	for _, c := range sides {
		require.NoError(t, c.Subscribe("live", 0))
	}
	for i := range 4 {
		require.NoError(t, sides[i%2].Send(mqtttest.Message("live", fmt.Sprint(i), 0)))
		for _, c := range sides {
			expectMessage(t, c, fmt.Sprint("live ", i))
		}
	}

	sums := strings.Split(old.shell(pageBlock(t, "Compare",
		"-W 30", fmt.Sprint("-W 30 -C ", len(messages)), // which spares the wait
		"mosquitto.example.com -p 1883", old.host+" -p "+old.port,
		"keepwatch.example.com -p 1883", strings.Replace(s.mqttAddr, ":", " -p ", 1))), "\n")
	assert.Regexp(t, `^\d+ \d{6}$`, sums[0], "a checksum, and a size that has the large message in it")
	assert.Equal(t, sums[0], sums[1])

	old.stop()
	late := joinAsAdmin(t, s.mqttAddr, "late")
	require.NoError(t, late.Subscribe("rich/#", 1))
	expectRich(t, late)
	require.NoError(t, late.Subscribe("#", 2))
	expectAll(t, late, messages)
}

func TestMosquittoPageCloudBridge(t *testing.T) {
	t.Parallel()
	s, cloud, bridge := startForBridge(t), newMosquitto(newSite(t, "")), newMosquitto(newSite(t, ""))
	cloudConfig := cloud.listener() + "allow_anonymous true\npersistence true\n"
	// The only addition is that it tries the cloud again after a second, and not after five or more.
	bridgeConfig := pageBlock(t, "The cloud bridge", "listener 1884 127.0.0.1\n", bridge.listener(),
		"keepwatch.example.com:1883", s.mqttAddr, "cloud.example.com:1883", cloud.addr()+"\nrestart_timeout 1")
	joinCloud := func() *mqtttest.Client {
		c, err := connectFrom(t, "127.0.0.1", "tcp", cloud.addr(), mqtttest.Hello{ID: "application", Resume: true})
		require.NoError(t, err)
		return c
	}
	cloud.run(cloudConfig)
	application, device := joinCloud(), joinAsAdmin(t, s.mqttAddr, "device")
	publish(t, application, retained("commands/first"))
	require.NoError(t, application.Subscribe("telemetry/#", 1))
	publish(t, device, retained("telemetry/first"))
	require.NoError(t, device.Subscribe("commands/#", 1))
	bridge.run(bridgeConfig)
	expectMessage(t, device, "commands/first kept")
	expectMessage(t, application, "telemetry/first kept")
	require.NoError(t, device.Close())

	device = joinAsAdmin(t, s.mqttAddr, "device")
	awaitTelemetry := func(topic string) {
		for pk := (packets.Packet{}); pk.TopicName != topic; { // QoS 1 may repeat earlier ones
			var err error
			pk, err = application.Receive()
			require.NoError(t, err, topic)
		}
	}
	bridge.stop()
	publish(t, device, mqtttest.Message("telemetry/without-bridge", "x", 1))
	bridge.run(bridgeConfig)
	awaitTelemetry("telemetry/without-bridge")

	cloud.stop()
	publish(t, device, mqtttest.Message("telemetry/without-cloud", "x", 1))
	cloud.run(cloudConfig)
	application = joinCloud()
	awaitTelemetry("telemetry/without-cloud")
}
