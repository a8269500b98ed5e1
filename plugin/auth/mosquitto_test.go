package auth

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// startMosquitto runs Mosquitto with the same files, and returns its dialer.
func startMosquitto(t *testing.T, c Config) func() net.Conn {
	program := testtool.Need(t, "mosquitto", "mosquitto")
	dir, err := os.MkdirTemp("", "mq") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	conf := fmt.Sprintf("user root\nlistener 0 %s\nallow_anonymous %t\nacl_file %s\n", path, c.AllowAnonymous, c.ACLFile)
	if c.PasswordFile != "" {
		conf += "password_file " + c.PasswordFile + "\n"
	}
	cmd := exec.CommandContext(t.Context(), program, "-c", file(t, conf))
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines, said := bufio.NewScanner(log), ""; !strings.HasSuffix(said, " running"); said += "\n" + lines.Text() {
		require.True(t, lines.Scan(), "Mosquitto did not start: %s", said)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return func() net.Conn {
		conn, err := net.Dial("unix", path)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

func TestLoginsAgreeWithMosquitto(t *testing.T) {
	passwd, long := file(t, ""), strings.Repeat("long", 50)
	for _, args := range [][]string{
		{"-b", passwd, "ann", "secret"},
		{"-H", "sha512", "-b", passwd, "old", "secret"},
		{"-I", "1000", "-b", passwd, "zoë b", "pass: wörd"},
		{"-b", passwd, "long", long},
	} {
		out, err := exec.Command(testtool.Need(t, "mosquitto_passwd", "mosquitto"), args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	acl := file(t, "topic #\n")
	for _, c := range []Config{
		{ACLFile: acl, PasswordFile: passwd},
		{ACLFile: acl, PasswordFile: passwd, AllowAnonymous: true},
		{ACLFile: acl, AllowAnonymous: true},
	} {
		brokers, theirs := []*broker{start(t, ours, c), start(t, mochis, c)}, startMosquitto(t, c)
		for i, user := range []string{"", "ann", "Ann", "old", "zoë b", "long", "nobody"} {
			for j, password := range []string{"", "secret", "secre", "pass: wörd", long} {
				if user == "" && password != "" {
					continue
				}
				for _, version := range []byte{4, 5} {
					h := hello{ID: fmt.Sprint(i, j, version), Version: version, Username: user, Password: password}
					want := answer(t, theirs(), h)
					for _, b := range brokers {
						require.Equal(t, want, answer(t, b.dial(), h), "%+v with %+v on %s", h, c, b.kind)
					}
				}
			}
		}
	}
}

// The users and ids overlap with the levels of topics, so that patterns match.
// None holds a slash, on which the versions of Mosquitto differ.
var (
	someUsers   = []string{"", "a", "b c", "c", "a+"}
	someClients = [][2]string{{"", "a"}, {"", "b+"}, {"a", "b"}, {"a", "ab"}, {"a", "#"}, {"b c", "b c"}, {"c", "c"}, {"a+", "d"}}
)

func pick(r *rand.Rand, from ...string) string { return from[r.IntN(len(from))] }

func someTopic(r *rand.Rand, more ...string) string {
	levels := make([]string, 1+r.IntN(3))
	for i := range levels {
		levels[i] = pick(r, append(more, "a", "a", "b", "b c", "", "%c")...)
	}
	if r.IntN(5) == 0 {
		levels[0] = pick(r, "$x", "$x", "$SYS")
	}
	if topic := strings.Join(levels, "/"); topic != "" {
		return topic
	}
	return "/"
}

func someACL(r *rand.Rand) string {
	var text strings.Builder
	for range 25 {
		if r.IntN(5) == 0 {
			fmt.Fprintf(&text, "\n# next\nuser %s\n", pick(r, someUsers[1:]...))
		}
		filter := pick(r, someTopic(r, "+", "+", "%u", "%c", "%u%c"), someTopic(r, "+", "%u", "%c")+"/#")
		if r.IntN(15) == 0 {
			filter = "#"
		}
		access := pick(r, "read ", "write  ", "readwrite ", "deny ", "")
		if access == "" && strings.Contains(filter, " ") {
			access = "readwrite "
		}
		fmt.Fprintf(&text, "%s %s%s\n", pick(r, "topic", "topic", "pattern"), access, filter)
	}
	return text.String()
}

// observe has each client subscribe and publish, and reports what got through.
func observe(t *testing.T, dial func() net.Conn, topics []string) map[string][]string {
	seen := make(map[string][]string)
	publish := func(c *mqtttest.Client, topics ...string) {
		for _, topic := range topics {
			_, err := c.Ask(mqtttest.Message(topic, "x", 1), packets.Puback)
			require.NoError(t, err, topic)
		}
	}
	subscribe := func(c *mqtttest.Client, filters ...string) {
		for _, filter := range filters {
			require.NoError(t, c.Subscribe(filter, 0))
		}
	}
	sender, witness := connect(t, dial(), as("root", "sender")), connect(t, dial(), as("root", "witness"))
	for i, who := range someClients {
		h := as(who[0], who[1])
		h.Version = byte(4 + i%2)
		c := connect(t, dial(), h)

		subscribe(witness, "#", "$x/#")
		publish(c, topics...)
		subscribe(c, "$end")
		require.NoError(t, c.Ping())
		publish(sender, "end")
		seen[fmt.Sprintf("%q writes", who)] = topicsUntil(t, witness, "end")

		subscribe(c, [][]string{{"#", "$x/#"}, topics, {"$share/g/a/#", "$share/g/b"}}[i%3]...)
		publish(sender, topics...)
		publish(sender, "$end", "end")
		seen[fmt.Sprintf("%q reads", who)] = topicsUntil(t, c, "$end")
		topicsUntil(t, witness, "end")
		require.NoError(t, c.Send(mqtttest.Bare(packets.Disconnect)))
		_, err := c.Rest(mqtttest.Patience)
		require.NoError(t, err)
	}
	return seen
}

func TestACLAgreesWithMosquitto(t *testing.T) {
	passwd := users(t, append([]string{"root"}, someUsers[1:]...)...)
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			acl := "topic read $end\n" + someACL(r) + "user root\ntopic #\ntopic $x/#\ntopic $end\n"
			for _, user := range someUsers[1:] {
				acl += "user " + user + "\ntopic read $end\n"
			}
			var topics []string
			for range 60 {
				if topic := someTopic(r); !slices.Contains(topics, topic) {
					topics = append(topics, topic)
				}
			}
			c := Config{ACLFile: file(t, acl), AllowAnonymous: true}
			if seed%4 != 0 { // or names are taken on trust
				c.PasswordFile = passwd
			}
			want := observe(t, startMosquitto(t, c), topics)
			onBoth(t, func(t *testing.T, k kind) {
				require.Equal(t, want, observe(t, start(t, k, c).dial, topics), acl)
			})

			through := 0
			for _, list := range want {
				through += len(list)
			}
			require.Positive(t, through)
		})
	}
}
