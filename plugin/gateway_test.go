package plugin

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// zigbee gives each child a limit of 15 s.
var zigbee = Rule{ClientID: "gw", Children: "zigbee/+", PublishEvery: 10 * time.Second}

// relay publishes for some children, and returns once the broker has taken that in.
func relay(t *testing.T, gateway *client, names ...string) {
	t.Helper()
	for _, name := range names {
		require.NoError(t, gateway.Send(message("zigbee/"+name, "{}", 0)))
	}
	require.NoError(t, gateway.Ping())
}

// requireChildren checks all children, by id.
func (b *broker) requireChildren(want ...string) {
	b.t.Helper()
	synctest.Wait()
	var got []string
	for _, d := range b.Devices() {
		if d.Gateway != "" {
			got = append(got, strings.Join(strings.Fields(fmt.Sprint(d.ClientID, " ", d.State, " ", d.Reason, " ", d.Group)), " "))
		}
	}
	require.Equal(b.t, want, got)
}

// answers returns the analysis of the audit, once that has caught up.
func (b *broker) answers() analysis.Audit {
	time.Sleep(time.Second)
	return analysis.Of(b.opts.Store)
}

func (b *broker) why(id string) string {
	b.t.Helper()
	w, err := b.answers().Why(b.t.Context(), id)
	require.NoError(b.t, err)
	return strings.Join(w.Sentences(time.UTC), " ")
}

func (b *broker) uptime(id string) analysis.Uptime {
	b.t.Helper()
	u, err := b.answers().Uptime(b.t.Context(), id, storage.Window{})
	require.NoError(b.t, err)
	return u
}

func withAudit(t *testing.T, rules ...Rule) setup {
	s := withPresence(rules...)
	s.Store = openStore(t)
	return s
}

func TestEachTopicOfADeviceIsWatched(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t,
			Rule{ClientID: "d", PublishEvery: 10 * time.Second, Topic: "zigbee/a"},
			Rule{ClientID: "d", PublishEvery: 20 * time.Second, Topic: "zigbee/b"},
			Rule{ClientID: "*", PublishEvery: time.Second}) // a default, which those override
		b := newBroker(t, s)
		c := b.connect(hello{ID: "d"})
		for range 4 {
			time.Sleep(10 * time.Second)
			relay(t, c, "a")
		}
		assert.Contains(t, b.why("d"), "has published no data on zigbee/b since 00:00:00; its limit is 30")
		time.Sleep(20 * time.Second)
		relay(t, c, "b")
		assert.Contains(t, b.why("d"), "has published no data on zigbee/a since 00:00:40")
		assert.Len(t, b.timeouts("d"), 2)
		b.stop()

		b = newBroker(t, s)
		c = b.connect(hello{ID: "d"})
		relay(t, c, "b")
		assert.Contains(t, b.why("d"), "its data on zigbee/a has stopped")
		relay(t, c, "a")
		assert.Contains(t, b.why("d"), "has been online")
	})
}

func TestWhyTakesTheTimeoutThatExplainsTheState(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t, Rule{ClientID: "d", PublishEvery: 2 * time.Second, MaxSilence: 10 * time.Second})
		s.ObserveOnly = true
		b := newBroker(t, s)
		b.connect(hello{ID: "d"})
		time.Sleep(20 * time.Second)
		require.Len(t, b.timeouts("d"), 2)
		assert.Contains(t, b.why("d"), "has published no data since 00:00:00; its limit is 3")
	})
}

func TestDeadChildBehindALiveGateway(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		b := newBroker(t, withAudit(t, zigbee))
		gw := b.connect(hello{ID: "gw", Keepalive: 60})
		for i := range 6 {
			if i < 3 {
				relay(t, gw, "freezer")
			}
			relay(t, gw, "lamp", "door")
			time.Sleep(10 * time.Second)
		}
		b.requireChildren("gw/door online", "gw/freezer offline timeout", "gw/lamp online")
		assert.Equal(t, []string{"data from 00:00:20 to 00:00:35, 15s of 15s, enforced false"}, b.timeouts("gw/freezer"))
		assert.Empty(t, b.timeouts("gw"))
		relay(t, gw, "freezer", "lamp", "door")
		assert.Equal(t, 40*time.Second, b.uptime("gw/freezer").Down)
		assert.Contains(t, b.why("gw/freezer"), "It is a child of the gateway gw. Its limit is 15")

		time.Sleep(20 * time.Second)
		require.NoError(t, gw.Ping())
		assert.Contains(t, b.why("gw/freezer"), "published nothing on zigbee/freezer within its limit")
	})
}

func TestChildrenOfASilentGatewayAreNotBlamed(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		b := newBroker(t, withAudit(t, zigbee, Rule{ClientID: "gw/a", Group: "elsewhere"}))
		gw := b.connect(hello{ID: "gw", Keepalive: 60})
		relay(t, gw, "dead")
		for range 3 {
			relay(t, gw, "a", "b", "c")
			time.Sleep(10 * time.Second)
		}
		time.Sleep(5 * time.Minute)
		b.requireChildren("gw/a offline gateway elsewhere", "gw/b offline gateway", "gw/c offline gateway", "gw/dead offline timeout")
		assert.Empty(t, b.timeouts("gw/a"))
		assert.Contains(t, b.why("gw/a"), "The gateway went at 00:01:50")
		problems, err := b.opts.Store.Devices(t.Context(), storage.DeviceQuery{ProblemsOnly: true})
		require.NoError(t, err)
		assert.Len(t, problems.Devices, 2, "the gateway, and the child that was dead before")
		incidents, err := b.answers().Incidents(t.Context(), analysis.IncidentQuery{OpenOnly: true})
		require.NoError(t, err)
		require.Len(t, incidents, 1)
		assert.Subset(t, incidents[0].Missing, []string{"gw", "gw/a", "gw/b", "gw/c"})
		then, err := b.answers().WhyAt(t.Context(), "gw/b", time.Now().Add(-time.Minute))
		require.NoError(t, err)
		assert.Contains(t, strings.Join(then.Sentences(time.UTC), " "), "The gateway went at 00:01:50")

		gw = b.connect(hello{ID: "gw", Keepalive: 60})
		time.Sleep(14 * time.Second)
		b.requireChildren("gw/a online elsewhere", "gw/b online", "gw/c online", "gw/dead offline timeout")
		relay(t, gw, "a", "b")
		time.Sleep(2 * time.Second)
		b.requireChildren("gw/a online elsewhere", "gw/b online", "gw/c offline timeout", "gw/dead offline timeout")
		u := b.uptime("gw/a")
		assert.Zero(t, u.Down)
		assert.Zero(t, u.Outages)
		assert.Less(t, u.Up, 3*time.Minute)
		assert.Greater(t, b.uptime("gw/dead").Down, 5*time.Minute)
	})
}

func TestOnlyChildOfAQuietGatewayTimesOutOnTime(t *testing.T) {
	inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
		relay(t, b.connect(hello{ID: "gw", Keepalive: 600}), "a")
		time.Sleep(16 * time.Second)
		b.requireChildren("gw/a offline timeout")
	})
}

// requireOneIncident checks that a gateway's death is one incident, and no fault of its children.
func (b *broker) requireOneIncident(children ...string) {
	b.t.Helper()
	incidents, err := analysis.Of(b.opts.Store).Incidents(b.t.Context(), analysis.IncidentQuery{OpenOnly: true})
	require.NoError(b.t, err)
	require.Len(b.t, incidents, 1)
	assert.ElementsMatch(b.t, append(children, "gw"), incidents[0].Missing)
	for _, id := range children {
		u, err := analysis.Of(b.opts.Store).Uptime(b.t.Context(), id, storage.Window{})
		require.NoError(b.t, err)
		assert.Zero(b.t, u.Down)
		assert.Zero(b.t, u.Outages)
	}
}

func TestFewChildrenAreExcusedOnceTheirGatewayIsFoundDead(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		b := newBroker(t, withAudit(t, zigbee, Rule{ClientID: "gw/a", Group: "elsewhere"}))
		relay(t, b.connect(hello{ID: "gw", Keepalive: 60}), "a", "b")
		time.Sleep(16 * time.Second)
		b.requireChildren("gw/a offline timeout elsewhere", "gw/b offline timeout")
		time.Sleep(5 * time.Minute)
		b.requireChildren("gw/a offline gateway elsewhere", "gw/b offline gateway")
		b.requireOneIncident("gw/a", "gw/b")
		assert.Contains(t, b.why("gw/a"), "The gateway went at 00:01:30")

		gw := b.connect(hello{ID: "gw", Keepalive: 60})
		time.Sleep(14 * time.Second)
		relay(t, gw, "a")
		time.Sleep(2 * time.Second)
		b.requireChildren("gw/a online elsewhere", "gw/b offline timeout")
	})
}

func TestChildIsExcusedOnlyIfItsGatewayWasDead(t *testing.T) {
	replace := func(_ *testing.T, b *broker, _ *client) { b.connect(hello{ID: "gw"}) }
	for name, c := range map[string]struct {
		quiet time.Duration
		then  func(*testing.T, *broker, *client)
		want  string
	}{
		"heard again":             {20 * time.Second, func(t *testing.T, _ *broker, gw *client) { relay(t, gw); time.Sleep(time.Hour) }, "gw/a offline timeout"},
		"left in good order":      {70 * time.Second, func(t *testing.T, _ *broker, gw *client) { disconnect(t, gw) }, "gw/a offline timeout"},
		"replaced while lively":   {20 * time.Second, replace, "gw/a offline timeout"},
		"back after missed pings": {70 * time.Second, replace, "gw/a online"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
				gw := b.connect(hello{ID: "gw", Keepalive: 60})
				relay(t, gw, "a")
				time.Sleep(c.quiet)
				c.then(t, b, gw)
				b.requireChildren(c.want)
			})
		})
	}
}

func TestChildrenOfAGatewayWithoutKeepaliveAreExcusedWhenProbesFindItDead(t *testing.T) {
	for quiet, want := range map[time.Duration]string{150 * time.Second: "offline gateway", time.Hour: "offline timeout"} {
		onFakeClock(t, func(t *testing.T) {
			b := newBroker(t, withAudit(t, zigbee))
			gw := b.connect(hello{ID: "gw"})
			relay(t, gw, "a", "b", "c")
			time.Sleep(quiet)
			gw.Close()
			time.Sleep(time.Second)
			b.requireChildren("gw/a "+want, "gw/b "+want, "gw/c "+want)
			if quiet < time.Hour {
				b.requireOneIncident("gw/a", "gw/b", "gw/c")
			}
		})
	}
}

func TestReturnOfAGatewayIsNotHearingFromItsChild(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t, zigbee)
		b := newBroker(t, s)
		requireLastSeen := func(want time.Time) {
			t.Helper()
			time.Sleep(time.Second)
			d, err := s.Store.Device(t.Context(), "gw/a")
			require.NoError(t, err)
			require.WithinDuration(t, want, d.LastSeenAt, time.Millisecond)
		}
		gw, heard := b.connect(hello{ID: "gw"}), time.Now()
		relay(t, gw, "a")
		disconnect(t, gw)
		time.Sleep(time.Minute)
		b.connect(hello{ID: "gw"})
		requireLastSeen(heard)

		b.crash()
		b = newBroker(t, s)
		requireLastSeen(heard)
		gw = b.connect(hello{ID: "gw"})
		requireLastSeen(heard)
		heard = time.Now()
		relay(t, gw, "a")
		requireLastSeen(heard)
	})
}

func TestManyChildrenFollowTheirGatewayInSteps(t *testing.T) {
	const children = 1000
	inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
		b.unsubscribe()
		online := func() int {
			synctest.Wait()
			return b.Stats().Devices[storage.Online]
		}
		gw := b.connect(hello{ID: "gw"})
		for i := range children {
			relay(t, gw, fmt.Sprint(i))
		}
		disconnect(t, gw)
		assert.Greater(t, online(), children/2, "the mutex is free before all have gone")
		time.Sleep(time.Second)
		assert.Zero(t, online())

		for range 3 { // each before the children have caught up with the last
			gw = b.connect(hello{ID: "gw"})
			time.Sleep(2 * time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		assert.Equal(t, 1+children, online())
		relay(t, gw, "0")
		time.Sleep(6 * time.Second)
		relay(t, gw)
		time.Sleep(time.Second)
		assert.Equal(t, 2, online())
	})
}

func TestDeadGatewayIsOneIncidentAmongBrokers(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, Rule{ClientID: "gw", Children: "zigbee/+", PublishEvery: time.Second})
		relay(t, a.connect(hello{ID: "gw", Keepalive: 600}), "x", "y")
		for _, id := range []string{"gw/x", "gw/y"} {
			b.awaitDevice(id, func(d storage.Device) bool { return d.Reason == storage.EndTimeout })
		}
		require.NoError(t, a.SetTimeout("gw", time.Second))
		for _, id := range []string{"gw/x", "gw/y"} {
			b.awaitDevice(id, func(d storage.Device) bool { return d.Reason == storage.EndGateway })
		}
		b.awaitState("gw", storage.Offline, "a")
		b.requireOneIncident("gw/x", "gw/y")
	})
}

func TestGatewayThatKeepsReconnectingHidesNoDeadChild(t *testing.T) {
	for name, leave := range map[string]func(*testing.T, *client){"in good order": disconnect, "taken over": func(*testing.T, *client) {}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
				for i := range 9 {
					gw := b.connect(hello{ID: "gw"})
					if i == 0 {
						relay(t, gw, "dead")
					}
					if i%2 == 0 {
						relay(t, gw, "live")
					}
					time.Sleep(4 * time.Second)
					leave(t, gw)
				}
				b.connect(hello{ID: "gw"})
				b.requireChildren("gw/dead offline timeout", "gw/live online")
				assert.Equal(t, []string{"data from 00:00:00 to 00:00:30, 30s of 15s, enforced false"}, b.timeouts("gw/dead"))
				live, err := b.Device("gw/live")
				require.NoError(t, err)
				assert.False(t, live.Flapping)
			})
		})
	}
}

func TestChildrenSurviveRestartsAndCrashes(t *testing.T) {
	for name, end := range map[string]func(*broker){"stop": (*broker).stop, "crash": (*broker).crash} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				s := withAudit(t, zigbee)
				b := newBroker(t, s)
				gw := b.connect(hello{ID: "gw"})
				relay(t, gw, "dead")
				time.Sleep(16 * time.Second)
				relay(t, gw, "live", "dying")
				end(b)

				b = newBroker(t, s)
				time.Sleep(3 * time.Minute)
				b.requireChildren("gw/dead offline timeout", "gw/dying offline gateway", "gw/live offline gateway")
				gw = b.connect(hello{ID: "gw"})
				time.Sleep(14 * time.Second)
				relay(t, gw, "live")
				time.Sleep(2 * time.Second)
				b.requireChildren("gw/dead offline timeout", "gw/dying offline timeout", "gw/live online")
				assert.Zero(t, b.uptime("gw/live").Down)

				disconnect(t, gw)
				require.NoError(t, b.Forget("gw"))
				b.requireChildren()
			})
		})
	}
}

func TestChildrenFollowTheirGatewayToAnotherBroker(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, Rule{ClientID: "gw", Children: "zigbee/+", PublishEvery: time.Hour})
		relay(t, a.connect(hello{ID: "gw"}), "x")
		b.awaitState("gw/x", storage.Online, "a")
		moved := b.connect(hello{ID: "gw"})
		a.awaitState("gw/x", storage.Online, "b")
		disconnect(t, moved)
		a.awaitDevice("gw/x", func(d storage.Device) bool { return d.Reason == storage.EndGateway && d.Gateway == "gw" })
		a.connect(hello{ID: "gw"})
		b.awaitState("gw/x", storage.Online, "a")

		require.NoError(t, a.SetRules([]Rule{{ClientID: "gw", Children: "zigbee/+", PublishEvery: 10 * time.Millisecond}}))
		b.awaitDevice("gw/x", func(d storage.Device) bool { return d.Reason == storage.EndTimeout })
		eventually(t, "each session of the child has ended", func() bool {
			return len(rows(t, a.opts.Store.Sessions(t.Context(), storage.SessionQuery{ClientID: "gw/x", OpenOnly: true}))) == 0
		})
		assert.Contains(t, b.why("gw/x"), "published nothing on zigbee/x")
		_, err := analysis.Of(a.opts.Store).Incidents(t.Context(), analysis.IncidentQuery{})
		require.NoError(t, err)
	})
}

func TestRulesNameAChildAndCanBeReloaded(t *testing.T) {
	site := Rule{ClientID: "gw*", Group: "site"}
	inBubble(t, withPresence(zigbee, site, Rule{ClientID: "gw/slow", PublishEvery: time.Hour}, Rule{ClientID: "*/tool", Ignore: true}), func(t *testing.T, b *broker) {
		gw := b.connect(hello{ID: "gw"})
		relay(t, gw, "a", "slow", "tool")
		time.Sleep(time.Minute)
		relay(t, gw, "b", "c")
		b.requireChildren("gw/a offline timeout site", "gw/b online site", "gw/c online site", "gw/slow online site")

		require.NoError(t, b.SetRules([]Rule{zigbee, {ClientID: "gw/b", Ignore: true}, {ClientID: "gw/c", Group: "cellar"}}))
		time.Sleep(time.Second)
		relay(t, gw, "b", "tool")
		b.requireChildren("gw/a offline timeout", "gw/c online cellar", "gw/slow offline timeout", "gw/tool online")

		require.NoError(t, b.SetRules([]Rule{zigbee}))
		b.requireChildren("gw/a offline timeout", "gw/b online", "gw/c online", "gw/slow offline timeout", "gw/tool online")

		require.NoError(t, b.SetRules(nil))
		relay(t, gw, "c")
		b.requireChildren()
		assert.Len(t, b.Devices(), 1)

		disconnect(t, gw)
		require.NoError(t, b.SetRules([]Rule{zigbee}))
		b.requireChildren("gw/a offline timeout", "gw/b offline gateway", "gw/c offline gateway", "gw/slow offline timeout", "gw/tool offline gateway")
	})
}

func TestClientKeepsAnIDThatAChildWouldHave(t *testing.T) {
	inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
		gw := b.connect(hello{ID: "gw"})
		relay(t, gw, "a")
		own := b.connect(hello{ID: "gw/a"})
		time.Sleep(time.Minute)
		assert.Empty(t, b.timeouts("gw/a"))
		disconnect(t, own)
		relay(t, gw, "a")
		d, err := b.Device("gw/a")
		require.NoError(t, err)
		assert.Equal(t, storage.Offline, d.State, "the gateway does not hide that it is gone")
		assert.EqualValues(t, 1, b.Stats().UnwatchedChildMessages)

		require.NoError(t, b.Forget("gw/a"))
		relay(t, gw, "a")
		b.requireChildren("gw/a online")
	})
}

func TestWhatIsNoSignOfAChild(t *testing.T) {
	inBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
		gw := b.connect(hello{ID: "gw", Will: "zigbee/will"})
		erasure, retained := message("zigbee/erased", "", 0), message("zigbee/retained", "21", 0)
		erasure.FixedHeader.Retain, retained.FixedHeader.Retain = true, true
		require.NoError(t, gw.Send(erasure, retained))
		relay(t, gw, "denied", "a/b", "", "bell\a", strings.Repeat("x", 257))
		relay(t, b.connect(hello{ID: "other"}), "command")
		require.NoError(t, b.Kick("gw"))
		b.requireChildren("gw/retained offline gateway")
		assert.EqualValues(t, 3, b.Stats().UnwatchedChildMessages)
	})
}

func TestChildrenAreBounded(t *testing.T) {
	inStockBubble(t, withPresence(zigbee), func(t *testing.T, b *broker) {
		b.unsubscribe()
		b.connect(hello{ID: "gw"})
		cl, _ := b.server.Clients.Get("gw")
		for i := range presence.MaxChildren + 5 {
			_, err := b.OnPublish(cl, message(fmt.Sprint("zigbee/", i), "{}", 0))
			require.NoError(t, err)
		}
		stats := b.Stats()
		assert.Equal(t, 1+presence.MaxChildren, stats.Devices[storage.Online])
		assert.EqualValues(t, 5, stats.UnwatchedChildMessages)

		known, refused := message("zigbee/0", "{}", 0), message(fmt.Sprint("zigbee/", presence.MaxChildren), "{}", 0)
		b.line.Lock() // which neither needs
		defer b.line.Unlock()
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, _ = b.OnPublish(cl, known)
			_, _ = b.OnPublish(cl, refused)
		}))
	})
}

// These are the rules of docs/gateways.md, with seconds for hours, and the topics
// that Zigbee2MQTT publishes.
func TestZigbee2MQTTRecipe(t *testing.T) {
	recipe := []Rule{
		{ClientID: "z2m", Children: "zigbee2mqtt/+", PublishEvery: 2 * time.Second},
		{ClientID: "z2m", Children: "zigbee2mqtt/+/+", PublishEvery: 2 * time.Second},
		{ClientID: "z2m/bridge/*", Ignore: true},
		{ClientID: "z2m/*/availability", Ignore: true},
		{ClientID: "z2m/*/action", Ignore: true},
	}
	for rules, want := range map[int][]string{
		1:           {"z2m/freezer offline timeout", "z2m/lamp online"},
		len(recipe): {"z2m/freezer offline timeout", "z2m/hall/door online", "z2m/lamp online"},
	} {
		inBubble(t, withPresence(recipe[:rules]...), func(t *testing.T, b *broker) {
			z2m, home := b.connect(hello{ID: "z2m"}), b.connect(hello{ID: "home"})
			publish := func(c *client, topics string) {
				for name := range strings.FieldsSeq(topics) {
					require.NoError(t, c.Send(message("zigbee2mqtt/"+name, "{}", 0)))
				}
			}
			publish(z2m, "freezer")
			for range 4 {
				time.Sleep(time.Second)
				publish(z2m, "bridge/state bridge/devices bridge/logging bridge/response/device/rename")
				publish(z2m, "lamp lamp/action hall/door hall/door/availability freezer/availability")
				publish(home, "freezer/set freezer/get hall/door/set")
			}
			b.requireChildren(want...)
		})
	}
}

func TestInventoryListsChildren(t *testing.T) {
	listed, err := inventory.Read(strings.NewReader("client_id,name,group\ngw/a,Freezer,cellar\ngw/b,Lamp,\n"))
	require.NoError(t, err)
	onFakeClock(t, func(t *testing.T) {
		s := withAudit(t, zigbee)
		s.Inventory = listed
		b := newBroker(t, s)
		gw := b.connect(hello{ID: "gw"})
		relay(t, gw, "a", "unlisted")
		b.requireChildren("gw/a online cellar", "gw/unlisted online")
		disconnect(t, gw)
		require.NoError(t, b.Forget("gw"))
		b.requireChildren("gw/a offline gateway cellar")
		missing, err := b.Device("gw/b")
		require.NoError(t, err)
		assert.Equal(t, storage.NeverSeen, missing.State)
		assert.Contains(t, b.why("gw/b"), "check that a children rule matches")
	})
}

func TestChildrenCountTowardsTheLimitOnDevices(t *testing.T) {
	s := withPresence(zigbee)
	s.Presence.MaxDevices = 3
	inBubble(t, s, func(t *testing.T, b *broker) {
		disconnect(t, b.connect(hello{ID: "gone"}))
		gw := b.connect(hello{ID: "gw"})
		relay(t, gw, "a", "b")
		b.requireChildren("gw/a online")
		require.NoError(t, b.Forget("gone"))
		relay(t, gw, "b")
		b.requireChildren("gw/a online", "gw/b online")
	})
}
