package triage

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	lost   = storage.EndConnectionLost
)

func TestDeviceIsToldAfterItsHoldDownAndResolvedOnce(t *testing.T) {
	w := newWorld(t)
	w.names["depot-1"] = "Kühlraum 2"
	w.timeOut(epoch.Add(-minute), "depot-1")
	w.hears(holdDown)
	w.hears(second, "Kühlraum 2 (depot-1) at depot is offline, since 02:59 UTC (3 min ago). It went silent, and timed out.")
	w.hears(hour)
	w.connect("depot-1")
	w.hears(second, "Kühlraum 2 (depot-1) at depot is back, after 63 min.")
	assert.Equal(t, "https://example.com/kw/#/device?id=depot-1", w.alerts[0].Link)

	w.hears(2 * hour)
	assert.Empty(t, w.problems)
	assert.Zero(t, w.Next(), "nothing is left to wake for")
}

func TestBlipsAreNeverTold(t *testing.T) {
	w := newWorld(t)
	site := numbered("depot-", 1, 20)
	for range 5 {
		w.leave(lost, site...)
		w.pass(holdDown - second)
		w.connect(site...)
	}
	w.leave(lost, "other")
	w.hears(hour)
}

func TestStallDoesNotCountTowardsAHoldDown(t *testing.T) {
	w := newWorld(t)
	w.leave(lost, "back", "gone")
	w.pass(minute)
	w.now = w.now.Add(10 * minute)
	w.Stalled(storage.Stall{EndedAt: w.now, Duration: 10 * minute})
	w.hears(minute - second)
	w.connect("back")
	w.pass(2 * second)
	require.Len(t, w.alerts, 1)
	assert.Equal(t, "gone", w.alerts[0].ClientID)
}

func TestWavesOfOneOutageAreOneAlert(t *testing.T) {
	w := newWorld(t)
	w.pass(15 * second)
	w.timeOut(epoch, numbered("depot-", 1, 4)...)
	w.hears(holdDown+second, "depot: 4 devices went silent together at 03:00 UTC (2 min ago): depot-1, depot-2, depot-3 and 1 more.")
	w.pass(5 * minute)
	w.timeOut(epoch.Add(-minute), "depot-5")
	w.restart(second)
	w.pass(10 * minute)
	w.timeOut(epoch.Add(-5*minute), numbered("depot-", 6, 9)...)
	w.hears(10 * minute)
	assert.Equal(t, numbered("depot-", 1, 9), w.alerts[0].Devices)
	assert.Equal(t, storage.AlertIncident, w.alerts[0].Kind)
	assert.Equal(t, "https://example.com/kw/#/incident?id=1", w.alerts[0].Link)

	w.timeOut(w.now.Add(-minute), "depot-10") // which was alive long after
	w.hears(holdDown+second, "depot-10 at depot is offline, since 03:26 UTC (3 min ago). It went silent, and timed out.")
	w.connect(numbered("depot-", 1, 9)...)
	w.hears(second, "depot: all 9 devices are back, after 29 min.")
}

func TestIncidentTakesOverTheDevicesThatWereToldAlone(t *testing.T) {
	w := newWorld(t)
	w.pass(15 * second)
	w.timeOut(epoch, "depot-1")
	w.hears(15*minute, "depot-1 at depot is offline, since 03:00 UTC (2 min ago). It went silent, and timed out.")
	w.timeOut(epoch, "depot-2", "depot-3")
	w.hears(holdDown+second,
		"depot: 3 devices went silent together at 03:00 UTC (17 min ago): depot-1, depot-2, depot-3.",
		"depot-1 at depot: still away, and moved to the alert about its site, after 17 min.")
	w.restart(second)
	w.connect(numbered("depot-", 1, 3)...)
	w.hears(hour, "depot: all 3 devices are back, after 17 min.")
}

func TestStragglersGetAlertsOfTheirOwn(t *testing.T) {
	w := newWorld(t)
	w.leave(lost, numbered("depot-", 1, 9)...)
	w.hears(10*minute, "depot: 9 devices lost their connections together at 03:00 UTC (2 min ago): depot-1, depot-2, depot-3 and 6 more.")
	w.connect(numbered("depot-", 1, 7)...)
	w.hears(minute)
	w.connect("depot-8")
	w.hears(holdDown)
	w.hears(hour,
		"depot: 8 of 9 devices are back, after 11 min. Still away: depot-9.",
		"depot-9 at depot is offline, since 03:00 UTC (13 min ago). The others that went with it are back.")
}

func TestEntryForIncidentsAloneKeepsOneOpenForItsStragglers(t *testing.T) {
	w := newWorld(t, storage.AlertIncident)
	w.timeOut(epoch, "depot-1")
	w.hears(10 * minute)
	w.timeOut(epoch, "depot-2", "depot-3")
	w.pass(10 * minute)
	w.connect("depot-1", "depot-2")
	w.pass(hour)
	require.Len(t, w.alerts, 1)
	assert.Equal(t, numbered("depot-", 1, 3), w.open()[0].Devices)
}

func TestEntryWithoutIncidentsStillGetsOneAlertForASite(t *testing.T) {
	w := newWorld(t, storage.AlertOffline)
	w.leave(lost, numbered("depot-", 1, 5)...)
	w.pass(hour)
	require.Len(t, w.alerts, 1)
	assert.Equal(t, storage.AlertOffline, w.alerts[0].Kind)
}

func TestSiteBehindAGatewayIsToldAsThatGateway(t *testing.T) {
	w := newWorld(t)
	children := numbered("depot-gw/", 1, 50)
	w.pass(30 * second)
	w.timeOut(epoch, children[:5]...) // sooner than the gateway does
	w.pass(minute)
	w.timeOut(epoch, "depot-gw")
	w.leave(storage.EndGateway, children[5:]...)
	w.hears(10*minute, "Gateway depot-gw at depot is offline, since 03:00 UTC (4 min ago), with 50 devices behind it. It went silent, and timed out.")
	assert.Equal(t, "depot-gw", w.alerts[0].ClientID)
	assert.Len(t, w.alerts[0].Devices, 51)

	w.connect("depot-gw")
	w.connect(children[1:]...)
	w.hears(hour,
		"Gateway depot-gw at depot: 50 of 51 devices are back, after 12 min. Still away: depot-gw/1.",
		"depot-gw/1 at depot is offline, since 03:00 UTC (14 min ago). The others that went with it are back.")
}

func TestChildrenOfAGatewayThatIsNotSelectedAreStillOneAlert(t *testing.T) {
	w := newWorld(t)
	w.config.Selects = func(d storage.Device) bool { return d.Gateway != "" }
	w.Desk = New(w.config)
	w.leave(lost, "gw")
	w.leave(storage.EndGateway, "gw/a", "gw/b")
	w.hears(hour, "Gateway gw is offline, since 03:00 UTC (2 min ago), with 2 devices behind it.")
}

func TestChildrenThatFallSilentTogetherBehindALiveGatewayAreOneAlert(t *testing.T) {
	w := newWorld(t)
	w.timeOut(epoch, numbered("depot-gw/", 1, 5)...)
	w.pass(hour)
	require.Len(t, w.alerts, 1)
	assert.Equal(t, storage.AlertIncident, w.alerts[0].Kind)
}

func TestStormIsFoldedAndNobodyIsLeftOut(t *testing.T) {
	w := newWorld(t)
	w.leave(lost, numbered("a", 1, 40)...)
	w.hears(holdDown+second, "40 devices are offline, the first since 03:00 UTC (2 min ago): a1, a10, a11 and 37 more.")

	for _, id := range numbered("b", 1, 600) {
		w.leave(lost, id)
		w.pass(second)
	}
	w.pass(hour)
	told := 0
	for _, a := range w.alerts {
		told += len(a.Devices)
	}
	assert.Equal(t, 640, told)
	assert.Less(t, len(w.alerts), 35)

	w.said = nil
	w.leave(lost, "c")
	w.pass(holdDown + second)
	assert.Len(t, w.said, 1, "after the storm, alerts are prompt again")
}

func TestMoreThanAHundredSitesAreASummary(t *testing.T) {
	for sites, alerts := range map[int]int{100: 100, 101: 1} {
		w := newWorld(t)
		for _, site := range numbered("site", 1, sites) {
			w.leave(lost, numbered(site+"-", 1, 3)...)
		}
		w.pass(hour)
		assert.Len(t, w.alerts, alerts)
	}
}

func TestDeviceThatKeepsFailingIsNotToldEachTime(t *testing.T) {
	w := newWorld(t)
	for range 100 {
		w.leave(lost, "a")
		w.pass(3 * minute)
		w.connect("a")
		w.pass(minute)
	}
	assert.Len(t, w.alerts, 2)
	w.pass(3*minute + second)
	assert.Empty(t, w.open())
}

func TestFlappingIsToldOnce(t *testing.T) {
	w := newWorld(t)
	w.change([]string{"a"}, func(d *storage.Device) { d.State, d.Flapping = storage.Online, true })
	for range 50 {
		w.leave(lost, "a")
		w.pass(50 * second)
		w.connect("a")
		w.pass(second / 10)
	}
	w.hears(0, "a keeps losing its connection, since 03:00 UTC (3 min ago).")
	w.change([]string{"a"}, func(d *storage.Device) { d.Flapping = false })
	w.hears(second, "a is steady again, after 42 min.")
}

func TestRestartTellsOnlyOfThoseThatStayAway(t *testing.T) {
	w := newWorld(t)
	site := numbered("depot-", 1, 9)
	w.connect(site...)
	w.leave(lost, "told")
	w.change([]string{"dry"}, func(d *storage.Device) { d.State = storage.Stale })
	w.pass(10 * minute)
	w.said = nil
	w.leave(lost, "blip")
	w.restart(hour)
	w.pass(holdDown - second)
	w.connect("blip")
	w.connect(site[1:]...)
	w.change([]string{"dry"}, func(d *storage.Device) { d.State = storage.Stale })
	w.hears(hour, "depot-1 at depot is offline, since 03:10 UTC (62 min ago). It has not come back since the broker was stopped.")
	w.connect("told", "dry")
	w.pass(second)
	assert.ElementsMatch(t, []string{"told is back, after 2.2 h.", "dry sends data again, after 2.2 h."}, w.said)
}

func TestAlertThatWasDueAtACrashFiresAtOnce(t *testing.T) {
	w := newWorld(t)
	w.leave(lost, "a")
	w.pass(holdDown + Gather/2)
	w.restart(second)
	w.hears(Gather, "a is offline, since 03:00 UTC (2 min ago). Its connection was closed without a goodbye.")
}

func TestForgettingAndClosingResolve(t *testing.T) {
	w := newWorld(t)
	site := numbered("depot-", 1, 3)
	w.leave(lost, append(site, "a")...)
	w.pass(10 * minute)
	w.said = nil
	w.Forget("a", w.now)
	w.hears(second, "a: forgotten, after 10 min.")
	w.Dismiss(site, w.now, w.now)
	w.hears(hour, "depot: closed by an operator, after 10 min.")

	w.connect("depot-1")
	w.leave(lost, "depot-1")
	w.Dismiss(site, epoch.Add(10*minute), w.now)
	w.pass(hour)
	assert.Len(t, w.open(), 1, "a later absence is a new problem")
}

func TestWhatIsStillWrongAfterAMuteIsToldThen(t *testing.T) {
	w := newWorld(t)
	w.muted["depot"] = true
	w.leave(lost, numbered("depot-", 1, 5)...)
	w.hears(hour)
	w.connect("depot-4", "depot-5")
	w.muted["depot"] = false
	w.Unmuted(w.now)
	w.hears(second, "depot: 3 devices lost their connections together at 03:00 UTC (60 min ago): depot-1, depot-2, depot-3.")
}

func TestRefusalIsToldInPlaceOfTheAbsence(t *testing.T) {
	w := newWorld(t)
	refuse := func(id string) {
		w.Refused(w.devices[id], storage.Refusal{Tally: storage.Tally{LastAt: w.now, RemoteAddr: "10.0.0.7:5"}, Reason: storage.RefusedPassword}, w.now)
	}
	w.connect("connected")
	w.leave(lost, "a")
	w.pass(minute)
	refuse("a")
	refuse("connected") // which must have been someone else
	w.hears(minute+second, "a is being refused, since 03:01 UTC (60 s ago). It tries from 10.0.0.7, and the reason is: password.")
	w.restart(second)
	w.connect("connected")
	w.hears(10 * minute)
	w.hears(10*minute,
		"a: no longer trying to connect, after 16 min.",
		"a is offline, since 03:00 UTC (17 min ago). Its connection was closed without a goodbye.")
}

func TestTroublesOfABroker(t *testing.T) {
	w := newWorld(t)
	failing := []Trouble{{Key: "failing/a", Text: "It fails", Label: "The failure", Since: w.now}}
	w.Troubles("failing/", failing, w.now)
	w.Trouble(Trouble{Key: "stall/1", Since: epoch.Add(-minute), Until: epoch}, w.now)
	w.Trouble(Trouble{Key: "crash/1", Text: "It crashed", Label: "The outage", Since: epoch.Add(-5 * second), Until: epoch, Sudden: true}, w.now)
	w.hears(second, "It crashed at 02:59 UTC (5 s ago).", "The outage is over, after 5 s.")
	w.hears(holdDown, "It fails at 03:00 UTC (2 min ago).")
	w.restart(minute)
	w.Troubles("failing/", failing, w.now)
	w.hears(10 * minute)
	w.Troubles("failing/", nil, w.now)
	w.hears(second, "The failure is over, after 13 min.")
	assert.Empty(t, w.problems)
}

func TestClientIDStaysShortText(t *testing.T) {
	w := newWorld(t)
	w.leave(lost, "a\r\nBcc: x&y\x1b", strings.Repeat("\x01", 60_000))
	for _, id := range numbered("depot-", 1, 3) {
		w.names[id+strings.Repeat("\x01", 999)] = strings.Repeat("\x02", 999)
		w.leave(lost, id+strings.Repeat("\x01", 999))
	}
	w.pass(hour)
	require.Len(t, w.alerts, 3)
	for _, a := range w.alerts {
		assert.NotRegexp(t, `[[:cntrl:]]`, a.Text+a.Link+a.Key)
		assert.Less(t, max(len(a.Text), len(a.Key), len(a.Link)), 2048)
	}
}
