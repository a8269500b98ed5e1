package plugin

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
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

func TestReceiveMaximumIsHonouredAndLosesNothing(t *testing.T) {
	const window, total = 20, 200_000
	b := newBroker(t, setup{transport: "tcp", prepare: func(server *mqtt.Server) {
		server.Options.Capabilities.MaximumClientWritesPending = 1024
	}})
	sub := b.connect(windowOf(window))
	require.NoError(t, sub.Subscribe("a", 1))
	go func() {
		for n := range total {
			b.publish("a", n, 1)
		}
	}()
	for n := 0; n < total; n += window {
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
	assert.Zero(t, b.Stats().DroppedMessages)
}

func TestWindowOpensOnlyForFinishedDeliveries(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		sub := b.connect(windowOf(1))
		require.NoError(t, sub.Subscribe("a", 2))
		for n, qos := range []byte{2, 2, 0, 1, 1} {
			b.publish("a", n, qos)
		}
		id := requireWindow(t, sub, 0)[0]

		require.NoError(t, sub.Send(mqtttest.Ack(packets.Puback, 999)))
		_, err := sub.Ask(mqtttest.Ack(packets.Pubrec, id), packets.Pubrel)
		require.NoError(t, err)
		requireWindow(t, sub)
		require.NoError(t, sub.Send(mqtttest.Ack(packets.Pubcomp, id)))
		id = requireWindow(t, sub, 1, 2)[0]

		refusal := mqtttest.Ack(packets.Pubrec, id)
		refusal.ReasonCode = packets.ErrUnspecifiedError.Code
		require.NoError(t, sub.Send(refusal))
		requireWindow(t, sub, 3)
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

func TestSubscriberThatNeverAcknowledgesCostsOneSecond(t *testing.T) {
	for _, qos := range []byte{0, 1} {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			small := func(server *mqtt.Server) { server.Options.Capabilities.MaximumInflight = 100 }
			inBubble(t, setup{prepare: small}, func(t *testing.T, b *broker) {
				require.NoError(t, b.connect(windowOf(1)).Subscribe("a", 1))
				start := time.Now()
				b.publish("a", 0, 1)
				b.publish("a", 0, 1)
				for n := range 298 {
					b.publish("a", n, qos)
				}
				synctest.Wait()
				assert.Equal(t, time.Duration(qos)*catchUpWithin, time.Since(start))
				assert.EqualValues(t, 200*int(qos), b.Stats().DroppedMessages)
				b.requireOpen("sub")
			})
		})
	}
}

// buffered gives a client on a pipe the send buffer of a socket.
func buffered(t *testing.T, c *client) chan<- packets.Packet {
	out := make(chan packets.Packet, 10_000)
	go func() {
		for {
			select {
			case pk := <-out:
				_ = c.Send(pk)
			case <-t.Context().Done():
				return
			}
		}
	}()
	return out
}

// Each sends as fast as its acknowledgements allow, numbering its packets from 1.
func TestClientsThatPublishToEachOtherLoseNothing(t *testing.T) {
	const total, unacknowledged = 12_000, 1000
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		var clients []*client
		for _, id := range []string{"0", "1"} {
			h := windowOf(20)
			h.ID = id
			clients = append(clients, b.connect(h))
			require.NoError(t, clients[len(clients)-1].Subscribe(id, 1))
		}
		var both sync.WaitGroup
		for i, c := range clients {
			out := buffered(t, c)
			publish := func(n int) {
				pk := message(strconv.Itoa(1-i), strconv.Itoa(n), 1)
				if pk.PacketID = uint16(n + 1); n < total {
					out <- pk
				}
			}
			both.Go(func() {
				for n := range unacknowledged {
					publish(n)
				}
				for got, acked := 0, 0; got < total || acked < total; {
					pk, err := c.Next()
					require.NoError(t, err, "after %d messages and %d acknowledgements", got, acked)
					if pk.FixedHeader.Type == packets.Puback {
						publish(acked + unacknowledged)
						acked++
						require.EqualValues(t, acked, pk.PacketID)
						continue
					}
					require.Equal(t, strconv.Itoa(got), string(pk.Payload))
					out <- mqtttest.Ack(packets.Puback, pk.PacketID)
					got++
				}
			})
		}
		both.Wait()
	})
}

func TestClientsOwnPacketIDsLeaveItsMessagesAlone(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		h := hello{ID: "d", Resume: true}
		c, data := b.connect(h), b.subscriber("data", 0)
		require.NoError(t, c.Subscribe("command", 1))
		b.publish("command", 7, 1)
		id := requireWindow(t, c, 7)[0]
		ask := func(pk packets.Packet, answer byte) packets.Packet {
			pk.PacketID = id
			got, err := c.Ask(pk, answer)
			require.NoError(t, err)
			require.Equal(t, id, got.PacketID)
			return got
		}
		ask(message("data", "once", 1), packets.Puback)
		assert.Equal(t, []byte{0}, ask(mqtttest.Subscription("more", 0), packets.Suback).ReasonCodes)
		ask(message("data", "exactly once", 2), packets.Pubrec)

		c = b.connect(h)
		resent := map[byte]uint16{}
		for range 2 {
			pk, err := c.Next()
			require.NoError(t, err)
			resent[pk.FixedHeader.Type] = pk.PacketID
		}
		assert.Equal(t, map[byte]uint16{packets.Publish: id, packets.Pubrec: id}, resent)
		ask(message("data", "exactly once", 2), packets.Pubrec)
		ask(mqtttest.Ack(packets.Pubrel, 0), packets.Pubcomp)
		b.requireMessages(data, "data", "once", "exactly once")
	})
}

func TestMessageTooLargeForItsSubscriberIsCountedAndForgotten(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		sub := b.connect(hello{ID: "sub", Version: 5, Properties: packets.Properties{MaximumPacketSize: 50}})
		require.NoError(t, sub.Subscribe("a", 1))
		require.NoError(t, b.server.Publish("a", make([]byte, 50), false, 1))
		b.requireMessages(sub, "a")
		assert.EqualValues(t, 1, b.Stats().DroppedMessages)
		cl, _ := b.server.Clients.Get("sub")
		assert.Zero(t, cl.State.Inflight.Len())
	})
}

func TestNewSubscriberGetsMoreRetainedMessagesThanItsQueueHolds(t *testing.T) {
	const total = 5000
	small := func(server *mqtt.Server) { server.Options.Capabilities.MaximumClientWritesPending = 128 }
	inBubble(t, setup{prepare: small}, func(t *testing.T, b *broker) {
		for n := range total {
			require.NoError(t, b.server.Publish(fmt.Sprint("a/", n), make([]byte, 100), true, 1))
		}
		for _, h := range []hello{{ID: "0"}, {ID: "1"}, windowOf(20)} {
			sub := b.connect(h)
			require.NoError(t, sub.Subscribe("a/#", min(h.ID[0]-'0', 1)))
			acks := buffered(t, sub)
			for range total {
				pk, err := sub.Expect(packets.Publish)
				require.NoError(t, err)
				if pk.PacketID != 0 {
					acks <- mqtttest.Ack(packets.Puback, pk.PacketID)
				}
			}
		}

		dead := b.connect(hello{ID: "dead", Keepalive: 2})
		require.NoError(t, dead.Send(mqtttest.Subscription("a/#", 0)))
		assert.Equal(t, 3*time.Second, b.ended("dead").Duration)
	})
}

func TestAcknowledgingUnsentMessagesIsBounded(t *testing.T) {
	small := func(server *mqtt.Server) { server.Options.Capabilities.MaximumInflight = 10 }
	inBubble(t, setup{prepare: small}, func(t *testing.T, b *broker) {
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
