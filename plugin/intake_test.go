package plugin

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A hanger holds up the first message that is written to any client.
type hanger struct {
	mqtt.HookBase
	once sync.Once
}

func (*hanger) Provides(call byte) bool { return call == mqtt.OnPacketEncode }

func (h *hanger) OnPacketEncode(_ *mqtt.Client, pk packets.Packet) packets.Packet {
	if pk.FixedHeader.Type == packets.Publish {
		h.once.Do(func() { time.Sleep(10 * time.Second) })
	}
	return pk
}

// A slowACL allows what the others have denied, in a millisecond.
type slowACL struct{ mqtt.HookBase }

func (*slowACL) Provides(call byte) bool { return call == mqtt.OnACLCheck }

func (*slowACL) OnACLCheck(*mqtt.Client, string, bool) bool {
	time.Sleep(time.Millisecond)
	return true
}

// smallQueue is a broker as serve sets it up, with the hook ahead of the ACL.
func smallQueue(transport string, more ...mqtt.Hook) setup {
	return setup{transport: transport, before: &neighbour{abstains: true}, prepare: func(server *mqtt.Server) {
		server.Options.Capabilities.MaximumClientWritesPending = SmallQueue
		for _, hook := range more {
			_ = server.AddHook(hook, nil)
		}
	}}
}

// numbered returns a payload of which few fit in a backlog.
func numbered(n int) []byte { return fmt.Appendf(nil, "%04000d", n) }

func requireNumbered(t *testing.T, sub *client, from, to int) {
	t.Helper()
	for n := from; n < to; n++ {
		pk, err := sub.Expect(packets.Publish)
		require.NoError(t, err)
		require.Equal(t, numbered(n), pk.Payload)
	}
}

func TestThousandMessagesWaitForASubscriberThatDoesNotRead(t *testing.T) {
	for qos := range byte(3) {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			inBubble(t, smallQueue(""), func(t *testing.T, b *broker) {
				sub := b.subscriber("a", qos)
				for n := range 1000 {
					require.NoError(t, b.server.Publish("a", numbered(n), false, qos))
				}
				requireNumbered(t, sub, 0, 1000)
				assert.Zero(t, b.Stats().DroppedMessages)
			})
		})
	}
}

func TestFullQueueDropsTheRestAndDelaysNeitherPublisherNorPing(t *testing.T) {
	const total = 3000
	inBubble(t, smallQueue(""), func(t *testing.T, b *broker) {
		sub, start := b.subscriber("a", 0), time.Now()
		for n := range total {
			require.NoError(t, b.server.Publish("a", numbered(n), false, 0))
		}
		assert.Zero(t, time.Since(start))
		kept := total - int(b.Stats().DroppedMessages)
		assert.InDelta(t, 1000+SmallQueue, kept, 50)

		require.NoError(t, sub.Send(ping))
		ahead := 0
		for ; ; ahead++ {
			synctest.Wait() // it reads slowly
			pk, err := sub.Next()
			require.NoError(t, err)
			if pk.FixedHeader.Type == packets.Pingresp {
				break
			}
		}
		assert.Less(t, ahead, 100)
		requireNumbered(t, sub, ahead, kept)
		b.requireMessages(sub, "a")
	})
}

func TestPublishersThatOutrunTheWriterLoseNothing(t *testing.T) {
	for _, publishers := range []int{1, 1000} {
		for qos := range byte(2) {
			t.Run(fmt.Sprintf("%d at QoS %d", publishers, qos), func(t *testing.T) {
				const total = 8000 // within MaximumInflight, and the kernel's buffers
				b := newBroker(t, smallQueue("tcp"))
				sub, each := b.subscriber("+", qos), total/publishers
				var all sync.WaitGroup
				defer all.Wait()
				for p := range publishers {
					all.Go(func() {
						for n := range each {
							b.publish(strconv.Itoa(p), n, qos)
						}
					})
				}
				next := map[string]int{}
				for range total {
					pk, err := sub.Receive()
					require.NoError(t, err, "%d were dropped", b.Stats().DroppedMessages)
					require.Equal(t, strconv.Itoa(next[pk.TopicName]), string(pk.Payload))
					next[pk.TopicName]++
				}
			})
		}
	}
}

func TestWriterThatHangsInAHookCostsOneSecond(t *testing.T) {
	inBubble(t, smallQueue("", new(hanger)), func(t *testing.T, b *broker) {
		b.subscriber("a", 0)
		start := time.Now()
		for n := range 2 * SmallQueue {
			b.publish("a", n, 0)
		}
		assert.Equal(t, writerPatience, time.Since(start))
		assert.EqualValues(t, SmallQueue-1, b.Stats().DroppedMessages)
	})
}

func TestPublishersHeldUpJustBeforeTheirSendLoseNothing(t *testing.T) {
	const publishers = 1000
	inBubble(t, smallQueue("", new(slowACL)), func(t *testing.T, b *broker) {
		sub := b.subscriber("+", 0)
		for range publishers {
			go b.publish("denied", 0, 0)
		}
		b.requireMessages(sub, "a", slices.Repeat([]string{"0"}, publishers)...)
	})
}

func TestWhatNeverReachesTheWriterDelaysNobody(t *testing.T) {
	inBubble(t, smallQueue(""), func(t *testing.T, b *broker) {
		sub, start := b.subscriber("+", 0), time.Now()
		for n := range 2 * SmallQueue {
			require.NoError(t, sub.Subscribe(fmt.Sprint("more/", n), 0))
			b.publish("denied", n, 0)
		}
		b.requireMessages(sub, "a")
		assert.Zero(t, time.Since(start))
	})
}
