package dashboard_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

// A history writes what an earlier broker saw. Its times are how long ago.
type history struct {
	run *storage.Run
	now time.Time
}

// session records one, and leaves its device in state.
func (h *history) session(id string, from, to time.Duration, reason storage.EndReason, state storage.State, edits ...func(*storage.Session)) {
	word, _, _ := strings.Cut(id, "-")
	s := storage.Session{
		ID: h.run.NextSessionID(), ClientID: id, Group: groups[word], Username: "field", Listener: "tcp", Protocol: storage.MQTT311,
		Keepalive: 10 * time.Second, Timeout: 15 * time.Second, LastPacket: "PUBLISH",
		ConnectedAt: h.now.Add(-from), LastSeenAt: h.now.Add(-to), EndedAt: h.now.Add(-to), Duration: from - to, EndReason: reason,
	}
	s.RemoteAddr = fmt.Sprintf("10.0.4.%d:%d", s.ID%250+1, 40000+s.ID%9973)
	for _, edit := range edits {
		edit(&s)
	}
	switch {
	case word == "soil":
		s.Sleep = 90 * time.Minute
	case reason == storage.EndTimeout:
		s.LastSeenAt = s.EndedAt.Add(-s.Timeout)
		h.run.TimedOut(storage.Timeout{
			SessionID: s.ID, ClientID: id, RemoteAddr: s.RemoteAddr, Kind: storage.KindKeepalive, Limit: s.Timeout, Silence: s.Timeout,
			LastPacket: s.LastPacket, LastSeenAt: s.LastSeenAt, TimedOutAt: s.EndedAt, Enforced: true,
		})
	}
	h.run.Ended(s)
	h.run.DeviceChanged(storage.Device{
		ClientID: id, Group: s.Group, State: state, Reason: reason, Since: s.EndedAt, Seq: s.ID,
		SessionID: s.ID, Username: s.Username, RemoteAddr: s.RemoteAddr, LastSeenAt: s.LastSeenAt,
	})
}

// outage has n devices go silent together, and stay away.
func (h *history) outage(word string, n int, ago time.Duration) {
	for i := range n {
		h.session(fmt.Sprintf("%s-%03d", word, i), ago+time.Hour, ago, storage.EndTimeout, storage.Offline)
	}
}

// Ids that differ only at their ends.
const urnA, urnB = "urn:dev:mac:0024befffe804ff1", "urn:dev:mac:0024befffe804ff2"

// newFleet returns a site with a day of history: 128 devices online, 2 stale, 11 sleeping,
// 1 overdue, 1 never seen, 1 that said goodbye, and 4 pumps still offline after 12 went
// silent together. It has a gateway, two alerts, a refusal, and a keepalive to advise on.
func newFleet(t testing.TB) *site {
	const day, failure = 25 * time.Hour, 17 * time.Minute
	var returning []string
	s := newSite(t, func(h *history) {
		random := rand.New(rand.NewPCG(1, 2))
		within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		// roughDay drops a device now and then, and returns when it last came back.
		roughDay := func(id string, until time.Duration) time.Duration {
			from := day
			for to := from - within(14*time.Hour); to > until; to = from - within(14*time.Hour) {
				h.session(id, from, to, storage.EndTimeout, storage.Offline)
				from = to - within(min(40*time.Minute, to-until))
			}
			return from
		}
		comeBack := func(id string, from time.Duration) {
			h.session(id, from, 0, storage.EndShutdown, storage.Offline)
			returning = append(returning, id)
		}
		h.run.Stalled(storage.Stall{EndedAt: h.now.Add(-9 * time.Hour), Duration: 35 * time.Minute})
		for i := range 118 {
			id := fmt.Sprintf("meter-%03d", i)
			if i >= 116 {
				id = fmt.Sprintf("cam-gate-%d", i-115)
			}
			comeBack(id, roughDay(id, 0))
		}
		for i := range 12 {
			id := fmt.Sprintf("pump-%02d", i)
			h.session(id, roughDay(id, time.Hour), failure+within(3*time.Second), storage.EndTimeout, storage.Offline)
			if i%3 != 0 {
				comeBack(id, 9*time.Minute)
			}
		}
		for i := range 12 {
			state, last := storage.Sleeping, 2*time.Minute+within(30*time.Minute)
			if i == 7 {
				state, last = storage.Overdue, 4*time.Hour
			}
			for at := last + day; at >= last; at -= time.Hour {
				h.session(fmt.Sprintf("soil-%02d", i), at+time.Minute, at, storage.EndDisconnect, state)
			}
		}
		for i := range 6 {
			from := time.Duration(6-i) * 21 * time.Second
			h.session(urnA, from, from-20*time.Second, storage.EndConnectionLost, storage.Offline, func(s *storage.Session) {
				s.Keepalive, s.Timeout, s.LastSeenAt = 2*time.Minute, 3*time.Minute, s.ConnectedAt // as when it connects again
			})
		}
		h.session("tester", time.Hour, time.Minute, storage.EndDisconnect, storage.Offline)
		h.run.Refused(1, storage.Refusal{Reason: storage.RefusedPassword, Listener: "tcp", Tally: storage.Tally{
			ClientID: "valve-9", Username: "field", RemoteAddr: "10.0.4.77:50211", FirstAt: h.now.Add(-time.Hour), LastAt: h.now, Count: 21,
		}})
		require.NoError(t, h.run.SaveAlerts(t.Context(), h.alerts(), false))
	})
	s.list("client_id,name,group,floor\npump-03,Borehole pump,,cellar\nvalve-1,Main valve,depot,\n")
	for _, id := range append(returning, urnA, urnB) {
		s.connect(id)
	}
	require.NoError(t, s.connect("hub").Send(mqtttest.Message("zigbee/door", "open", 0)))
	return s
}

func (h *history) alerts() []storage.AlertChange {
	return []storage.AlertChange{
		{Alert: storage.Alert{
			ID: 1, Name: "on-call", Kind: storage.AlertOffline, ClientID: "meter-007", Devices: []string{"meter-007"},
			FiredAt: h.now.Add(-3 * time.Hour), ResolvedAt: h.now.Add(-2 * time.Hour), Text: "meter-007 is offline.", ResolvedText: "meter-007 is back.",
			Deliveries: []storage.Delivery{
				{AlertID: 1, Receiver: "webhook", Event: storage.AlertFiring, State: storage.DeliveryDelivered, Attempts: 1},
				{AlertID: 1, Receiver: "webhook", Event: storage.AlertResolved, State: storage.DeliveryDelivered, Attempts: 1},
			},
		}},
		{Alert: storage.Alert{
			ID: 2, Name: "on-call", Kind: storage.AlertIncident, Group: "north-field", Devices: []string{"pump-00", "pump-03", "pump-06", "pump-09"},
			FiredAt: h.now.Add(-15 * time.Minute), Text: "12 devices in north-field went silent, and 4 are still missing.",
			Deliveries: []storage.Delivery{
				{AlertID: 2, Receiver: "webhook", Event: storage.AlertFiring, State: storage.DeliveryPending, Attempts: 7, TriedAt: h.now, Error: "status 502"},
			},
		}},
	}
}
