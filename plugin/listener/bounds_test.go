package listener

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

var kilobytes = strings.Repeat("x", 100<<10)

func TestAPayloadCountsOnceHoweverManyQueuesItIsIn(t *testing.T) {
	inBubble(t, Limits{MaxTotalQueuedBytes: 2 << 20}, func(t *testing.T, b *bubble) {
		for _, id := range numbers(0, 20) {
			b.leave(b.subscriber(id, "t", 1))
		}
		for range 10 {
			require.NoError(t, b.server.Publish("t", []byte(kilobytes), false, 1))
		}
		for _, id := range numbers(0, 20) {
			assert.Len(t, drain(t, b.connect(hello{ID: id, Resume: true})), 10)
		}
		assert.Zero(t, atomic.LoadInt64(&b.server.Info.Inflight))
	})
}

func TestAQueueIsBoundedInBytes(t *testing.T) {
	inBubble(t, Limits{MaxQueuedBytes: 1 << 20}, func(t *testing.T, b *bubble) {
		b.leave(b.subscriber("away", "t", 1))
		for range 15 {
			require.NoError(t, b.server.Publish("t", []byte(kilobytes), false, 1))
		}
		assert.Len(t, drain(t, b.connect(hello{ID: "away", Resume: true})), 10)
		assert.EqualValues(t, 5, b.dropped())
	})
}

func TestTheLongestQueuesStopGrowingFirst(t *testing.T) {
	inBubble(t, Limits{MaxTotalQueuedBytes: 4 << 20}, func(t *testing.T, b *bubble) {
		b.leave(b.subscriber("hog", "hog", 1))
		b.leave(b.subscriber("modest", "modest", 1))
		live := b.subscriber("live", "live", 1)
		for range 100 {
			require.NoError(t, b.server.Publish("hog", []byte(kilobytes), false, 1))
		}
		for _, n := range numbers(0, 50) {
			require.NoError(t, b.server.Publish("modest", []byte(n), false, 1))
			require.NoError(t, b.server.Publish("live", []byte(n), false, 1))
		}
		assert.Equal(t, numbers(0, 50), drain(t, live))
		assert.Equal(t, numbers(0, 50), drain(t, b.connect(hello{ID: "modest", Resume: true})))
		kept := len(drain(t, b.connect(hello{ID: "hog", Resume: true})))
		assert.InDelta(t, 32, kept, 1)
		assert.EqualValues(t, 100-kept, b.dropped())
	})
}

func TestQoS0IsDroppedFirst(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 10}, func(t *testing.T, b *bubble) {
		sub := b.subscriber("sub", "t", 1)
		require.NoError(t, b.server.Publish("t", make([]byte, 1<<20), false, 0)) // which blocks the connection
		synctest.Wait()
		for range 10 {
			require.NoError(t, b.server.Publish("t", []byte("plain"), false, 0))
		}
		for _, n := range numbers(0, 10) {
			require.NoError(t, b.server.Publish("t", []byte(n), false, 1))
		}
		assert.Equal(t, numbers(0, 10), drain(t, sub)[1:])
		assert.EqualValues(t, 10, b.dropped())
		assert.Contains(t, b.log.String(), "QoS 0 are being dropped")
	})
}

func TestRetainedMessagesAreBounded(t *testing.T) {
	for _, limits := range []Limits{{MaxRetainedMessages: 3}, {MaxRetainedBytes: 350 << 10}} {
		inBubble(t, limits, func(t *testing.T, b *bubble) {
			pub := b.connect(hello{ID: "pub"})
			for _, topic := range numbers(0, 5) {
				publish(t, pub, retained(topic, kilobytes, 1))
			}
			publish(t, pub, retained("0", "replaced"+kilobytes, 1))
			got := drain(t, b.subscriber("sub", "#", 0))
			require.Len(t, got, 3)
			assert.True(t, strings.HasPrefix(got[2], "replaced"))
			assert.EqualValues(t, 2, b.dropped())
			assert.Contains(t, b.log.String(), "not being retained")
		})
	}
}

func TestANewSubscriberGetsMoreRetainedMessagesThanItsQueueHolds(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 10}, func(t *testing.T, b *bubble) {
		pub := b.connect(hello{ID: "pub"})
		for _, n := range numbers(0, 2000) {
			publish(t, pub, retained("t/"+n, n, 1))
		}
		sub := b.subscriber("sub", "t/+", 1)
		publish(t, pub, mqtttest.Message("t/live", "2000", 1))
		assert.Equal(t, numbers(0, 2001), drain(t, sub))
	})
}

func subscribeCode(t *testing.T, c *client, filter string) byte {
	ack, err := c.Ask(mqtttest.Subscription(filter, 0), packets.Suback)
	require.NoError(t, err)
	return ack.ReasonCodes[0]
}

func TestSubscriptionsAreBoundedInNumberDepthAndBytes(t *testing.T) {
	inBubble(t, Limits{MaxSubscriptions: 2}, func(t *testing.T, b *bubble) {
		for version, codes := range map[byte][2]byte{4: {0x80, 0x80}, 5: {0x97, 0x8f}} {
			c := b.connect(hello{ID: "c", Version: version})
			assert.Equal(t, codes[1], subscribeCode(t, c, strings.Repeat("a/", 32_000)))
			assert.Zero(t, subscribeCode(t, c, strings.Repeat("/", DefaultMaxTopicLevels-1)))
			assert.Zero(t, subscribeCode(t, c, "b"))
			assert.Equal(t, codes[0], subscribeCode(t, c, "c"))
			assert.Zero(t, subscribeCode(t, c, "b"), "a replacement")
		}
	})
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		c, n := b.connect(hello{ID: "c", Version: 5}), 0
		for ; subscribeCode(t, c, fmt.Sprint(n, kilobytes[:60_000])) == 0; n++ {
			require.Less(t, n, 1000)
		}
		assert.Greater(t, n, 500)
	})
}

func TestATopicThatIsTooDeepEndsItsPublisher(t *testing.T) {
	inBubble(t, Limits{MaxTopicLevels: 3}, func(t *testing.T, b *bubble) {
		c := b.connect(hello{ID: "c", Version: 5})
		publish(t, c, mqtttest.Message("//", "", 1))
		bye, err := c.Ask(mqtttest.Message("///", "", 1), packets.Disconnect)
		require.NoError(t, err)
		assert.Equal(t, packets.ErrTopicNameInvalid.Code, bye.ReasonCode)
	})
}

func TestStoredSessionsAreBoundedAndExpire(t *testing.T) {
	inBubble(t, Limits{MaxSessions: 2, MaxSessionExpiry: time.Hour}, func(t *testing.T, b *bubble) {
		b.leave(b.subscriber("a", "t", 1))
		b.leave(b.subscriber("b", "t", 1))
		refused, err := mqtttest.Connect(b.pipes.Dial(), hello{ID: "c", Resume: true})
		require.Error(t, err)
		assert.EqualValues(t, 3, refused.Connack.ReasonCode)
		b.leave(b.connect(hello{ID: "passing"}))

		time.Sleep(time.Hour - time.Millisecond)
		assert.True(t, b.connect(hello{ID: "a", Resume: true}).Connack.SessionPresent)
		time.Sleep(2 * time.Millisecond)
		c := b.connect(hello{ID: "c", Version: 5, Properties: packets.Properties{SessionExpiryInterval: 1 << 30, SessionExpiryIntervalFlag: true}})
		assert.EqualValues(t, 3600, c.Connack.Properties.SessionExpiryInterval)
		assert.EqualValues(t, 1, atomic.LoadInt64(&b.server.Info.Subscriptions))
	})
}

func TestExpiredMessagesFreeTheirQueue(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		b.leave(b.subscriber("away", "t", 1))
		pub := b.connect(hello{ID: "pub", Version: 5})
		for _, seconds := range []uint32{30, 10, 0, 20} {
			pk := mqtttest.Message("t", "x", 1)
			pk.Properties.MessageExpiryInterval = seconds
			publish(t, pub, pk)
		}
		time.Sleep(time.Millisecond)
		for left := int64(3); left > 0; left-- {
			time.Sleep(10 * time.Second)
			require.Equal(t, left, atomic.LoadInt64(&b.server.Info.Inflight))
		}
	})
}
