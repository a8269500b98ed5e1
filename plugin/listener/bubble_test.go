package listener

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

type (
	hello  = mqtttest.Hello
	client = mqtttest.Client
)

// A bubble is a server on pipes and a fake clock.
type bubble struct {
	limits Limits
	hooks  []mqtt.Hook
	disk   *disk // nil to keep nothing

	t      *testing.T
	server *mqtt.Server
	pipes  *mqtttest.Pipes
	log    logBuffer
}

func inBubble(t *testing.T, limits Limits, test func(*testing.T, *bubble), hooks ...mqtt.Hook) {
	(&bubble{limits: limits, hooks: hooks}).run(t, test)
}

func (b *bubble) run(t *testing.T, test func(*testing.T, *bubble)) {
	fakeclock.Test(t, func(t *testing.T) {
		b.t = t
		b.start()
		defer func() {
			require.NoError(t, b.server.Close())
			time.Sleep(time.Minute) // for the bubble to empty
		}()
		test(t, b)
	})
}

func (b *bubble) start() {
	b.pipes = mqtttest.NewPipes()
	b.server = mqtt.New(&mqtt.Options{InlineClient: true, SysTopicResendInterval: 1 << 20, Logger: slog.New(slog.NewTextHandler(&b.log, nil))})
	l, err := Over(Config{}, b.pipes)
	require.NoError(b.t, err)
	require.NoError(b.t, Attach(b.server, b.limits, l))
	for _, h := range append(b.hooks, new(loginHook)) {
		require.NoError(b.t, b.server.AddHook(h, nil))
	}
	if b.disk != nil {
		b.disk.mount(b.t, b.server)
	}
	require.NoError(b.t, Serve(b.server))
}

func (b *bubble) connect(h hello) *client {
	b.t.Helper()
	c, err := mqtttest.Connect(b.pipes.Dial(), h)
	require.NoError(b.t, err)
	return c
}

// subscriber connects a client with a persistent session.
func (b *bubble) subscriber(id, filter string, qos byte) *client {
	b.t.Helper()
	c := b.connect(hello{ID: id, Resume: true})
	require.NoError(b.t, c.Subscribe(filter, qos))
	return c
}

func (b *bubble) leave(c *client) {
	require.NoError(b.t, c.Close())
	synctest.Wait()
}

func (b *bubble) dropped() int64 { return atomic.LoadInt64(&b.server.Info.MessagesDropped) }

// publish sends a message, and sees it through.
func publish(t testing.TB, c *client, pk packets.Packet) {
	t.Helper()
	require.NoError(t, tryPublish(c, pk))
}

func tryPublish(c *client, pk packets.Packet) (err error) {
	switch pk.FixedHeader.Qos {
	case 0:
		return c.Send(pk)
	case 1:
		_, err = c.Ask(pk, packets.Puback)
	default:
		if _, err = c.Ask(pk, packets.Pubrec); err == nil {
			_, err = c.Ask(mqtttest.Ack(packets.Pubrel, pk.PacketID), packets.Pubcomp)
		}
	}
	return err
}

func retained(topic, payload string, qos byte) packets.Packet {
	pk := mqtttest.Message(topic, payload, qos)
	pk.FixedHeader.Retain = true
	return pk
}

// drain returns the payloads that come until the client has been idle for a moment.
func drain(t *testing.T, c *client) (payloads []string) {
	t.Helper()
	for {
		pk, err := c.NextWithin(time.Millisecond)
		if err != nil {
			return payloads
		}
		require.Equal(t, packets.Publish, pk.FixedHeader.Type)
		payloads = append(payloads, string(pk.Payload))
		if pk.FixedHeader.Qos == 1 {
			require.NoError(t, c.Send(mqtttest.Ack(packets.Puback, pk.PacketID)))
		}
	}
}

func numbers(from, to int) (all []string) {
	for n := from; n < to; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}
