package conformance

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// A broker is keepwatch or Mosquitto, on a real socket.
type broker struct {
	t   *testing.T
	url string

	disconnected chan string // client ids, from keepwatch only
}

func startKeepwatch(t *testing.T) *broker {
	b := &broker{t: t, disconnected: make(chan string, 1024)}
	b.url = "tcp://" + serveTCP(t, &departures{broker: b})
	return b
}

func startMosquitto(t *testing.T, config string) *broker {
	program := testtool.Need(t, "mosquitto", "mosquitto")
	dir, err := os.MkdirTemp("", "mq") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, file := filepath.Join(dir, "s"), filepath.Join(dir, "conf")
	config = fmt.Sprintf("user root\nlistener 0 %s\nallow_anonymous true\n%s\n", socket, config)
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), program, "-c", file)
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines, said := bufio.NewScanner(log), ""; !strings.HasSuffix(said, " running"); said += "\n" + lines.Text() {
		require.True(t, lines.Scan(), "Mosquitto did not start: %s", said)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return &broker{t: t, url: "unix://" + socket}
}

// connect returns a client that has been accepted, and its CONNACK.
func (b *broker) connect(options string) (*client, packet) {
	conn, err := mqtttest.Dial(b.url)
	require.NoError(b.t, err)
	connect := parsePacket("CONNECT " + options)
	c := newClient(b.t, conn, cmp.Or(connect.number("level"), v5))
	c.send(connect)
	connack := c.next()
	require.Equal(b.t, []string{"00"}, connack.args, "%v", connack)
	return c, connack
}

// watch returns a client that subscribes at QoS 0 and sees retain flags.
func (b *broker) watch(id, filter string) *client {
	c, _ := b.connect("client=" + id)
	c.send(parsePacket("SUBSCRIBE as-published " + filter))
	c.expect("SUBACK 00 id=1")
	return c
}

func (c *client) expect(text string) {
	c.t.Helper()
	require.Equal(c.t, parsePacket(text).String(), c.next().String())
}

// departures fills a broker's disconnected.
type departures struct {
	mqtt.HookBase
	*broker
}

func (*departures) Provides(event byte) bool {
	return event == mqtt.OnDisconnect
}

func (d *departures) OnDisconnect(cl *mqtt.Client, _ error, _ bool) { d.disconnected <- cl.ID }

func TestMosquittoBridge(t *testing.T) {
	for name, setting := range map[string]string{
		"defaults": "",
		"3.1":      "bridge_protocol_version mqttv31",
		"5.0":      "bridge_protocol_version mqttv50",
	} {
		t.Run(name, func(t *testing.T) {
			ours := startKeepwatch(t)
			here := ours.watch("here", "#")
			here.send(parsePacket("PUBLISH early x retain"))
			here.expect("PUBLISH early x retain")

			theirs := startMosquitto(t, fmt.Sprintf("connection up\naddress %s\ntopic # both 1\n%s",
				strings.TrimPrefix(ours.url, "tcp://"), setting))
			there := theirs.watch("there", "#")
			there.expect("PUBLISH early x retain")

			// The sides take turns, so an echo would come in place of the next message.
			publishers := [2]*client{}
			publishers[0], _ = ours.connect("client=p")
			publishers[1], _ = theirs.connect("client=p")
			for i, flag := range []string{"retain", "retain", "", "", "retain", "retain", ""} {
				message := fmt.Sprintf("PUBLISH t/%d x %s", i, flag)
				publishers[i%2].send(parsePacket(fmt.Sprintf("%s qos=%d", message, i/2%2)))
				here.expect(message)
				there.expect(message)
			}
			ours.watch("late", "t/1").expect("PUBLISH t/1 x retain")
			theirs.watch("late", "t/0").expect("PUBLISH t/0 x retain")
			require.Empty(t, ours.disconnected, "the bridge did not stay connected")
		})
	}
}

// command returns one of Mosquitto's clients, set to use b.
func (b *broker) command(line string, more ...string) *exec.Cmd {
	host, port, err := net.SplitHostPort(strings.TrimPrefix(b.url, "tcp://"))
	require.NoError(b.t, err)
	words := append(strings.Fields(line), more...)
	program := testtool.Need(b.t, words[0], "mosquitto-clients")
	return exec.CommandContext(b.t.Context(), program, append(words[1:], "-h", host, "-p", port)...)
}

func TestMosquittoPubWithEmptyFields(t *testing.T) {
	b := startKeepwatch(t)
	watcher := b.watch("watcher", "#")
	for _, version := range []string{"31", "311", "5"} {
		for _, args := range [][]string{{"--will-topic", "w", "--will-retain"}, {"-u", "u", "-P", ""}} {
			out, err := b.command("mosquitto_pub -t t -m x -q 2 -V "+version, args...).CombinedOutput()
			require.NoError(t, err, "%s %q: %s", version, args, out)
			watcher.expect("PUBLISH t x")
		}
	}
}

func TestMosquittoSubLeavesItsWill(t *testing.T) {
	for _, c := range []struct {
		name, args string
		signal     os.Signal
		will       string
	}{
		{"interrupted", "-V 5 --will-payload x", os.Interrupt, "x"}, // sends DISCONNECT with code 04
		{"killed", "-V 5 --will-payload x -D will content-type c", os.Kill, "x content-type=c"},
		{"empty", "-V 311 --will-retain", os.Kill, `"" retain`},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := startKeepwatch(t)
			watcher := b.watch("watcher", "w")
			watcher.send(parsePacket("PUBLISH t ready retain"))
			cmd := b.command("mosquitto_sub -t t --will-topic w " + c.args)
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Wait() })
			require.True(t, bufio.NewScanner(out).Scan(), "mosquitto_sub printed nothing")
			require.NoError(t, cmd.Process.Signal(c.signal))
			watcher.expect("PUBLISH w " + c.will)
		})
	}
}
