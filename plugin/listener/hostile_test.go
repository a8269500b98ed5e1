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

// These are the ways found so far in which one client could harm another.

func TestAPublisherThatWaitsIsAnsweredAndItsEndIsNoticed(t *testing.T) {
	inBubble(t, Limits{MaxPendingWrites: 5}, func(t *testing.T, b *bubble) {
		slow, watcher := b.subscriber("slow", "t", 1), b.subscriber("watcher", "will", 0)
		got := make(chan string, 100)
		go func() {
			for pk, err := slow.Receive(); err == nil; pk, err = slow.Receive() {
				got <- string(pk.Payload)
				time.Sleep(500 * time.Millisecond)
			}
		}()
		device, began := b.connect(hello{ID: "device", Keepalive: 1, Will: "will"}), time.Now()
		for _, n := range numbers(0, 100) {
			require.NoError(t, device.Send(mqtttest.Message("t", n, 1)))
		}
		require.NoError(t, device.Send(mqtttest.Bare(packets.Pingreq)))
		acked := 0
		for pk, err := device.Next(); pk.FixedHeader.Type != packets.Pingresp; pk, err = device.Next() {
			require.NoError(t, err)
			acked++
		}
		assert.Less(t, acked, 10)

		device.Close()
		_, err := watcher.Receive()
		require.NoError(t, err)
		assert.Zero(t, time.Since(began))
		for _, n := range numbers(0, 100) {
			require.Equal(t, n, <-got)
		}
	})
}

func TestOneMessageCannotEndItsSubscribers(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		pk := mqtttest.Message("t", "", 0)
		for range 5 {
			pk.Properties.User = append(pk.Properties.User, packets.UserProperty{Key: "k", Val: kilobytes[:60_000]})
		}
		bye, err := b.connect(hello{ID: "c", Version: 5}).Ask(pk, packets.Disconnect)
		require.NoError(t, err)
		assert.Equal(t, packets.ErrPacketTooLarge.Code, bye.ReasonCode)
	})
}

func TestSubscribingOverAndOverTakesOnlyAShareOfTheQueues(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 100, MaxTotalQueuedBytes: 4 << 20}, func(t *testing.T, b *bubble) {
		b.leave(b.subscriber("modest", "modest", 1))
		hog := b.connect(hello{ID: "hog", Version: 5, Properties: packets.Properties{ReceiveMaximum: 1}})
		go func() { _, _ = hog.Rest(time.Hour) }()
		for range 100 {
			require.NoError(t, b.server.Publish("r", []byte(kilobytes), true, 1))
			require.NoError(t, hog.Send(mqtttest.Subscription("r", 1)))
			synctest.Wait()
		}
		require.NoError(t, b.server.Publish("r", []byte("small"), true, 1))
		for range 1000 {
			require.NoError(t, hog.Send(mqtttest.Subscription("r", 1)))
		}
		synctest.Wait()
		assert.Less(t, atomic.LoadInt64(&b.server.Info.Inflight), int64(210))
		require.NoError(t, b.server.Publish("modest", []byte(kilobytes), false, 1))
		assert.Len(t, drain(t, b.connect(hello{ID: "modest", Resume: true})), 1)
	})
}

func TestDeepFiltersLeaveRoomForOthers(t *testing.T) {
	inBubble(t, Limits{}, func(t *testing.T, b *bubble) {
		pk := mqtttest.Subscription("first", 0)
		for n := range 3500 {
			pk.Filters = append(pk.Filters, packets.Subscription{Filter: fmt.Sprint(strings.Repeat("/", 199), n)})
		}
		for _, id := range numbers(0, 20) {
			_, err := b.connect(hello{ID: id}).Ask(pk, packets.Suback)
			require.NoError(t, err)
		}
		require.NoError(t, b.connect(hello{ID: "modest"}).Subscribe("commands/modest/#", 1))
	})
}

func TestASubscriptionCannotBeInjectedForAClientThatIsAway(t *testing.T) {
	b := start(t, setup{})
	b.connect("tcp", hello{ID: "away", Resume: true}).Close()
	b.awaitSockets(0)
	away, _ := b.server.Clients.Get("away")
	require.Error(t, b.server.InjectPacket(away, mqtttest.Subscription("t", 1)))
	require.NoError(t, b.server.Publish("t", []byte("x"), false, 1))
	assert.Zero(t, away.State.Subscriptions.Len())
}
