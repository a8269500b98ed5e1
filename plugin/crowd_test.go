package plugin

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
)

// A doorstop holds the first message for a subscriber, which mochi has looked up.
type doorstop struct {
	mqtt.HookBase
	once sync.Once
	open chan struct{}
}

func (*doorstop) Provides(call byte) bool { return call == mqtt.OnACLCheck }

func (d *doorstop) OnACLCheck(_ *mqtt.Client, topic string, write bool) bool {
	if !write && topic == "late/denied" {
		d.once.Do(func() { <-d.open })
	}
	return true
}

func TestAMessageThatCrossesAResumingSessionIsDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		door := &doorstop{open: make(chan struct{})}
		b := newBroker(t, smallQueue("", door))
		sub := b.connect(hello{ID: "sub", Resume: true})
		require.NoError(t, sub.Subscribe("late/#", 1))
		go func() { _ = b.server.Publish("late/denied", []byte("x"), false, 1) }()
		synctest.Wait()

		require.NoError(t, sub.Close())
		sub = b.connect(hello{ID: "sub", Resume: true})
		close(door.open)
		pk, err := sub.Receive()
		require.NoError(t, err)
		assert.Equal(t, "x", string(pk.Payload))
	})
}

func TestACrowdOfPublishersWaitsForASubscriberThatKeepsReading(t *testing.T) {
	inBubble(t, smallQueue(""), func(t *testing.T, b *broker) {
		const publishers = 2500
		sub := b.subscriber("a", 1)
		for n := range publishers {
			go func() { _ = b.server.Publish("a", numbered(n), false, 1) }()
		}
		for range publishers {
			_, err := sub.Receive()
			require.NoError(t, err)
			time.Sleep(time.Millisecond)
		}
		assert.Zero(t, b.Stats().DroppedMessages)
	})
}

func TestQoS2DoesNotUseUpAQuotaThatTheClientCannotKnow(t *testing.T) {
	inBubble(t, smallQueue(""), func(t *testing.T, b *broker) {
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

func TestSubscriberIsSentNoAliasAndNothingIsStrandedBehindAnOversizedMessage(t *testing.T) {
	inBubble(t, smallQueue("", new(hanger)), func(t *testing.T, b *broker) {
		sub := b.connect(hello{ID: "sub", Version: 5, Properties: packets.Properties{MaximumPacketSize: 200, TopicAliasMaximum: 10}})
		require.NoError(t, sub.Subscribe("a", 0))
		for _, payload := range [][]byte{[]byte("1"), []byte("2"), numbered(3)} {
			require.NoError(t, b.server.Publish("a", payload, false, 0))
		}
		for _, want := range []string{"a 1", "a 2"} {
			pk, err := sub.Expect(packets.Publish)
			require.NoError(t, err)
			assert.Equal(t, want, pk.TopicName+" "+string(pk.Payload))
		}
		assert.NoError(t, sub.Ping())
	})
}
