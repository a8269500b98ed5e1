package plugin

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestBadRulesAreRefused(t *testing.T) {
	for want, r := range map[string]Rule{
		"neither a client id":  {Group: "g"},
		"sets nothing":         {ClientID: "*"},
		"60ns is not between":  {ClientID: "*", WakeEvery: 60},
		"-1s is not between":   {ClientID: "*", MaxSilence: -time.Second},
		"a topic or an action": {ClientID: "*", Disconnect: true},
		"not a topic filter":   {ClientID: "*", PublishEvery: time.Second, Topic: "a/#/b"},
		"has a grace":          {ClientID: "*", Group: "g", Grace: time.Second},
		"cannot also group":    {ClientID: "*", Group: "g", Ignore: true},
	} {
		err := Options{Presence: new(Presence), Rules: []Rule{{Username: "fine", Ignore: true}, r}}.Validate()
		assert.ErrorContains(t, err, "rule 2")
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, Options{Rules: []Rule{{ClientID: "*", Group: "g"}}}.Validate(), "needs presence")
}

// timeouts gives the timeouts of a client id, one line each.
func (b *broker) timeouts(id string) (lines []string) {
	synctest.Wait()
	for _, e := range only[TimedOut](b.story(id)) {
		lines = append(lines, fmt.Sprintf("%s from %s to %s, %v of %v, enforced %v",
			e.Kind, e.LastSeenAt.Format("15:04:05"), e.TimedOutAt.Format("15:04:05"), e.Silence.Truncate(time.Millisecond), e.Limit, e.Enforced))
	}
	return lines
}

var meter = Rule{Username: "meters", PublishEvery: 8 * time.Second, Grace: 2 * time.Second, Topic: "kwh/+"}

func TestDeviceThatPingsWithoutDataIsStale(t *testing.T) {
	inBubble(t, withPresence(meter), func(t *testing.T, b *broker) {
		h := hello{ID: "d", Username: "meters", Keepalive: 60}
		w := b.watchAll()
		c := b.connect(h)
		for range 3 {
			time.Sleep(9 * time.Second)
			require.NoError(t, c.Send(message("kwh/1", "", 0)))
		}
		time.Sleep(6 * time.Second)
		require.NoError(t, c.Send(ping, message("other", "", 0), message("kwh/denied", "", 0)))
		disconnect(t, c)
		time.Sleep(time.Minute) // being away is not held against it,
		b.connect(h)            // but coming back does not start the clock afresh
		w.expect("d online", "d offline disconnect", "d online")
		w.expect("d stale timeout")

		c = b.connect(h)
		time.Sleep(time.Minute)
		w.expect()
		require.NoError(t, c.Send(message("kwh/1", "", 0)))
		w.expect("d online")
		w.expect("d stale timeout")
		assert.Equal(t, []string{
			"data from 00:00:27 to 00:01:37, 10s of 10s, enforced false",
			"data from 00:02:37 to 00:02:47, 10s of 10s, enforced false",
		}, b.timeouts("d"))
	})
}

func TestStaleDeviceIsStillStaleAfterARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s, h := withPresence(meter), hello{ID: "d", Username: "meters"}
		s.Store = openStore(t)
		b := newBroker(t, s)
		b.connect(h)
		time.Sleep(11 * time.Second)
		b.crash()

		b = newBroker(t, s)
		b.connect(h)
		b.watchAll().expect("d stale timeout (retained)")
	})
}

func TestRuleCanDropADeviceWithoutData(t *testing.T) {
	strict := meter
	strict.Disconnect = true
	inBubble(t, withPresence(strict), func(t *testing.T, b *broker) {
		h := hello{ID: "d", Version: 5, Username: "meters", Will: "will"}
		w, wills := b.watchAll(), b.connect(hello{})
		require.NoError(t, wills.Subscribe("will", 0))
		requireGoodbye(t, b.connect(h), 5, packets.ErrAdministrativeAction)
		b.requireMessages(wills, "will", "d")
		w.expect("d online", "d offline timeout")

		c := b.connect(h)
		time.Sleep(9 * time.Second)
		require.NoError(t, c.Send(message("kwh/1", "", 0)))
		w.expect("d stale timeout", "d online")
		assert.Equal(t, []string{"data from 00:00:00 to 00:00:10, 10s of 10s, enforced true"}, b.timeouts("d"))
	})
}

func TestCountingDataAllocatesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		s := withPresence(meter)
		s.transport = "tcp"
		b := newBroker(t, s)
		require.NoError(t, b.connect(hello{ID: "d", Username: "meters"}).Ping())
		cl, _ := b.server.Clients.Get("d")
		pk := message("kwh/1", "", 0)
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = b.OnPublish(cl, pk) }))
	})
}

var battery = Rule{ClientID: "b*", WakeEvery: 10 * time.Minute, Grace: time.Minute}

func TestSleeperIsOverdueWhenItMissesItsWakeUp(t *testing.T) {
	inBubble(t, withPresence(battery), func(t *testing.T, b *broker) {
		w := b.watchAll()
		for range 2 {
			disconnect(t, b.connect(hello{ID: "b"}))
			time.Sleep(11*time.Minute - time.Second)
			w.expect("b online", "b sleeping disconnect")
		}
		w.expect("b overdue timeout")
		assert.Equal(t, []string{"wake from 00:10:59 to 00:21:59, 11m0s of 11m0s, enforced false"}, b.timeouts("b"))

		require.NoError(t, b.connect(hello{ID: "b"}).Close())
		time.Sleep(time.Hour)
		w.expect("b online", "b sleeping connection_lost", "b overdue timeout")
	})
}

func TestDowntimeIsNotHeldAgainstASleeper(t *testing.T) {
	for name, tc := range map[string]struct {
		downtimes []time.Duration // each after a minute of running
		overdue   string
	}{
		"before it is due":    {[]time.Duration{2 * time.Minute}, "00:13:00"},
		"twice":               {[]time.Duration{2 * time.Minute, 3 * time.Minute}, "00:16:00"},
		"when it was to wake": {[]time.Duration{time.Hour}, "01:12:00"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				s := withPresence(battery)
				s.Store = openStore(t)
				b := newBroker(t, s)
				disconnect(t, b.connect(hello{ID: "b"}))
				for _, downtime := range tc.downtimes {
					time.Sleep(time.Minute)
					b.stop()
					time.Sleep(downtime)
					b = newBroker(t, s)
				}
				b.watchAll().expect("b sleeping disconnect (retained)")
				time.Sleep(12 * time.Minute)
				require.Len(t, b.timeouts("b"), 1)
				assert.Contains(t, b.timeouts("b")[0], "wake from 00:00:00 to "+tc.overdue)
			})
		})
	}
}

func TestMaxSilenceOnlyTightens(t *testing.T) {
	rules := []Rule{{ClientID: "*", MaxSilence: 10 * time.Second}}
	inBubble(t, setup{Options: Options{Rules: rules}}, func(t *testing.T, b *broker) {
		b.connect(hello{ID: "short", Keepalive: 2})
		b.connect(hello{ID: "long", Keepalive: 60})
		b.connect(hello{ID: "none"})
		assert.EqualValues(t, 6, b.connect(hello{ID: "told", Version: 5}).Connack.Properties.ServerKeepAlive)
		for id, seconds := range map[string]time.Duration{"short": 3, "long": 10, "none": 10, "told": 10} {
			assert.Equal(t, seconds*time.Second, b.ended(id).Duration, id)
		}
	})
}

func TestNewRulesAreFairToConnectedDevices(t *testing.T) {
	inBubble(t, withPresence(meter), func(t *testing.T, b *broker) {
		b.connect(hello{ID: "old", Keepalive: 60})
		b.connect(hello{ID: "untold", Keepalive: 60, Version: 5})
		b.connect(hello{ID: "dry", Username: "meters"})
		time.Sleep(30 * time.Second)

		eased := meter
		eased.PublishEvery *= 2
		require.NoError(t, b.SetRules([]Rule{eased, {ClientID: "*ld", MaxSilence: 3 * time.Second}}))
		assert.Equal(t, 33*time.Second, b.ended("old").Duration)
		b.requireOpen("untold")
		dry, err := b.Device("dry")
		require.NoError(t, err)
		assert.Equal(t, storage.Stale, dry.State, "30 s is past the eased limit too")
	})
}

func TestNewRulesReachKnownDevices(t *testing.T) {
	inBubble(t, withPresence(battery, Rule{ClientID: "eased", MaxSilence: 8 * time.Second}), func(t *testing.T, b *broker) {
		for _, id := range []string{"b-sooner", "b-retired", "tool"} {
			disconnect(t, b.connect(hello{ID: id}))
		}
		b.connect(hello{ID: "eased", Keepalive: 600})
		b.connect(hello{ID: "meter", Username: "meters"})
		time.Sleep(5 * time.Second)

		require.ErrorContains(t, b.SetRules([]Rule{meter, {}}), "rule 2")
		require.NoError(t, b.SetRules([]Rule{
			meter, {ClientID: "b-sooner", WakeEvery: 10 * time.Second}, {ClientID: "tool", Ignore: true}, {ClientID: "*e*", Group: "e"},
		}))
		time.Sleep(10*time.Second + time.Millisecond)
		var got []string
		for _, d := range b.Devices() {
			got = append(got, fmt.Sprint(d.ClientID, " ", d.State, " ", d.Group))
		}
		assert.Equal(t, []string{"b-retired offline e", "b-sooner overdue e", "eased online e", "meter stale e"}, got)
		eased, err := b.Session("eased")
		require.NoError(t, err)
		assert.Equal(t, 15*time.Minute, eased.Timeout)
		assert.Equal(t, storage.KindWake, only[TimedOut](b.story("b-sooner"))[0].Kind)
	})
}

func TestNewRulesCapTheTimeoutThatWasSet(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		b.connect(hello{ID: "d", Keepalive: 10})
		require.NoError(t, b.SetTimeout("d", time.Hour))
		timeoutUnder := func(rules ...Rule) time.Duration {
			require.NoError(t, b.SetRules(rules))
			time.Sleep(time.Minute)
			s, err := b.Session("d")
			require.NoError(t, err)
			return s.Timeout
		}
		assert.Equal(t, time.Hour, timeoutUnder(Rule{ClientID: "*", MaxSilence: 2 * time.Hour}))
		assert.Equal(t, 5*time.Minute, timeoutUnder(Rule{ClientID: "*", MaxSilence: 5 * time.Minute}))
		assert.Equal(t, time.Hour, timeoutUnder())
	})
}
