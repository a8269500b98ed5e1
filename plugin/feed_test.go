package plugin

import (
	"encoding/json"
	"fmt"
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

func TestWhichFiltersMatchPresence(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		b.connect(hello{ID: "a/b"})
		b.connect(hello{ID: "denied"})
		for filter, matches := range map[string]bool{
			"$keepwatch/#": true, "$keepwatch/+/+": true, "$keepwatch/devices/+/#": true, "$keepwatch/+/a%2Fb": true,
			"#": false, "+/devices/#": false, "$keepwatch/+": false, "$keepwatch/devices/+/+": false,
			"$keepwatch/devices/a/b": false, "$keepwatch/devices/a%2fb": false, "$keepwatch/devices/": false,
		} {
			if w := b.watcher(filter, 0, hello{}); matches {
				w.expect("a/b online (retained)")
			} else {
				w.expect()
			}
		}
		assert.ErrorContains(t, b.connect(hello{Version: 5}).Subscribe("$share/g/"+allDevices, 0), "refused")

		all, one := b.watchAll(), b.watcher(PresenceTopic+"a%2Fb", 0, hello{})
		b.connect(hello{ID: "other"})
		require.NoError(t, b.Kick("denied"))
		require.NoError(t, b.Kick("a/b"))
		one.expect("a/b online (retained)", "a/b offline kicked")
		for all.last["a/b"].State != storage.Offline {
			all.next()
		}
		all.expect()
		assert.NotContains(t, all.last, "denied")
	})
}

type switchedACL struct{ atomic.Bool }

func (a *switchedACL) OnACLCheck(*mqtt.Client, string, bool) bool { return a.Load() }

func TestPresenceThatWasDeniedComesOnceItIsAllowed(t *testing.T) {
	s, acl := withPresence(), new(switchedACL)
	s.Presence.ACL = acl
	inBubble(t, s, func(t *testing.T, b *broker) {
		acl.Store(false)
		b.connect(hello{ID: "d"})
		all, one := b.watchAll(), b.watcher(PresenceTopic+"d", 0, hello{})
		acl.Store(true)
		for _, want := range [][]string{{"d online (retained)"}, nil} {
			require.NoError(t, b.SetRules(nil))
			all.expect(want...)
			one.expect(want...)
		}
	})
}

func TestSubscriptionOptionsApplyToPresence(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		b.connect(hello{ID: "old"})
		persistent := hello{ID: "tool", Version: 5, Resume: true, Properties: expiresAfter(60)}
		require.NoError(t, b.SetRules([]Rule{{ClientID: "tool", Ignore: true}}))
		w := &watcher{client: b.connect(persistent), t: t, last: map[string]report{}}
		pk := mqtttest.Subscription(allDevices, 2)
		pk.Filters[0].RetainHandling, pk.Filters[0].RetainAsPublished = 2, true
		pk.Properties.SubscriptionIdentifier = []int{7}
		_, err := w.Ask(pk, packets.Suback)
		require.NoError(t, err)
		w.expect()

		b.connect(hello{ID: "new"})
		w.expect("new online (retained)")
		assert.Equal(t, []int{7}, w.last["new"].packet.Properties.SubscriptionIdentifier)
		assert.Zero(t, w.last["new"].packet.FixedHeader.Qos)

		disconnect(t, w.client)
		require.NoError(t, b.Kick("new"))
		w.client = b.connect(persistent)
		w.expect("old online (retained)", "new offline kicked (retained)")

		pk.FixedHeader.Type, pk.Properties = packets.Unsubscribe, packets.Properties{}
		_, err = w.Ask(pk, packets.Unsuback)
		require.NoError(t, err)
		require.NoError(t, b.Kick("old"))
		w.expect()
	})
}

func TestPresenceCannotBeForged(t *testing.T) {
	const target = PresenceTopic + "victim"
	s := withPresence()
	s.prepare = func(server *mqtt.Server) { server.Topics.RetainMessage(message(target, "restored", 0)) }
	inBubble(t, s, func(t *testing.T, b *broker) {
		w := b.watchAll()
		for version := byte(4); version <= 5; version++ {
			c := b.connect(hello{Version: version})
			for qos := range byte(3) {
				pk := message(target, "{}", qos)
				pk.FixedHeader.Retain = true
				require.NoError(t, c.Send(pk))
			}
			refused, err := mqtttest.Connect(b.dial(), hello{Version: version, Will: target})
			require.Error(t, err)
			assert.Equal(t, map[byte]byte{4: 5, 5: 0x87}[version], refused.Connack.ReasonCode)
		}
		named, aliased := message(target, "{}", 0), message("", "{}", 0)
		named.Properties = packets.Properties{TopicAlias: 1, TopicAliasFlag: true}
		aliased.Properties = named.Properties
		require.NoError(t, b.connect(hello{Version: 5}).Send(named, aliased, message("$keepwatch/devices", "{}", 0)))
		require.NoError(t, b.server.Publish(target, []byte("an answer to a response topic"), true, 0))

		w.expect()
		assert.Empty(t, b.server.Topics.Messages(allDevices))
	})
}

// remember fills an audit with devices that an earlier run left offline.
func remember(t testing.TB, store *storage.Store, devices int) {
	run, err := store.StartRun(t.Context(), storage.RunOptions{})
	require.NoError(t, err)
	now := time.Now()
	for i := range devices {
		run.DeviceChanged(storage.Device{
			ClientID: fmt.Sprintf("sensor-%07d", i), State: storage.Offline, Reason: storage.EndTimeout,
			Since: now, LastSeenAt: now, Seq: int64(i + 1), Username: "fleet", RemoteAddr: "10.20.30.40:50123",
		})
	}
	require.NoError(t, run.Stop(t.Context()))
}

func TestSlowSubscribersGetTheWholeSnapshotAndTheLatest(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const known, busy = 20_000, 3
		s := withPresence()
		s.transport, s.Store = "tcp", openStore(t)
		remember(t, s.Store, known)
		b := newBroker(t, s)

		watchers := []*watcher{
			b.watcher(allDevices, 0, hello{}),
			b.watcher(allDevices, 1, hello{Version: 5, Properties: packets.Properties{ReceiveMaximum: 20}}),
		}
		for _, w := range watchers {
			w.next() // the snapshot has been taken; now they stop reading
		}
		for i := range busy {
			b.connect(hello{ID: fmt.Sprint("busy", i)})
		}
		require.NoError(t, b.SetRules([]Rule{{ClientID: "busy*", Group: "moved"}}))
		b.connect(hello{ID: "last"})

		var readers sync.WaitGroup
		for _, w := range watchers {
			readers.Go(func() {
				for n := 1; w.last["last"].State == ""; n++ {
					if r := w.next(); r.packet.FixedHeader.Retain != (n < known) {
						t.Errorf("message %d is %v", n, r)
						return
					}
				}
				assert.Len(t, w.last, known+busy+1)
				for i := range busy {
					d, _ := b.Device(fmt.Sprint("busy", i))
					assert.Equal(t, d.Seq, w.last[d.ClientID].Seq)
				}
			})
		}
		readers.Wait()
	})
}

func TestInlineSubscriptionGetsPresence(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		messages := make(chan string, 10)
		got := func() (lines []string) {
			synctest.Wait()
			for len(messages) > 0 {
				lines = append(lines, <-messages)
			}
			return lines
		}
		subscribe := func(filter string, id int) {
			require.NoError(t, b.server.Subscribe(filter, id, func(_ *mqtt.Client, sub packets.Subscription, pk packets.Packet) {
				r := report{packet: pk}
				assert.NoError(t, json.Unmarshal(pk.Payload, &r))
				messages <- fmt.Sprint(sub.Identifier, " ", r)
			}))
		}
		b.connect(hello{ID: "early"})
		subscribe(allDevices, 1)
		subscribe(PresenceTopic+"late", 2)
		assert.Equal(t, []string{"1 early online (retained)"}, got())
		b.connect(hello{ID: "late"})
		assert.ElementsMatch(t, []string{"1 late online", "2 late online"}, got())

		require.NoError(t, b.server.Unsubscribe(allDevices, 1))
		require.NoError(t, b.Kick("late"))
		assert.Equal(t, []string{"2 late offline kicked"}, got())
	})
}
