package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

const allDevices = PresenceTopic + "#"

func withPresence(rules ...Rule) setup {
	// A pipe has no buffer, so a watcher that reads later would be a slow consumer.
	return setup{Options: Options{Presence: &Presence{ACL: new(neighbour)}, Rules: rules, WriteTimeout: 24 * time.Hour}}
}

// A report is a presence message.
type report struct {
	ClientID         string `json:"client_id"`
	State            storage.State
	Reason           storage.EndReason
	Since            time.Time
	Seq              int64
	Node, Group      string
	Flags, Addresses []string

	packet packets.Packet
}

// String gives the parts that most tests care about.
func (r report) String() string {
	if r.State == "" {
		return strings.TrimPrefix(r.packet.TopicName, PresenceTopic) + " forgotten"
	}
	parts := append([]string{r.ClientID, string(r.State), string(r.Reason), r.Group}, r.Flags...)
	if r.packet.FixedHeader.Retain {
		parts = append(parts, "(retained)")
	}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

// A watcher subscribes to presence. It has no id, so it is not a device.
type watcher struct {
	*client
	t    *testing.T
	last map[string]report
}

func (b *broker) watcher(filter string, qos byte, h hello) *watcher {
	w := &watcher{client: b.connect(h), t: b.t, last: map[string]report{}}
	require.NoError(b.t, w.Subscribe(filter, qos))
	if b.url == "" {
		synctest.Wait() // for the snapshot to be taken
	}
	return w
}

func (b *broker) watchAll() *watcher { return b.watcher(allDevices, 1, hello{}) }

// next reads a report, and checks that its device's seq has risen.
func (w *watcher) next() (r report) {
	w.t.Helper()
	var err error
	r.packet, err = w.Receive()
	require.NoError(w.t, err)
	if len(r.packet.Payload) > 0 {
		require.NoError(w.t, json.Unmarshal(r.packet.Payload, &r))
		require.Greater(w.t, r.Seq, w.last[r.ClientID].Seq)
		w.last[r.ClientID] = r
	}
	return r
}

// expect reads these reports, and checks that there are no more for now. It
// needs a bubble.
func (w *watcher) expect(want ...string) {
	w.t.Helper()
	for _, line := range want {
		require.Equal(w.t, line, w.next().String())
	}
	synctest.Wait()
	require.NoError(w.t, w.Ping(), "after %q", want)
}

func disconnect(t *testing.T, c *client) {
	require.NoError(t, c.Send(bare(packets.Disconnect)))
	_, err := c.Rest(mqtttest.Patience)
	require.NoError(t, err)
}

func TestPresenceTellsEachChange(t *testing.T) {
	inBubble(t, withPresence(Rule{ClientID: "a/*", Group: "site-a"}), func(t *testing.T, b *broker) {
		b.connect(hello{ID: "early"})
		w := b.watchAll()
		w.expect("early online (retained)")

		c := b.connect(hello{ID: "a/+#%\n", Keepalive: 10})
		assert.Equal(t, PresenceTopic+"a%2F%2B%23%25%0A", w.next().packet.TopicName)
		time.Sleep(1001 * time.Millisecond)
		require.NoError(t, c.Ping())
		r := w.next()
		assert.JSONEq(t, fmt.Sprintf(`{"client_id":"a/+#%%\n","state":"offline","reason":"timeout","group":"site-a",
			"since":"2000-01-01T00:00:16.001Z","last_seen":"2000-01-01T00:00:01.001Z","seq":%d}`, r.Seq), string(r.packet.Payload))

		disconnect(t, b.connect(hello{ID: "d"}))
		b.connect(hello{ID: "d"})
		b.connect(hello{ID: "d"})
		w.expect("d online", "d offline disconnect", "d online")
		require.NoError(t, b.Kick("d"))
		w.expect("d offline kicked")

		require.ErrorIs(t, b.Forget("early"), ErrConnected)
		require.NoError(t, b.Forget("d"))
		require.ErrorIs(t, b.Forget("d"), ErrUnknownDevice)
		w.expect("d forgotten")
		b.watchAll().expect("early online (retained)", "a/+#% offline timeout site-a (retained)")

		assert.Len(t, b.Devices(), 2)
		assert.Len(t, only[PresenceChanged](b.story("")), 7)
		assert.Equal(t, map[storage.State]int{"online": 1, "offline": 1, "stale": 0, "sleeping": 0, "overdue": 0, "never_seen": 0}, b.Stats().Devices)
	})
}

func TestIgnoredUserOnlyBorrowsADevicesID(t *testing.T) {
	inBubble(t, withPresence(Rule{Username: "tool", Ignore: true}), func(t *testing.T, b *broker) {
		w := b.watchAll()
		b.connect(hello{ID: "d"})
		disconnect(t, b.connect(hello{ID: "d", Username: "tool"}))
		w.expect("d online", "d offline taken_over")
	})
}

func TestLastMessageAfterAStormIsTheTruth(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		s := withPresence()
		s.transport, s.after = "tcp", dawdler()
		b := newBroker(t, s)
		w := b.watchAll()

		var storm sync.WaitGroup
		for n := range 16 { // two peers to an id
			storm.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(n)))
				for range 30 {
					c, _ := mqtttest.Connect(b.dial(), hello{ID: fmt.Sprint("d", n/2)})
					switch random.IntN(3) {
					case 0:
						c.Reset()
					case 1:
						_ = c.Send(bare(packets.Disconnect))
					}
				}
			})
		}
		storm.Wait()
		eventually(t, "the storm is over", func() bool { return b.connected() == int64(b.Stats().Sessions) })
		for b.connect(hello{ID: "last"}); w.last["last"].State == ""; {
			require.NotEqual(t, storage.EndTakenOver, w.next().Reason)
		}
		for _, d := range b.Devices() {
			for w.last[d.ClientID].Seq < d.Seq {
				w.next()
			}
			if _, err := b.Session(d.ClientID); err == nil {
				assert.Equal(t, storage.Online, w.last[d.ClientID].State)
			} else {
				eventually(t, d.ClientID+" is offline", func() bool { d, _ := b.Device(d.ClientID); return d.State == storage.Offline })
			}
		}
	})
}

// crash abandons the audit as a killed process would.
func (b *broker) crash() {
	time.Sleep(time.Second) // for what has happened to be written
	gone, cancel := context.WithCancel(b.t.Context())
	cancel()
	_ = b.audit.Stop(gone)
	b.dropAll()
	b.close = sync.OnceFunc(func() { _ = b.server.Close() })
	b.close()
}

func TestPresenceSurvivesRestartsAndCrashes(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withPresence()
		s.Store = openStore(t)
		b := newBroker(t, s)
		b.connect(hello{ID: "live"})
		b.connect(hello{ID: "dead", Keepalive: 1})
		b.connect(hello{ID: "tool-1"})
		disconnect(t, b.connect(hello{ID: "forgotten"}))
		require.NoError(t, b.Forget("forgotten"))
		time.Sleep(2 * time.Second)
		b.stop()

		s.Rules = []Rule{{ClientID: "tool-*", Ignore: true}}
		b = newBroker(t, s)
		w := b.watchAll()
		w.expect("dead offline timeout (retained)", "live offline shutdown (retained)")
		c := b.connect(hello{ID: "live"})
		w.expect("live online")
		time.Sleep(30 * time.Second)
		require.NoError(t, c.Ping())
		heard := time.Now().UTC()
		time.Sleep(time.Minute)
		b.crash()
		crashed := time.Now()
		time.Sleep(time.Hour)

		b = newBroker(t, s)
		again := b.watchAll()
		again.expect("dead offline timeout (retained)", "live offline broker_crash (retained)")
		assert.Equal(t, w.last["dead"].Seq, again.last["dead"].Seq)
		assert.Greater(t, again.last["live"].Seq, w.last["live"].Seq)
		assert.WithinDuration(t, crashed, again.last["live"].Since, 6*time.Second)
		live, err := b.Device("live")
		require.NoError(t, err)
		assert.Equal(t, heard, live.LastSeenAt)
		b.connect(hello{ID: "dead"})
		again.expect("dead online")
	})
}

func TestFlagsAreReportedOnceAndClear(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		w := b.watchAll()
		drop := func(want ...string) {
			require.NoError(t, b.connect(hello{ID: "d"}).Close())
			w.expect(want...)
			time.Sleep(time.Minute)
		}
		for range 4 {
			drop("d online", "d offline connection_lost")
		}
		drop("d online", "d offline connection_lost flapping")
		drop("d online flapping", "d offline connection_lost flapping")
		time.Sleep(4*time.Minute - time.Second)
		w.expect()
		w.expect("d offline connection_lost")

		for range 10 { // each replaces a connection that has gone quiet, and rarely
			b.connect(hello{ID: "roaming", Keepalive: 100})
			time.Sleep(140 * time.Second)
		}
		w.expect("roaming online", "roaming offline timeout")
	})
}

func TestTwoPeersWithOneIDAreAConflict(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		s := withPresence()
		s.transport, s.Presence.FlapWindow = "tcp", 3*time.Second
		b := newBroker(t, s)
		w := b.watchAll()
		connect := func() string { return b.connect(hello{ID: "twin", Keepalive: 60}).LocalAddr().String() }
		addresses := []string{connect()}
		assert.Equal(t, "twin online", strings.TrimSuffix(w.next().String(), " (retained)"))
		for range 9 {
			addresses = append(addresses, connect())
		}
		r := w.next()
		assert.Equal(t, "twin online id_conflict", r.String())
		assert.Equal(t, addresses[2:4], r.Addresses)
		assert.Equal(t, "twin online", w.next().String())
	})
}
