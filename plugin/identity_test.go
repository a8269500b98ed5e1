package plugin

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

var everyoneByName = Rule{Username: "*", Identity: ByUsername}

func (b *broker) deviceIDs() (ids []string) {
	for _, d := range b.Devices() {
		ids = append(ids, d.ClientID)
	}
	return ids
}

func TestDeviceIsOnlineWhileAnyOfItsConnectionsIs(t *testing.T) {
	inBubble(t, withPresence(everyoneByName), func(t *testing.T, b *broker) {
		w := b.watchAll()
		last := b.connect(hello{ID: "z2m"}) // the same device, by its client id
		for _, id := range []string{"a", "", "mqttjs_0123abcd", "b", "c", "d"} {
			next := b.connect(hello{ID: id, Username: "z2m"})
			require.NoError(t, last.Close())
			synctest.Wait()
			last = next
		}
		disconnect(t, b.connect(hello{ID: "tool", Username: "z2m"}))
		w.expect("z2m online")
		assert.ErrorIs(t, b.Forget("z2m"), ErrConnected)
		s, err := b.Session("z2m")
		require.NoError(t, err)
		assert.Equal(t, "d", s.MQTTClientID)

		disconnect(t, last)
		w.expect("z2m offline disconnect")
		assert.Equal(t, []string{"z2m"}, b.deviceIDs())
	})
}

func TestClientIDThatChangesItsUserLeavesTheFirstOffline(t *testing.T) {
	inBubble(t, withPresence(everyoneByName), func(t *testing.T, b *broker) {
		w := b.watchAll()
		b.connect(hello{ID: "shared", Username: "ann"})
		b.connect(hello{ID: "shared", Username: "ann"})
		b.connect(hello{ID: "shared", Username: "bob"})
		b.connect(hello{ID: "nameless"})
		w.expect("ann online", "ann offline taken_over", "bob online", "nameless online")
	})
}

func TestIgnoredToolDoesNotStandForTheDeviceWhoseNameItBorrows(t *testing.T) {
	inBubble(t, withPresence(Rule{Username: "admin", Ignore: true}, everyoneByName), func(t *testing.T, b *broker) {
		w, c := b.watchAll(), b.connect(hello{ID: "a", Username: "z2m"})
		b.connect(hello{ID: "z2m", Username: "admin"})
		disconnect(t, c)
		w.expect("z2m online", "z2m offline disconnect")
	})
}

func TestKickEndsOneConnectionOrAllOfADevice(t *testing.T) {
	inBubble(t, withPresence(everyoneByName), func(t *testing.T, b *broker) {
		w := b.watchAll()
		for _, id := range []string{"a", "b", "c"} {
			b.connect(hello{ID: id, Username: "z2m"})
		}
		require.NoError(t, b.Kick("a"))
		assert.Len(t, only[Ended](b.settledStory("z2m")), 1)
		require.NoError(t, b.Kick("z2m"))
		assert.Len(t, only[Ended](b.settledStory("z2m")), 3)
		w.expect("z2m online", "z2m offline kicked")
	})
}

func (b *broker) settledStory(id string) []Event {
	synctest.Wait()
	return b.story(id)
}

func TestDataCountsOnAnyConnectionOfADevice(t *testing.T) {
	inBubble(t, withPresence(everyoneByName, meter), func(t *testing.T, b *broker) {
		w := b.watchAll()
		b.connect(hello{ID: "listens", Username: "meters"})
		c := b.connect(hello{ID: "talks", Username: "meters"})
		for range 3 {
			time.Sleep(9 * time.Second)
			require.NoError(t, c.Send(message("kwh/1", "", 0)))
		}
		assert.Empty(t, b.timeouts("meters"))
		w.expect("meters online", "meters stale timeout")
	})
}

func TestSleeperWakesUnderANewClientID(t *testing.T) {
	inBubble(t, withPresence(Rule{Username: "door", Identity: ByUsername, WakeEvery: time.Minute}), func(t *testing.T, b *broker) {
		w := b.watchAll()
		for _, id := range []string{"a", "b", "c", "d"} {
			b.connect(hello{ID: id, Username: "door", Keepalive: 600}) // and cuts its power
			time.Sleep(time.Minute)
		}
		disconnect(t, b.connect(hello{ID: "e", Username: "door"}))
		w.expect("door online", "door sleeping disconnect")
		time.Sleep(90 * time.Second)
		w.expect("door overdue timeout")

		require.Len(t, b.Sessions(), 5) // one is the watcher's
		require.NoError(t, b.Kick("door"))
		assert.Len(t, b.Sessions(), 1, "the name finds the connections that it has left open")
		assert.ErrorIs(t, b.Kick("door"), ErrNotConnected)
	})
}

func TestTheEndOfOneConnectionIsNoOutage(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withPresence(Rule{Username: "*", Identity: ByUsername, Group: "site"})
		s.Store = openStore(t)
		b, names, start := newBroker(t, s), []string{"x", "y", "z"}, time.Now()
		for _, name := range names {
			b.connect(hello{ID: name + "-dies", Username: name, Keepalive: 10})
			b.connect(hello{ID: name + "-lives", Username: name})
			b.connect(hello{ID: name + "-dies-too", Username: name, Keepalive: 20})
		}
		time.Sleep(time.Minute)
		audit, window := analysis.Of(s.Store), storage.Window{Since: start, Until: time.Now().Add(-time.Second)}
		incidents, err := audit.Incidents(t.Context(), analysis.IncidentQuery{Window: window})
		require.NoError(t, err)
		assert.Empty(t, incidents)
		uptime, err := audit.Uptime(t.Context(), "x", window)
		require.NoError(t, err)
		assert.Equal(t, 59*time.Second, uptime.Up)
		why, err := audit.Why(t.Context(), "x")
		require.NoError(t, err)
		assert.Equal(t, "x-lives", why.Sessions[0].MQTTClientID)

		var ids []string
		for _, row := range rows(t, s.Store.Sessions(t.Context(), storage.SessionQuery{ClientID: "x"})) {
			ids = append(ids, row.MQTTClientID+" "+string(row.EndReason))
		}
		assert.Equal(t, []string{"x-dies timeout", "x-lives ", "x-dies-too timeout"}, ids)
	})
}

func TestDeviceWithConnectionsToTwoBrokers(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T) {
		a, b := twoPeers(t, everyoneByName)
		first := a.connect(hello{ID: "first", Username: "z2m", Version: 5})
		b.awaitState("z2m", storage.Online, "a")
		second := b.connect(hello{ID: "second", Username: "z2m"})
		a.awaitState("z2m", storage.Online, "b")
		require.NoError(t, first.Ping())
		disconnect(t, second)
		b.awaitState("z2m", storage.Online, "a")

		moved := b.connect(hello{ID: "first", Username: "z2m", Version: 5})
		requireGoodbye(t, first, 5, packets.ErrSessionTakenOver)
		third := a.connect(hello{ID: "third", Username: "z2m", Version: 5})
		b.awaitState("z2m", storage.Online, "a")
		eventually(t, "the audit has both connections", func() bool {
			open := rows(t, a.opts.Store.Sessions(t.Context(), storage.SessionQuery{OpenOnly: true}))
			return len(open) == 2 && open[1].NonDevice
		})
		require.NoError(t, a.KickAnywhere(t.Context(), "z2m"))
		requireGoodbye(t, third, 5, packets.ErrAdministrativeAction)
		requireGoodbye(t, moved, 5, packets.ErrAdministrativeAction)
		a.awaitDevice("z2m", func(d storage.Device) bool { return d.State == storage.Offline })
	})
}

func TestConnectionWithDataTakesTheLeadBack(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, everyoneByName, Rule{Username: "z2m", Children: "zigbee/+", PublishEvery: time.Hour})
		gateway := a.connect(hello{ID: "gateway", Username: "z2m"})
		relay(t, gateway, "lamp")
		b.awaitState("z2m/lamp", storage.Online, "a")
		tool := b.connect(hello{ID: "tool", Username: "z2m"})
		a.awaitState("z2m", storage.Online, "b")

		relay(t, gateway, "door")
		for _, id := range []string{"z2m", "z2m/lamp", "z2m/door"} {
			b.awaitState(id, storage.Online, "a")
		}
		relay(t, tool, "lamp/set")
		b.awaitState("z2m", storage.Online, "a")

		relay(t, tool, "lamp")
		a.awaitState("z2m", storage.Online, "b")
		relay(t, gateway, "door")
		d, err := a.Device("z2m")
		require.NoError(t, err)
		assert.Equal(t, "b", d.Node, "two with data do not pass the lead to and fro")
	})
}

func TestMadeUpIDsAreDevicesOnlyWhileARuleSaysSo(t *testing.T) {
	inBubble(t, withPresence(Rule{ClientID: "mqttjs_*", Group: "g"}), func(t *testing.T, b *broker) {
		disconnect(t, b.connect(hello{ID: "mqttjs_0123abcd"}))
		disconnect(t, b.connect(hello{ID: "mqttx_0123abcd"}))
		synctest.Wait()
		assert.Equal(t, []string{"mqttjs_0123abcd"}, b.deviceIDs())
		require.NoError(t, b.SetRules([]Rule{{ClientID: "*", Group: "g"}}))
		assert.Empty(t, b.deviceIDs())
	})
}

func TestAtTheLimitANewClientIsServedButIsNoDevice(t *testing.T) {
	s := withPresence()
	s.Presence.MaxDevices = 2
	inBubble(t, s, func(t *testing.T, b *broker) {
		disconnect(t, b.connect(hello{ID: "a"}))
		disconnect(t, b.connect(hello{ID: "b"}))
		require.NoError(t, b.connect(hello{ID: "c"}).Ping())
		b.connect(hello{ID: "a"})
		assert.True(t, only[Connected](b.settledStory("c"))[0].NonDevice)
		assert.Equal(t, []string{"a", "b"}, b.deviceIDs())
		assert.EqualValues(t, 1, b.Stats().OverLimit)

		require.NoError(t, b.Forget("b"))
		require.NoError(t, b.SetRules(nil))
		assert.Equal(t, []string{"a", "c"}, b.deviceIDs())
	})
}
