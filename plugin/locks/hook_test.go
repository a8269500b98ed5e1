package locks

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// access lets everyone in, and lets nobody touch the lock "vault".
type access struct{ mqtt.HookBase }

func (*access) Provides(call byte) bool {
	return call == mqtt.OnConnectAuthenticate || call == mqtt.OnACLCheck
}
func (*access) OnConnectAuthenticate(*mqtt.Client, packets.Packet) bool { return true }
func (*access) OnACLCheck(_ *mqtt.Client, topic string, _ bool) bool {
	return !strings.HasPrefix(topic, prefix+"vault/")
}

type broker struct {
	t        *testing.T
	server   *mqtt.Server
	sessions *plugin.Hook
	manager  *lock.Manager
	pipes    *mqtttest.Pipes
}

func newBroker(t *testing.T, ln *listener.Listener) *broker {
	b := &broker{t: t, server: mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}), sessions: new(plugin.Hook)}
	var err error
	b.manager, err = lock.NewManager(t.Context(), lock.NewMemory(nil, nil, 0))
	require.NoError(t, errors.Join(err,
		b.server.AddHook(b.sessions, &plugin.Options{Server: b.server}),
		b.server.AddHook(new(access), nil),
		b.server.AddHook(new(Hook), &Options{Manager: b.manager, Sessions: b.sessions}),
		listener.Attach(b.server, listener.Limits{}, ln),
		listener.Serve(b.server)))
	t.Cleanup(func() {
		require.NoError(t, errors.Join(b.sessions.Stop(), b.server.Close()))
		b.manager.Close()
	})
	return b
}

func inBubble(t *testing.T, test func(t *testing.T, b *broker)) {
	fakeclock.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) }) // for the pipes to close
		pipes := mqtttest.NewPipes()
		ln, err := listener.Over(listener.Config{}, pipes)
		require.NoError(t, err)
		b := newBroker(t, ln)
		b.pipes = pipes
		test(t, b)
	})
}

type client struct {
	*mqtttest.Client
	t *testing.T
}

func (b *broker) connect(h mqtttest.Hello) client {
	c, err := mqtttest.Connect(b.pipes.Dial(), h)
	require.NoError(b.t, err)
	return client{c, b.t}
}

func (b *broker) holders() (owners []string) {
	synctest.Wait()
	locks, err := b.manager.List(b.t.Context(), lock.Query{})
	require.NoError(b.t, err)
	for _, l := range locks {
		owners = append(owners, l.Owner)
	}
	return owners
}

type answer struct {
	lockwire.Grant
	Action string
	OK     bool
	Error  lockwire.Refusal
}

func (c client) answer() (a answer) {
	c.t.Helper()
	pk, err := c.Receive()
	require.NoError(c.t, err)
	require.Equal(c.t, replyTopic, pk.TopicName)
	require.NoError(c.t, json.Unmarshal(pk.Payload, &a))
	return a
}

func (c client) tell(path, body string) {
	require.NoError(c.t, c.Send(mqtttest.Message(prefix+path, body, 0)))
	synctest.Wait()
}

func (c client) ask(path, body string) answer {
	c.t.Helper()
	c.tell(path, body)
	return c.answer()
}

func TestLockOverMQTT311(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		ann := b.connect(mqtttest.Hello{ID: "a", Username: "ann"})
		bob := b.connect(mqtttest.Hello{ID: "b", Username: "bob", Keepalive: 2})
		spy := b.connect(mqtttest.Hello{ID: "spy"})
		require.NoError(t, spy.Subscribe("$keepwatch/#", 0))

		got := ann.ask("site/door/acquire", `{"ttl_ms":10000}`)
		start := time.Now().UTC()
		assert.Equal(t, answer{Action: "acquire", OK: true, Grant: lockwire.Grant{
			Name: "site/door", Owner: "a", Identity: "user:ann", Token: 1, TTL: 10000, GrantedAt: start, ExpiresAt: start.Add(10 * time.Second),
		}}, got)
		assert.Equal(t, &got.Grant, bob.ask("site/door/acquire", `{"ttl_ms":1000}`).Error.Holder)
		assert.Equal(t, "not_holder", bob.ask("site/door/release", `{"owner":"a","token":1}`).Error.Code)

		bob.tell("site/door/acquire", `{"ttl_ms":1000,"wait_ms":60000}`)
		for range 12 { // waiting does not stop its pings being read
			time.Sleep(time.Second)
			require.NoError(t, bob.Ping())
			require.True(t, ann.ask("site/door/renew", `{"token":1}`).OK)
		}
		require.True(t, ann.ask("site/door/release", `{"token":1}`).OK)
		assert.EqualValues(t, 2, bob.answer().Token)
		assert.Equal(t, "lost", ann.ask("site/door/renew", `{"token":1}`).Error.Code)

		ann.tell("vault/acquire", `{"ttl_ms":1000}`)
		require.NoError(t, b.connect(mqtttest.Hello{Will: replyTopic}).Close())
		assert.Equal(t, []string{"b"}, b.holders())
		assert.NoError(t, spy.Ping(), "it saw no request, answer or forged answer")
	})
}

func TestBadRequestsAreAnswered(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		c := b.connect(mqtttest.Hello{ID: "c"})
		for want, request := range map[string][2]string{
			"the topic must be":    {"reply", `{"ok":true}`},
			"the name must be":     {"acquire", `{"ttl_ms":1000}`},
			"not the JSON object":  {"a/acquire", `ttl=1`},
			`unknown field "ttl"`:  {"a/acquire", `{"ttl":1000}`},
			"goes on after":        {"a/acquire", `{"ttl_ms":1000} {}`},
			"its JSON object":      {"a/acquire", `{"ttl_ms":1000}}`},
			"token is required":    {"a/renew", `{}`},
			"is over 4096 bytes":   {"a/acquire", strings.Repeat(" ", 5000)},
			"the time to live is":  {"a/acquire", `{"ttl_ms":18446744073711}`},
			"that has no keepaliv": {"a/acquire", `{"tie":true}`},
		} {
			refusal := c.ask(request[0], request[1]).Error
			assert.Equal(t, "bad_request", refusal.Code)
			assert.Contains(t, refusal.Message, want)
		}

		c.ask("a/acquire", `{"ttl_ms":60000}`)
		for range maxPending {
			c.tell("a/acquire", `{"ttl_ms":1000,"wait_ms":60000}`)
		}
		assert.Equal(t, "limit", c.ask("b/acquire", `{"ttl_ms":1000}`).Error.Code)
		assert.True(t, c.ask("a/renew", `{"token":1}`).OK)
	})
}

func TestTiedLockLastsAsLongAsItsSession(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		device := b.connect(mqtttest.Hello{ID: "device", Keepalive: 10})
		for range 2 {
			assert.EqualValues(t, 15000, device.ask("pump/acquire", `{"tie":true,"request_id":"r"}`).TTL)
		}
		for range 6 {
			time.Sleep(10 * time.Second)
			require.NoError(t, device.Ping())
		}
		silent := time.Now()
		gone, next := b.connect(mqtttest.Hello{ID: "gone"}), b.connect(mqtttest.Hello{ID: "next", Keepalive: 60})
		gone.tell("pump/acquire", `{"ttl_ms":1000,"wait_ms":60000}`)
		next.tell("pump/acquire", `{"tie":true,"wait_ms":60000}`)
		require.NoError(t, gone.Close())

		assert.EqualValues(t, 2, next.answer().Token)
		assert.Equal(t, 15*time.Second, time.Since(silent))
		assert.Equal(t, map[lock.EndReason]int64{lock.SessionEnded: 1}, b.manager.Stats().Ended)

		_, err := b.manager.Revoke(t.Context(), "pump", "admin")
		require.NoError(t, err)
		time.Sleep(time.Second)
		assert.Equal(t, "lost", next.answer().Action)

		require.True(t, next.ask("pump/acquire", `{"tie":true}`).OK)
		require.True(t, next.ask("pump/release", `{"token":3}`).OK)
		time.Sleep(40 * time.Second)
		require.True(t, next.ask("pump/acquire", `{"tie":true}`).OK, "a release is not reported as a loss")
		require.NoError(t, b.sessions.Stop())
		assert.Equal(t, []string{"next"}, b.holders(), "a shutdown frees nothing")
	})
}

func TestRequestsKeepTheirOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		c := b.connect(mqtttest.Hello{ID: "c"})
		c.ask("a/acquire", `{"ttl_ms":60000}`)
		burst := []packets.Packet{
			mqtttest.Message(prefix+"a/release", `{"token":1}`, 0), mqtttest.Message(prefix+"a/acquire", `{"ttl_ms":60000}`, 0),
		}
		for i := range 50 {
			burst = append(burst, mqtttest.Message(prefix+"a/acquire", fmt.Sprintf(`{"owner":"%d","ttl_ms":1000,"wait_ms":9000}`, i), 0))
		}
		require.NoError(t, c.Send(burst...))
		for range 2 {
			assert.True(t, c.answer().OK)
		}
		synctest.Wait()
		locks, err := b.manager.List(t.Context(), lock.Query{})
		require.NoError(t, err)
		require.Len(t, locks[0].Waiters, 50)
		for i, w := range locks[0].Waiters {
			require.Equal(t, fmt.Sprint(i), w.Owner)
		}
	})
}

func TestReconnectNeverGetsAGrantThatIsAboutToEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		const tie = `{"owner":"a","tie":true,"request_id":"r"}`
		for range 200 {
			c := b.connect(mqtttest.Hello{ID: "device", Keepalive: 60})
			require.NoError(t, c.Send(mqtttest.Message(prefix+"pump/acquire", tie, 0)))
			got := c.answer()
			require.True(t, got.OK, got.Error.Message)
			synctest.Wait()
			_, err := b.manager.Renew(t.Context(), got.Grant.Grant())
			require.NoError(t, err)
		}
		other := b.connect(mqtttest.Hello{ID: "other", Keepalive: 60})
		assert.Equal(t, "held", other.ask("pump/acquire", tie).Error.Code, "another device's request is no repeat")
	})
}

func TestMosquittoRR(t *testing.T) {
	rr := testtool.Need(t, "mosquitto_rr", "mosquitto-clients")
	tcp, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	require.NoError(t, err)
	newBroker(t, tcp)
	_, port, _ := strings.Cut(tcp.Addr().String(), ":")
	ask := func(action, body string) (a answer) {
		out, err := exec.Command(rr, "-h", "127.0.0.1", "-p", port, "-W", "30", "-t", prefix+"door/"+action, "-e", "answers", "-m", body).Output()
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(out, &a))
		return a
	}
	got := ask("acquire", `{"owner":"a","ttl_ms":60000,"wait_ms":0}`)
	assert.Equal(t, "held", ask("acquire", `{"owner":"b","ttl_ms":60000}`).Error.Code)
	assert.True(t, ask("release", fmt.Sprintf(`{"owner":"a","token":%d}`, got.Token)).OK)
}

func TestCorrelationDataComesBack(t *testing.T) {
	inBubble(t, func(t *testing.T, b *broker) {
		request := mqtttest.Message(prefix+"door/acquire", `{"ttl_ms":1000}`, 0)
		request.Properties = packets.Properties{ResponseTopic: "mine", CorrelationData: []byte{1, 2}}
		pk, err := b.connect(mqtttest.Hello{Version: 5}).Ask(request, packets.Publish)
		require.NoError(t, err)
		assert.Equal(t, "mine", pk.TopicName)
		assert.Equal(t, []byte{1, 2}, pk.Properties.CorrelationData)
	})
}
