package listener

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// A disk keeps a server's state in maps, and moves only when a test tells it to.
type disk struct {
	journal durable.Journal
	taken   *durable.Changes // on their way to the maps
	written bool             // they are there, and the server has not been told

	sessions      map[int64]durable.Session
	subscriptions map[durable.SubscriptionKey]durable.Subscription
	messages      map[int64]durable.Message
	deliveries    map[int64]durable.Delivery
	receipts      map[durable.Receipt]durable.Receipt
	retained      map[int64]durable.Message
	wills         map[int64]durable.Will
	aliveUntil    int64
}

func apply[K comparable, R any](rows *map[K]R, changes durable.Table[K, R]) {
	if *rows == nil {
		*rows = map[K]R{}
	}
	for key, change := range changes {
		delete(*rows, key)
		if change.Record != nil {
			(*rows)[key] = *change.Record
		}
	}
}

// step does the next third of a commit.
func (d *disk) step() {
	switch c := d.taken; {
	case c == nil:
		d.taken = d.journal.Take()
	case !d.written:
		apply(&d.sessions, c.Sessions)
		apply(&d.subscriptions, c.Subscriptions)
		apply(&d.messages, c.Messages)
		apply(&d.deliveries, c.Deliveries)
		apply(&d.receipts, c.Receipts)
		apply(&d.retained, c.Retained)
		apply(&d.wills, c.Wills)
		d.written, d.aliveUntil = true, cmp.Or(c.AliveUntil, d.aliveUntil)
	default:
		d.journal.Committed()
		d.taken, d.written = nil, false
	}
}

func rows[K comparable, R any](m map[K]R) []R { return slices.Collect(maps.Values(m)) }

func (d *disk) mount(t *testing.T, server *mqtt.Server) {
	state := &durable.State{
		Sessions: rows(d.sessions), Subscriptions: rows(d.subscriptions), Messages: rows(d.messages), Deliveries: rows(d.deliveries),
		Receipts: rows(d.receipts), Retained: rows(d.retained), Wills: rows(d.wills), AliveUntil: d.aliveUntil,
	}
	slices.SortFunc(state.Deliveries, func(a, b durable.Delivery) int { return cmp.Compare(a.ID, b.ID) })
	keeper, _ := link.FindHook[durable.Keeper](server)
	journal, err := keeper.Keep(state)
	require.NoError(t, err)
	d.journal, d.taken, d.written = journal, nil, false
}

// commit writes all that has happened, if there is a disk.
func (b *bubble) commit() {
	synctest.Wait()
	for i := 0; b.disk != nil && (i < 3 || b.disk.taken != nil); i++ {
		b.disk.step()
	}
	synctest.Wait()
}

// crash starts a new server from what is on the disk.
func (b *bubble) crash() { b.crashFor(0) }

func (b *bubble) crashFor(down time.Duration) {
	require.NoError(b.t, b.server.Close())
	time.Sleep(down)
	b.start()
}

func onDisk(t *testing.T, test func(*testing.T, *bubble)) { (&bubble{disk: new(disk)}).run(t, test) }

// ask sends a packet whose answer must wait for the disk, while a ping does not.
func (b *bubble) ask(c *client, pk packets.Packet, answer byte) {
	b.t.Helper()
	require.NoError(b.t, c.Send(pk))
	time.Sleep(time.Second)
	require.NoError(b.t, c.Ping(), "%s did not wait", packets.PacketNames[answer])
	require.Len(b.t, b.disk.journal.Awaited(), 1)
	b.commit()
	_, err := c.Expect(answer)
	require.NoError(b.t, err)
}

func TestOnlyWhatChangesStoredStateWaitsForTheDisk(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		keeps, passes := b.connect(hello{ID: "keeps", Resume: true}), b.connect(hello{ID: "passes", Will: "w", WillRetain: true})
		b.ask(keeps, mqtttest.Subscription("queued", 1), packets.Suback)
		b.ask(keeps, mqtttest.Message("nowhere", "x", 2), packets.Pubrec)
		b.ask(keeps, mqtttest.Ack(packets.Pubrel, mqtttest.Message("", "", 2).PacketID), packets.Pubcomp)
		b.ask(passes, retained("kept", "x", 1), packets.Puback)
		b.ask(passes, retained("kept", "", 1), packets.Puback)
		b.ask(passes, mqtttest.Message("queued", "x", 1), packets.Puback)
		assert.Equal(t, []string{"x"}, drain(t, keeps))

		require.NoError(t, keeps.Subscribe("queued", 1), "which it has already")
		require.NoError(t, passes.Subscribe("live", 1))
		publish(t, passes, retained("kept", "at QoS 0", 0))
		publish(t, passes, mqtttest.Message("nowhere", "x", 2))
		publish(t, keeps, mqtttest.Message("live", "x", 1))
		assert.Equal(t, []string{"x"}, drain(t, passes))
		assert.Empty(t, b.disk.journal.Awaited())
	})
}

func TestATopicHasOneStoredRetainedMessage(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		for _, text := range []string{"first", "second", ""} {
			c := b.connect(hello{ID: "device"})
			for range 2 {
				b.ask(c, retained("state", "interim", 1), packets.Puback)
				b.ask(c, retained("state", text, 1), packets.Puback)
			}
			b.crash()
			var stored []string
			for _, m := range b.disk.retained {
				stored = append(stored, string(m.Payload))
			}
			assert.ElementsMatch(t, strings.Fields(text), stored)
		}
	})
}

func TestRetainedWillsArePublishedAfterACrash(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		for _, id := range []string{"crashed", "left"} {
			c := b.connect(hello{ID: id, Will: "status/" + id, WillText: id + " is gone", WillRetain: true})
			publish(t, c, retained("status/"+id, id+" is online", 0))
			b.commit()
			if id == "left" {
				require.NoError(t, c.Send(mqtttest.Bare(packets.Disconnect)))
			}
		}
		b.commit()
		b.crash()
		watcher := b.connect(hello{ID: "watcher"})
		require.NoError(t, watcher.Subscribe("status/+", 0))
		assert.Equal(t, []string{"left is online", "crashed is gone"}, drain(t, watcher))
		b.commit()
		assert.Empty(t, b.disk.wills)
	})
}

func TestDowntimeCountsTowardsDelaysAndExpiries(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		h := hello{ID: "device", Version: 5, Resume: true, Will: "will", WillDelay: 30, Properties: packets.Properties{SessionExpiryInterval: 60, SessionExpiryIntervalFlag: true}}
		b.connect(h)
		for range 100 { // longer than its expiry
			b.commit()
			time.Sleep(time.Second)
			synctest.Wait()
			require.Len(t, b.disk.journal.Changed(), 1, "the file is not told that the broker runs")
			<-b.disk.journal.Changed()
		}
		crashed := time.Now()
		b.crashFor(10 * time.Second)
		b.commit()
		b.crashFor(10 * time.Second)

		watcher := b.connect(hello{ID: "watcher"})
		require.NoError(t, watcher.Subscribe("will", 0))
		_, err := watcher.Receive()
		require.NoError(t, err)
		assert.InDelta(t, 30, time.Since(crashed).Seconds(), 0.01)
		b.commit()
		b.crashFor(31 * time.Second)
		assert.False(t, b.connect(h).Connack.SessionPresent)
	})
}

func TestMessagesThatExpireInACrashAreNotDelivered(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		h := hello{ID: "sub", Version: 5, Resume: true, Properties: packets.Properties{SessionExpiryInterval: 600, SessionExpiryIntervalFlag: true, ReceiveMaximum: 1}}
		b.ask(b.connect(h), mqtttest.Subscription("t", 2), packets.Suback)
		pub := b.connect(hello{ID: "pub", Version: 5})
		for _, qos := range []byte{1, 2, 1} {
			pk := mqtttest.Message("t", "stale", qos)
			pk.Properties.MessageExpiryInterval = 30
			require.NoError(t, pub.Send(pk))
		}
		require.NoError(t, pub.Send(mqtttest.Message("t", "lasting", 1)))
		b.commit()
		b.crashFor(time.Minute)

		sub := b.connect(h)
		b.commit()
		freed, err := sub.Expect(packets.Pubrel) // in case it has the one at QoS 2
		require.NoError(t, err)
		require.NoError(t, sub.Send(mqtttest.Ack(packets.Pubcomp, freed.PacketID)))
		assert.Equal(t, []string{"lasting"}, drain(t, sub))
	})
}

func TestNobodyGetsAMessageAtQoS2BeforeItsReceiptIsStored(t *testing.T) {
	onDisk(t, func(t *testing.T, b *bubble) {
		sub := b.connect(hello{ID: "passes"})
		require.NoError(t, sub.Subscribe("t", 2))
		require.NoError(t, b.connect(hello{ID: "keeps", Resume: true}).Send(mqtttest.Message("t", "x", 2)))
		assert.Empty(t, drain(t, sub))
		b.commit()
		assert.Equal(t, []string{"x"}, drain(t, sub))
	})
}
