package listener

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestASubscriberThatIsTakenOverUnderLoadGetsAllOnceAndInOrder(t *testing.T) {
	const publishers, each, takeoverEvery = 16, 250, 60
	b := start(t, setup{watch: &plugin.Options{}})
	h := hello{ID: "sub", Resume: true, Version: 5, Properties: packets.Properties{SessionExpiryInterval: 60, SessionExpiryIntervalFlag: true, ReceiveMaximum: 100}}
	sub := b.connect("tcp", h)
	require.NoError(t, sub.Subscribe("t/+", 2))
	var publishing sync.WaitGroup
	defer publishing.Wait()
	for p := range publishers {
		c := b.connect(schemes[p%len(schemes)], hello{ID: strconv.Itoa(p)})
		publishing.Go(func() {
			for n := range each {
				assert.NoError(t, tryPublish(c, mqtttest.Message(fmt.Sprint("t/", p), strconv.Itoa(n), 2)))
			}
		})
	}

	next, unreleased := map[string]int{}, map[uint16]bool{}
	for read, got := 1, 0; got < publishers*each; read++ {
		if read%takeoverEvery == 0 {
			old := sub
			sub = b.connect("tcp", h)
			old.Close()
		}
		pk, err := sub.Next()
		require.NoError(t, err)
		if pk.FixedHeader.Type == packets.Pubrel {
			delete(unreleased, pk.PacketID)
			require.NoError(t, sub.Send(mqtttest.Ack(packets.Pubcomp, pk.PacketID)))
			continue
		}
		if !unreleased[pk.PacketID] {
			require.Equal(t, strconv.Itoa(next[pk.TopicName]), string(pk.Payload), pk.TopicName)
			next[pk.TopicName]++
			got++
		}
		unreleased[pk.PacketID] = true
		require.NoError(t, sub.Send(mqtttest.Ack(packets.Pubrec, pk.PacketID)))
	}
}

func TestPacketIDsWrapAroundOneThatIsNotAcknowledged(t *testing.T) {
	b := start(t, setup{})
	sub := b.connect("tcp", hello{ID: "sub"})
	require.NoError(t, sub.Subscribe("t", 1))
	const all = 70_000
	go func() {
		for _, n := range numbers(0, all) {
			_ = b.server.Publish("t", []byte(n), false, 1)
		}
	}()
	held, err := sub.Expect(packets.Publish)
	require.NoError(t, err)
	var acks []packets.Packet
	for _, n := range numbers(1, all) {
		pk, err := sub.Next()
		if err != nil || string(pk.Payload) != n || pk.PacketID == held.PacketID || pk.PacketID == 0 {
			require.Failf(t, "a wrong packet", "want %s, got %q with id %d, and %v", n, pk.Payload, pk.PacketID, err)
		}
		if acks = append(acks, mqtttest.Ack(packets.Puback, pk.PacketID)); len(acks) == 500 {
			require.NoError(t, sub.Send(acks...))
			acks = nil
		}
	}
}

func TestAMessageAtQoS1ArrivesBehindAPausedBurst(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		sub, pub := b.subscriber("sub", "t", 1), b.connect(hello{ID: "pub"})
		for range 4000 {
			publish(t, pub, mqtttest.Message("t", strings.Repeat("x", 4096), 0))
		}
		publish(t, pub, mqtttest.Message("t", "last", 1))
		time.Sleep(250 * time.Millisecond)
		got := drain(t, sub)
		require.Len(t, got, 4001)
		assert.Equal(t, "last", got[4000])
	})
}

func TestAPublisherKeepsToThePaceOfItsSubscriber(t *testing.T) {
	for qos := range byte(2) {
		inBubble(t, Limits{MaxQueuedMessages: 20}, func(t *testing.T, b *bubble) {
			sub, pub := b.subscriber("sub", "t", qos), b.connect(hello{ID: "pub"})
			padding := strings.Repeat(" ", 10_000) // or all would fit in the buffers on the way
			go func() {
				for _, n := range numbers(0, 200) {
					assert.NoError(t, tryPublish(pub, mqtttest.Message("t", n+padding, qos)))
				}
			}()
			for _, n := range numbers(0, 200) {
				time.Sleep(50 * time.Millisecond)
				pk, err := sub.Receive()
				require.NoError(t, err)
				require.Equal(t, n, strings.TrimSpace(string(pk.Payload)))
			}
			assert.Zero(t, b.dropped())
		})
	}
}

func TestACrowdOfInlinePublishersWaitsToo(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 200}, func(t *testing.T, b *bubble) {
		sub := b.subscriber("sub", "t", 1)
		for range 50 {
			go func() {
				for range 20 {
					assert.NoError(t, b.server.Publish("t", []byte("x"), false, 1))
				}
			}()
		}
		for range 1000 {
			time.Sleep(time.Millisecond)
			_, err := sub.Receive()
			require.NoError(t, err)
		}
	})
}

func TestASubscriberThatStopsCostsItsPublisherOneSecond(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 20}, func(t *testing.T, b *bubble) {
		stuck, pub := b.subscriber("stuck", "t", 1), b.connect(hello{ID: "pub"})
		began := time.Now()
		for _, n := range numbers(0, 100) {
			publish(t, pub, mqtttest.Message("t", n, 1))
			before := time.Now()
			require.NoError(t, pub.Ping())
			require.Zero(t, time.Since(before), "a ping waited")
		}
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, numbers(0, 20), drain(t, stuck))
		assert.EqualValues(t, 80, b.dropped())
		assert.Equal(t, 1, strings.Count(b.log.String(), "queue is full"))
	})
}

func TestClientsThatPublishToEachOtherDoNotWaitForEachOther(t *testing.T) {
	inBubble(t, Limits{MaxPendingWrites: 5}, func(t *testing.T, b *bubble) {
		began := time.Now()
		var both sync.WaitGroup
		for i, c := range []*client{b.subscriber("a", "0", 1), b.subscriber("b", "1", 1)} {
			var burst []packets.Packet
			for _, n := range numbers(0, 200) {
				burst = append(burst, mqtttest.Message(strconv.Itoa(1-i), n, 1))
			}
			both.Go(func() {
				assert.NoError(t, c.Send(burst...))
				for got := 0; got < len(burst); {
					pk, err := c.Next()
					if !assert.NoError(t, err) {
						return
					}
					if pk.FixedHeader.Type == packets.Publish {
						got++
						assert.NoError(t, c.Send(mqtttest.Ack(packets.Puback, pk.PacketID)))
					}
				}
			})
		}
		both.Wait()
		assert.LessOrEqual(t, time.Since(began), 2*time.Second)
	})
}

func TestASharedMessageOutlivesTheMemberThatHadIt(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		first := b.connect(hello{ID: "first"})
		require.NoError(t, first.Subscribe("$share/g/t", 1))
		for _, n := range numbers(0, 3) {
			require.NoError(t, b.server.Publish("t", []byte(n), false, 1))
		}
		second := b.subscriber("second", "$share/g/t", 1)
		b.leave(first)
		assert.Equal(t, numbers(0, 3), drain(t, second))
	})
}

func TestAClientThatDoesNotReadIsEnded(t *testing.T) {
	inBubble(t, Limits{WriteTimeout: 5 * time.Second}, func(t *testing.T, b *bubble) {
		watcher := b.subscriber("watcher", "will", 0)
		stuck := b.connect(hello{ID: "stuck", Will: "will"})
		require.NoError(t, stuck.Subscribe("t", 0))
		require.NoError(t, b.server.Publish("t", make([]byte, 1<<20), false, 0))
		synctest.Wait()
		began := time.Now()
		_, err := watcher.Receive()
		require.NoError(t, err)
		assert.Equal(t, 5*time.Second, time.Since(began))
	})
}
