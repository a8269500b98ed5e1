package plugin

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

func windowOf(n uint16) hello {
	return hello{ID: "sub", Version: 5, Properties: packets.Properties{ReceiveMaximum: n}}
}

func (b *broker) publish(topic string, payload int, qos byte) {
	assert.NoError(b.t, b.server.Publish(topic, []byte(strconv.Itoa(payload)), false, qos))
}

// requireWindow reads these messages, and checks that a ping is answered next.
func requireWindow(t *testing.T, c *client, want ...int) (ids []uint16) {
	t.Helper()
	for _, n := range want {
		pk, err := c.Expect(packets.Publish)
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(n), string(pk.Payload))
		ids = append(ids, pk.PacketID)
	}
	require.NoError(t, c.Ping())
	return ids
}

// mochi alone stops delivering after such a burst, and can deadlock.
func TestReceiveMaximumIsHonouredAndNeverHangs(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const window, burst, bursts = 20, 1000, 10
		b := newBroker(t, setup{transport: "tcp"})
		sub := b.connect(windowOf(window))
		require.NoError(t, sub.Subscribe("a", 1))
		for first := 0; first < burst*bursts; first += burst {
			var publisher sync.WaitGroup
			publisher.Go(func() {
				for n := range burst {
					b.publish("a", first+n, 1)
				}
			})
			for n := first; n < first+burst; n += window {
				var want []int
				for i := range window {
					want = append(want, n+i)
				}
				var acks []packets.Packet
				for _, id := range requireWindow(t, sub, want...) {
					acks = append(acks, mqtttest.Ack(packets.Puback, id))
				}
				require.NoError(t, sub.Send(acks...))
			}
			publisher.Wait()
		}
		assert.Zero(t, b.Stats().DroppedMessages)
	})
}

func TestWindowOpensOnlyForFinishedDeliveries(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		sub := b.connect(windowOf(1))
		require.NoError(t, sub.Subscribe("a", 2))
		for n, qos := range []byte{2, 2, 1, 1} {
			b.publish("a", n, qos)
		}
		id := requireWindow(t, sub, 0)[0]

		require.NoError(t, sub.Send(mqtttest.Ack(packets.Puback, 999)))
		_, err := sub.Ask(mqtttest.Ack(packets.Pubrec, id), packets.Pubrel)
		require.NoError(t, err)
		requireWindow(t, sub)
		require.NoError(t, sub.Send(mqtttest.Ack(packets.Pubcomp, id)))
		id = requireWindow(t, sub, 1)[0]

		refusal := mqtttest.Ack(packets.Pubrec, id)
		refusal.ReasonCode = packets.ErrUnspecifiedError.Code
		require.NoError(t, sub.Send(refusal))
		requireWindow(t, sub, 2)
	})
}

func TestResumedSessionKeepsToItsWindow(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		h := windowOf(2)
		h.Resume, h.Properties.SessionExpiryInterval, h.Properties.SessionExpiryIntervalFlag = true, 60, true
		require.NoError(t, b.connect(h).Subscribe("a", 1))
		for n := range 3 {
			b.publish("a", n, 1)
			time.Sleep(time.Second) // mochi resends in order of the second
		}
		sub := b.connect(h)
		require.NoError(t, sub.Send(mqtttest.Ack(packets.Puback, requireWindow(t, sub, 0, 1)[0])))
		requireWindow(t, sub, 2)
	})
}

func TestAcknowledgingUnsentMessagesIsBounded(t *testing.T) {
	small := func(server *mqtt.Server) { server.Options.Capabilities.MaximumInflight = 10 }
	inStockBubble(t, setup{prepare: small}, func(t *testing.T, b *broker) {
		sub := b.connect(windowOf(1))
		require.NoError(t, sub.Subscribe("a", 1))
		b.publish("a", 0, 1)
		for id := range uint16(30) {
			b.publish("a", 0, 1)
			synctest.Wait()
			_ = sub.Send(mqtttest.Ack(packets.Puback, id+2))
		}
		assert.Equal(t, storage.EndSlowConsumer, b.ended("sub").EndReason)
	})
}

func TestQoS2DoesNotUseUpAQuotaThatTheClientCannotKnow(t *testing.T) {
	inStockBubble(t, setup{}, func(t *testing.T, b *broker) {
		const beyondQuota = 1100
		pub, sub := b.connect(hello{ID: "pub"}), b.subscriber("a", 2)
		for n := range beyondQuota {
			pk := message("a", fmt.Sprint(n), 2)
			pk.PacketID = uint16(n + 1)
			_, err := pub.Ask(pk, packets.Pubrec)
			require.NoError(t, err)
			pk, err = sub.Expect(packets.Publish)
			require.NoError(t, err)
			_, err = sub.Ask(mqtttest.Ack(packets.Pubrec, pk.PacketID), packets.Pubrel)
			require.NoError(t, err)
		}
		require.NoError(t, sub.Send(message("b", "", 0)))
		assert.NoError(t, sub.Ping())
	})
}

func TestWillsWaitOnlyForASubscriberThatCatchesUp(t *testing.T) {
	small := func(server *mqtt.Server) { server.Options.Capabilities.MaximumInflight = 16 }
	inStockBubble(t, setup{prepare: small}, func(t *testing.T, b *broker) {
		const fleet = 200
		require.NoError(t, b.connect(windowOf(1)).Subscribe("will", 1)) // and never acknowledges
		wills := b.subscriber("will", 1)
		for n := range fleet {
			b.connect(hello{ID: strconv.Itoa(n), Keepalive: 2, Will: "will", WillQoS: 1})
		}
		start, seen := time.Now(), map[string]bool{}
		for range fleet {
			pk, err := wills.Receive()
			require.NoError(t, err)
			seen[string(pk.Payload)] = true
		}
		assert.Len(t, seen, fleet)
		assert.Equal(t, 3*time.Second+time.Second, time.Since(start), "the timeout, and one wait")
		assert.Equal(t, 3*time.Second, b.ended(strconv.Itoa(fleet-1)).Duration)
	})
}

func TestMessagesForAResumingSessionFollowAPromptConnack(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var b *broker
		var resuming atomic.Bool
		b = newBroker(t, setup{after: &neighbour{on: func(call byte, _ *mqtt.Client, _ packets.Packet) {
			if call == mqtt.OnSessionEstablish && resuming.Load() {
				for n := range 3 {
					b.publish("a", n, 1)
				}
			}
		}}})
		h := hello{ID: "d", Resume: true}
		require.NoError(t, b.connect(h).Subscribe("a", 1))
		resuming.Store(true)

		start, c := time.Now(), b.connect(h)
		var got []string
		for range 3 {
			pk, err := c.Expect(packets.Publish)
			require.NoError(t, err)
			got = append(got, string(pk.Payload))
		}
		assert.ElementsMatch(t, []string{"0", "1", "2"}, got) // mochi resends those of one second in any order
		assert.Zero(t, time.Since(start))
	})
}
