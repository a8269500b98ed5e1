package listener

import (
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

// A spy is a hook that passes every call about a client to a function.
type spy struct {
	mqtt.HookBase
	on func(cl *mqtt.Client, call, detail string)
}

func (*spy) Provides(call byte) bool { return call < mqtt.StoredClients && call != mqtt.OnAuthPacket }

func (s *spy) packet(cl *mqtt.Client, call string, pk packets.Packet) packets.Packet {
	detail := packets.PacketNames[pk.FixedHeader.Type]
	if pk.TopicName != "" {
		detail = fmt.Sprintf("%s %s=%s q%d", detail, pk.TopicName, pk.Payload, pk.FixedHeader.Qos)
	}
	for _, sub := range pk.Filters {
		detail += " " + sub.Filter
	}
	s.on(cl, call, detail)
	return pk
}

type packet = packets.Packet

func (s *spy) OnConnect(cl *mqtt.Client, pk packet) error { s.packet(cl, "Connect", pk); return nil }
func (s *spy) OnConnectAuthenticate(cl *mqtt.Client, _ packet) bool {
	s.on(cl, "ConnectAuthenticate", "")
	return false
}
func (s *spy) OnACLCheck(cl *mqtt.Client, topic string, write bool) bool {
	s.on(cl, "ACLCheck", fmt.Sprint(topic, " ", write))
	return false
}
func (s *spy) OnSessionEstablish(cl *mqtt.Client, pk packet) { s.packet(cl, "SessionEstablish", pk) }
func (s *spy) OnSessionEstablished(cl *mqtt.Client, pk packet) {
	s.packet(cl, "SessionEstablished", pk)
}
func (s *spy) OnDisconnect(cl *mqtt.Client, err error, expire bool) {
	s.on(cl, "Disconnect", fmt.Sprint(err, " ", expire, " ", cl.StopCause()))
}
func (s *spy) OnPacketRead(cl *mqtt.Client, pk packet) (packet, error) {
	return s.packet(cl, "PacketRead", pk), nil
}
func (s *spy) OnPacketEncode(cl *mqtt.Client, pk packet) packet {
	return s.packet(cl, "PacketEncode", pk)
}
func (s *spy) OnPacketSent(cl *mqtt.Client, pk packet, _ []byte) { s.packet(cl, "PacketSent", pk) }
func (s *spy) OnPacketProcessed(cl *mqtt.Client, pk packet, _ error) {
	s.packet(cl, "PacketProcessed", pk)
}
func (s *spy) OnSubscribe(cl *mqtt.Client, pk packet) packet { return s.packet(cl, "Subscribe", pk) }
func (s *spy) OnSubscribed(cl *mqtt.Client, pk packet, codes []byte) {
	s.packet(cl, fmt.Sprintf("Subscribed %x", codes), pk)
}
func (s *spy) OnUnsubscribe(cl *mqtt.Client, pk packet) packet {
	return s.packet(cl, "Unsubscribe", pk)
}
func (s *spy) OnUnsubscribed(cl *mqtt.Client, pk packet) { s.packet(cl, "Unsubscribed", pk) }
func (s *spy) OnPublish(cl *mqtt.Client, pk packet) (packet, error) {
	return s.packet(cl, "Publish", pk), nil
}
func (s *spy) OnPublished(cl *mqtt.Client, pk packet) { s.packet(cl, "Published", pk) }
func (s *spy) OnRetainMessage(cl *mqtt.Client, pk packet, r int64) {
	s.packet(cl, fmt.Sprint("RetainMessage", r), pk)
}
func (s *spy) OnRetainPublished(cl *mqtt.Client, pk packet) { s.packet(cl, "RetainPublished", pk) }
func (s *spy) OnQosPublish(cl *mqtt.Client, pk packet, _ int64, _ int) {
	s.packet(cl, "QosPublish", pk)
}
func (s *spy) OnQosComplete(cl *mqtt.Client, pk packet) { s.packet(cl, "QosComplete", pk) }
func (s *spy) OnQosDropped(cl *mqtt.Client, pk packet) {
	s.on(cl, "QosDropped", fmt.Sprint(pk.PacketID))
}
func (s *spy) OnWillSent(cl *mqtt.Client, pk packet) { s.packet(cl, "WillSent", pk) }
func (s *spy) OnClientExpired(cl *mqtt.Client)       { s.on(cl, "ClientExpired", "") }
func (s *spy) OnRetainedExpired(topic string)        { s.on(new(mqtt.Client), "RetainedExpired", topic) }
func (s *spy) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	s.on(cl, "Will", will.TopicName)
	return will, nil
}
func (s *spy) OnSelectSubscribers(subs *mqtt.Subscribers, pk packet) *mqtt.Subscribers {
	s.on(new(mqtt.Client), "SelectSubscribers", fmt.Sprint(pk.TopicName, len(subs.Shared), len(subs.Subscriptions)))
	return subs
}

// record plays one script, and returns the calls of each step. mochi writes messages
// on a goroutine of their own, so those calls are put last in their step.
func record(t *testing.T, native bool) (steps [][]string) {
	fakeclock.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var calls, written []string
		hook := &spy{on: func(cl *mqtt.Client, call, detail string) {
			mu.Lock()
			defer mu.Unlock()
			line := fmt.Sprintf("%s: %s %s", cl.ID, call, detail)
			if (call == "PacketEncode" || call == "PacketSent") && len(detail) > len("Publish ") && detail[:8] == "Publish " {
				written = append(written, line)
			} else {
				calls = append(calls, line)
			}
		}}
		step := func(err error) {
			t.Helper()
			require.NoError(t, err)
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			steps, calls, written = append(steps, slices.Concat(calls, written)), nil, nil
		}

		server, pipes := mqtt.New(&mqtt.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)}), mqtttest.NewPipes()
		if native {
			l, err := Over(Config{}, pipes)
			require.NoError(t, err)
			require.NoError(t, Attach(server, Limits{}, l))
		}
		require.NoError(t, server.AddHook(hook, nil))
		require.NoError(t, server.AddHook(new(loginHook), nil))
		require.NoError(t, server.Serve())
		defer server.Close()
		playToHooks(server, step, func(h hello) *client {
			var conn net.Conn
			if native {
				conn = pipes.Dial()
			} else {
				near, far := net.Pipe()
				go func() { _ = server.EstablishConnection("tcp", far) }()
				conn = near
			}
			c, err := mqtttest.Connect(conn, h)
			require.NoError(t, err)
			go func() { _, _ = c.Rest(time.Hour) }()
			step(nil)
			return c
		})
	})
	return steps
}

func playToHooks(server *mqtt.Server, step func(error), connect func(hello) *client) {
	keeps := hello{ID: "sub", Version: 5, Resume: true, Properties: packets.Properties{SessionExpiryInterval: 5, SessionExpiryIntervalFlag: true}}
	pub, sub := connect(hello{ID: "pub", Version: 5, Will: "t/will", WillRetain: true}), connect(keeps)
	expiring := retained("t/kept", "r", 0)
	expiring.Properties.MessageExpiryInterval = 20
	step(pub.Send(expiring))
	step(sub.Send(mqtttest.Subscription("t/#", 2)))
	step(sub.Send(mqtttest.Subscription("$share/g/s", 0)))
	step(sub.Send(mqtttest.Bare(packets.Pingreq)))
	step(pub.Send(mqtttest.Message("s", "shared", 0)))
	step(pub.Send(mqtttest.Message("t/1", "one", 1)))
	step(sub.Send(mqtttest.Ack(packets.Puback, 1)))
	two := mqtttest.Message("t/2", "two", 2)
	step(pub.Send(two))
	step(pub.Send(mqtttest.Ack(packets.Pubrel, two.PacketID)))
	step(sub.Send(mqtttest.Ack(packets.Pubrec, 2)))
	step(sub.Send(mqtttest.Ack(packets.Pubcomp, 2)))
	step(server.Publish("t/inline", []byte("i"), false, 0))
	unsubscribe := mqtttest.Subscription("$share/g/s", 0)
	unsubscribe.FixedHeader.Type = packets.Unsubscribe
	step(sub.Send(unsubscribe))
	step(sub.Send(mqtttest.Bare(packets.Disconnect)))
	step(pub.Send(mqtttest.Message("t/3", "queued", 1)))
	sub = connect(keeps)
	step(sub.Send(mqtttest.Ack(packets.Puback, 3)))
	step(pub.Close())
	step(sub.Close())
	for range 2 {
		time.Sleep(15 * time.Second)
		step(nil)
	}
}

// differences are the deliberate ones, which docs/listeners.md lists: the calls that
// only mochi makes, and those that only the listener makes.
var differences = struct{ mochi, listener []string }{
	mochi: []string{
		"sub: QosDropped 3", // of a session that is being resumed, which loses it in a crash
	},
	listener: []string{
		"sub: Unsubscribed Unsubscribe t/#", // of a session that has expired, which mochi leaves subscribed
	},
}

func TestHooksAreCalledAsByMochi(t *testing.T) {
	want, got := record(t, false), record(t, true)
	require.Len(t, got, len(want))
	without := func(steps [][]string, lines []string) {
		for _, line := range lines {
			i := slices.IndexFunc(steps, func(calls []string) bool { return slices.Contains(calls, line) })
			require.GreaterOrEqual(t, i, 0, "%q is no longer a difference", line)
			steps[i] = slices.DeleteFunc(steps[i], func(call string) bool { return call == line })
		}
	}
	without(want, differences.mochi)
	without(got, differences.listener)
	for i := range want {
		assert.NotEmpty(t, want[i])
		// mochi announces a queued message a second time when its session resumes.
		if resumes := slices.Contains(want[i], "sub: QosPublish Publish t/3=queued q1") && slices.Contains(want[i], "sub: Connect Connect"); resumes {
			want[i] = slices.DeleteFunc(want[i], func(call string) bool { return call == "sub: QosPublish Publish t/3=queued q1" })
		}
		assert.Equal(t, want[i], got[i], "step %d", i)
	}
}

func TestAPanicInAnyHookEndsOnlyThatClient(t *testing.T) {
	for _, at := range []string{
		"Connect", "ConnectAuthenticate", "SessionEstablish", "SessionEstablished", "PacketRead", "PacketEncode", "PacketSent",
		"PacketProcessed", "Subscribe", "ACLCheck", "Publish", "Published", "QosPublish", "Will", "WillSent", "Disconnect", "Unsubscribed",
	} {
		t.Run(at, func(t *testing.T) {
			hook := &spy{on: func(cl *mqtt.Client, call, _ string) {
				if call == at && cl.ID == "cursed" && len(cl.Properties.Username) == 0 {
					panic("a fault in " + at)
				}
			}}
			inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
				other := b.subscriber("other", "other", 1)
				cursed, _ := mqtttest.Start(b.pipes.Dial(), hello{ID: "cursed", Will: "will"})
				_ = cursed.Send(mqtttest.Subscription("t", 1), mqtttest.Message("t", "x", 1))
				_, _ = cursed.Rest(time.Second)
				b.leave(cursed)
				assert.Contains(t, b.log.String(), "a fault in "+at)
				require.NoError(t, other.Ping())
				began := time.Now()
				require.NoError(t, b.connect(hello{ID: "cursed", Username: "mended"}).Ping())
				assert.Zero(t, time.Since(began), "the id was not released")
			}, hook)
		})
	}
}

func TestAPanicOverASubscriberSparesThePublisher(t *testing.T) {
	hook := &spy{on: func(cl *mqtt.Client, call, detail string) {
		if cl.ID == "cursed" && detail == "t/x false" {
			panic(call)
		}
	}}
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		cursed, other := b.subscriber("cursed", "t/+", 1), b.subscriber("other", "t/+", 1)
		publish(t, b.connect(hello{ID: "pub"}), mqtttest.Message("t/x", "x", 1))
		assert.Equal(t, []string{"x"}, drain(t, other))
		assert.Empty(t, requireClosed(t, cursed))
	}, hook)
}

func TestBlockedHooksHoldUpOnlyTheirOwnClients(t *testing.T) {
	const blocked = 200
	entered, open := make(chan struct{}, blocked), make(chan struct{})
	b := start(t, setup{hooks: []mqtt.Hook{&spy{on: func(_ *mqtt.Client, call, detail string) {
		if call == "Publish" && detail == "Publish slow= q1" {
			entered <- struct{}{}
			<-open
		}
	}}}})
	release := sync.OnceFunc(func() { close(open) })
	defer release()
	var slow []*client
	for _, id := range numbers(0, blocked) {
		slow = append(slow, b.connect("tcp", hello{ID: id}))
	}
	for _, c := range slow {
		require.NoError(t, c.Send(mqtttest.Message("slow", "", 1)))
	}
	for range blocked {
		<-entered
	}
	for _, scheme := range schemes {
		require.NoError(t, b.connect(scheme, hello{ID: scheme}).Ping())
	}
	release()
	for _, c := range slow {
		_, err := c.Expect(packets.Puback)
		require.NoError(t, err)
	}
}

// A keeper is keepwatch's hook, with methods of its own that keep what they are shown.
type keeper struct {
	plugin.Hook
	read, published [][]byte
}

func (k *keeper) Provides(call byte) bool { return call == mqtt.OnPublish || k.Hook.Provides(call) }

func (k *keeper) OnPacketRead(cl *mqtt.Client, pk packet) (packet, error) {
	if pk.FixedHeader.Type == packets.Publish {
		k.read = append(k.read, pk.Payload)
	}
	return k.Hook.OnPacketRead(cl, pk)
}

func (k *keeper) OnPublish(_ *mqtt.Client, pk packet) (packet, error) {
	if pk.Created != 0 {
		k.published = append(k.published, pk.Payload)
	}
	return pk, nil
}

func TestAHookThatEmbedsKeepwatchsIsCalledAndMayKeepPayloads(t *testing.T) {
	k := new(keeper)
	b := start(t, setup{prepare: func(s *mqtt.Server) { require.NoError(t, s.AddHook(k, &plugin.Options{Server: s})) }})
	c := b.connect("tcp", hello{ID: "c"})
	want := [][]byte{[]byte("one"), []byte("two"), []byte("six")}
	for _, payload := range want {
		publish(t, c, mqtttest.Message("nobody/listens", string(payload), 1))
	}
	b.stop()
	assert.Equal(t, want, k.read)
	assert.Equal(t, want, k.published)
}
