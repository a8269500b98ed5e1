package plugin

import (
	"fmt"
	"strings"
	"sync"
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

// stuck connects a subscriber that never reads again, and fills its buffers. It
// pings until then.
func (b *broker) stuck(h hello) *client {
	b.t.Helper()
	c := b.connect(h)
	require.NoError(b.t, c.Subscribe("for/"+h.ID, 1))
	stop := keepSending(b.t, c, 100*time.Millisecond, ping)
	defer stop()
	b.flood("for/"+h.ID, 1) // would never return if a stuck subscriber blocked it
	return c
}

func TestPeerThatStoppedReadingGoesWithItsWill(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		for _, transport := range []string{"tcp", "tls", "ws"} {
			t.Run(transport, func(t *testing.T) {
				patient := newBroker(t, setup{transport: transport, Options: Options{WriteTimeout: time.Hour}})
				strict := newBroker(t, setup{transport: transport, Options: Options{WriteTimeout: time.Second}})
				goes := func(b *broker, h hello, want storage.EndReason, after func()) {
					wills := b.subscriber("will/"+h.ID, 0)
					h.Will = "will/" + h.ID
					b.stuck(h)
					after()
					assert.Equal(t, want, b.ended(h.ID).EndReason)
					b.requireMessages(wills, h.Will, h.ID)
				}
				goes(patient, hello{ID: "silent", Keepalive: 1, Version: 5}, storage.EndTimeout, func() {})
				goes(patient, hello{ID: "replaced"}, storage.EndTakenOver, func() { patient.connect(hello{ID: "replaced"}) })
				goes(strict, hello{ID: "unlimited"}, storage.EndSlowConsumer, func() {})
				assert.Less(t, only[Connected](patient.story("replaced"))[1].ConnectedAt.Sub(patient.ended("replaced").EndedAt), handoverTimeout)
			})
		}
	})
}

// A pipe has no buffer at all, and on the fake clock every wait shows.
func TestStuckPeerDelaysNobody(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		start := time.Now()
		b.connect(hello{ID: "bystander", Keepalive: 4})
		b.stuck(hello{ID: "silent", Keepalive: 2})
		b.stuck(hello{ID: "unlimited"})
		b.stuck(hello{ID: "replaced"})
		b.connect(hello{ID: "replaced"})
		assert.Less(t, time.Since(start), time.Millisecond, "three floods and a takeover")

		assert.WithinDuration(t, start.Add(3*time.Second), b.ended("silent").EndedAt, time.Millisecond)
		assert.Equal(t, 6*time.Second, b.ended("bystander").Duration)
		assert.Equal(t, defaultWriteTimeout, b.ended("unlimited").Duration)
		assert.Equal(t, storage.EndSlowConsumer, b.ended("unlimited").EndReason)
	})
}

func TestPeerThatPingsWithoutReadingGetsLonger(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		keepSending(t, b.stuck(hello{ID: "pinging", Keepalive: 10}), 5*time.Second, ping)
		b.stuck(hello{ID: "extended"})
		require.NoError(t, b.SetTimeout("extended", time.Hour))
		time.Sleep(6*defaultWriteTimeout - time.Second)
		b.requireOpen("pinging")
		assert.Equal(t, storage.EndSlowConsumer, b.ended("pinging").EndReason)
		b.requireOpen("extended")
	})
}

func TestPeerThatAsksAndNeverReadsIsBounded(t *testing.T) {
	inStockBubble(t, setup{}, func(t *testing.T, b *broker) {
		c := b.connect(hello{ID: "d", Version: 5})
		pk := mqtttest.Subscription("a", 0)
		pk.Properties.User = []packets.UserProperty{{Key: "echoed", Val: strings.Repeat("x", 1<<15)}}
		for i := 0; i < 128 && c.Send(pk) == nil; i++ {
			synctest.Wait()
		}
		assert.Equal(t, storage.EndSlowConsumer, b.ended("d").EndReason)
		assert.Zero(t, b.ended("d").Duration)
	})
}

func TestEndingInTheMiddleOfAPacketKeepsTheWill(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		inside := make(chan func() error)
		b := newBroker(t, setup{transport: transport, after: &neighbour{on: func(call byte, cl *mqtt.Client, _ packets.Packet) {
			if call == mqtt.OnPublish && !cl.Net.Inline {
				assert.NoError(t, (<-inside)())
			}
		}}})
		wills := b.subscriber("will", 0)
		for i := range 20 {
			id := fmt.Sprint("kicked ", i)
			c := b.connect(hello{ID: id, Version: 5, Will: "will"})
			require.NoError(t, c.Send(message("a", "", 0), message("will", "too late", 0)))
			inside <- func() error { return b.Kick(id) }
			requireGoodbye(t, c, 5, packets.ErrAdministrativeAction)
			b.requireMessages(wills, "will", id)
		}

		c := b.connect(hello{ID: "half", Version: 5, Keepalive: 1, Will: "will"})
		_, err := c.Write(c.Encode(message("a", "cut short", 0))[:6])
		require.NoError(t, err)
		requireGoodbye(t, c, 5, packets.ErrKeepAliveTimeout)
		b.requireMessages(wills, "will", "half")
	})
}

func TestKickClosesOnTimeThoughAHookHangs(t *testing.T) {
	inBubble(t, setup{after: slowOn(mqtt.OnPublish, 20*time.Second)}, func(t *testing.T, b *broker) {
		wills := b.subscriber("will", 0)
		c := b.connect(hello{ID: "d", Version: 5, Will: "will"})
		require.NoError(t, c.Send(message("slow", "", 0)))
		synctest.Wait()
		start := time.Now()
		require.NoError(t, b.Kick("d"))
		requireGoodbye(t, c, 5, packets.ErrAdministrativeAction)
		assert.Equal(t, linger, time.Since(start))
		b.requireMessages(wills, "will", "d")
	})
}

// mochi counts will delay and session expiry in whole seconds, rounding up.
func TestWillDelayFollowsMQTT5(t *testing.T) {
	const never = -1
	for name, tc := range map[string]struct {
		properties packets.Properties
		back       *hello // connects a second after the first ends
		takeover   *hello
		after      time.Duration
	}{
		"delay is shorter":        {properties: expiresAfter(60), after: 5 * time.Second},
		"expiry is shorter":       {properties: expiresAfter(2), after: 2 * time.Second},
		"both are equal":          {properties: expiresAfter(5), after: 5 * time.Second},
		"no expiry":               {},
		"back in time":            {properties: expiresAfter(60), back: &hello{Resume: true}, after: never},
		"back with a clean start": {properties: expiresAfter(60), back: &hello{}, after: time.Second},
		"taken over and resumed":  {properties: expiresAfter(60), takeover: &hello{Resume: true}, after: never},
		"taken over, clean start": {properties: expiresAfter(60), takeover: &hello{}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, b *broker) {
				wills := b.subscriber("will", 0)
				b.connect(hello{ID: "d", Version: 5, Keepalive: 1, Properties: tc.properties, Will: "will", WillRetain: true, WillDelay: 5})
				if tc.takeover != nil {
					b.connect(hello{ID: "d", Version: 5, Resume: tc.takeover.Resume})
				}
				end := b.ended("d").EndedAt
				if tc.back != nil {
					time.Sleep(time.Second)
					b.connect(hello{ID: "d", Version: 5, Resume: tc.back.Resume})
				}
				if tc.after == never {
					time.Sleep(20 * time.Second)
					b.requireMessages(wills, "will")
					return
				}
				_, err := wills.Receive()
				require.NoError(t, err)
				assert.WithinRange(t, time.Now(), end.Add(tc.after), end.Add(tc.after+time.Second))
				time.Sleep(10 * time.Second)
				b.requireMessages(wills, "will")
				late := b.connect(hello{ID: "late"})
				require.NoError(t, late.Subscribe("will", 0))
				retained, err := late.Receive()
				require.NoError(t, err)
				assert.True(t, retained.FixedHeader.Retain)
			})
		})
	}
}

func TestSessionExpiresAfterATimeout(t *testing.T) {
	for away, present := range map[time.Duration]bool{4 * time.Second: true, 5450 * time.Millisecond: false, 9 * time.Second: false} {
		inBubble(t, setup{}, func(t *testing.T, b *broker) {
			h := hello{ID: "d", Version: 5, Keepalive: 1, Resume: true, Properties: expiresAfter(5)}
			require.NoError(t, b.connect(h).Subscribe("old", 1))
			time.Sleep(1500*time.Millisecond + away)

			h.Keepalive = 0
			c := b.connect(h)
			require.Equal(t, present, c.Connack.SessionPresent, "after %v", away)
			require.NoError(t, c.Subscribe("new", 0))
			time.Sleep(3 * time.Second) // mochi's sweep must not take the new client for the old
			require.NoError(t, b.server.Publish("old", []byte("kept"), false, 0))
			if present {
				b.requireMessages(c, "new", "kept")
			} else {
				b.requireMessages(c, "new")
			}
		})
	}
}

func TestTenThousandGoTogether(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const fleet = 10_000
		// Sockets for both ends would not fit in 20,000 files, and the race detector
		// is slow with so many goroutines: a tenth are on TCP, the rest on pipes.
		b := newBroker(t, setup{transport: "tcp"})
		var readers sync.WaitGroup
		for qos := range byte(2) {
			sub := b.connect(hello{ID: fmt.Sprint("watcher", qos), Version: 5, Properties: packets.Properties{ReceiveMaximum: 20}})
			require.NoError(t, sub.Subscribe("will", qos))
			readers.Go(func() {
				seen := map[string]bool{}
				for len(seen) < fleet {
					pk, err := sub.NextWithin(10 * mqtttest.Patience)
					if !assert.NoError(t, err, "after %d wills at QoS %d", len(seen), qos) {
						return
					}
					assert.False(t, seen[string(pk.Payload)])
					seen[string(pk.Payload)] = true
					if qos == 1 {
						assert.NoError(t, sub.Send(mqtttest.Ack(packets.Puback, pk.PacketID)))
					}
				}
			})
		}
		for i := range fleet {
			conn := b.pipe
			if i%10 == 0 {
				conn = b.dial
			}
			_, err := mqtttest.Connect(conn(), hello{ID: fmt.Sprint(i), Will: "will", WillQoS: 1})
			require.NoError(t, err)
		}
		live := b.connect(hello{ID: "live", Keepalive: 10})
		deadline := time.Now().Add(2 * time.Second)
		for _, s := range b.Sessions()[2 : 2+fleet] {
			require.NoError(t, b.SetTimeout(s.ClientID, deadline.Sub(s.LastSeenAt)))
		}
		for b.Stats().Sessions > 3 {
			require.NoError(t, live.Ping())
		}
		readers.Wait()
		_, timeouts := b.audited()
		assert.Len(t, timeouts, fleet)
	})
}
