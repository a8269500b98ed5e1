package alert_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

// These tests run on a fake clock, without a store.

func inBubble(t *testing.T, test func(t *testing.T, p phone)) {
	t.Parallel()
	fakeclock.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the bubble to empty
		test(t, newPhone())
	})
}

func TestSiteThatTimesOutInWavesIsOneAlert(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		b := start(t, plugin.Options{Rules: []plugin.Rule{{ClientID: "*", Group: "depot"}}}, p.gets(alert.Entry{}))
		for i := range 12 {
			b.hello(mqtttest.Hello{ID: fmt.Sprint("d", i), Keepalive: []uint16{10, 60, 600}[i%3]})
		}
		began := time.Now()
		p.quietFor(t, 15*time.Second+alert.DefaultFor)
		fired := p.next(t, "depot: 8 devices went silent together")
		assert.Less(t, time.Since(began), 16*time.Second+alert.DefaultFor)
		p.quietFor(t, 16*time.Minute)
		for i := range 12 {
			b.connect(fmt.Sprint("d", i))
		}
		assert.Equal(t, fired.ID, p.next(t, "depot: all 12 devices are back, after 18 min.").ID)
		p.quietFor(t, 3*time.Minute)
	})
}

func TestFirstTimeoutWaitsForTheNextWave(t *testing.T) {
	const firstDue = 15*time.Second + alert.DefaultFor
	site := func(t *testing.T, p phone, keepalives ...uint16) (clients []*mqtttest.Client) {
		b := start(t, plugin.Options{Rules: []plugin.Rule{{ClientID: "*", Group: "depot"}}}, p.gets(alert.Entry{}))
		for i, keepalive := range keepalives {
			clients = append(clients, b.hello(mqtttest.Hello{ID: fmt.Sprint("d", i), Keepalive: keepalive}))
		}
		return clients
	}
	speak := func(t *testing.T, c *mqtttest.Client) { require.NoError(t, c.Send(mqtttest.Message("x", "1", 0))) }
	toldAloneAtOnce := func(t *testing.T, p phone) {
		began := time.Now()
		p.next(t, "d0 at depot is offline")
		assert.Less(t, time.Since(began), time.Second)
	}
	for name, test := range map[string]func(*testing.T, phone){
		"the site is dark": func(t *testing.T, p phone) {
			site(t, p, 10, 100, 120, 160)
			p.quietFor(t, 180*time.Second)
			p.next(t, "depot: 3 devices went silent together")
			p.quietFor(t, 10*time.Minute)
		},
		"another has been heard": func(t *testing.T, p phone) {
			clients := site(t, p, 10, 100, 120, 600)
			time.Sleep(time.Minute)
			speak(t, clients[3])
			p.quietFor(t, firstDue-time.Minute)
			toldAloneAtOnce(t, p)
		},
		"the wave is heard after all": func(t *testing.T, p phone) {
			clients := site(t, p, 10, 150, 150)
			p.quietFor(t, 150*time.Second)
			speak(t, clients[1])
			toldAloneAtOnce(t, p)
		},
		"the wave is too far off": func(t *testing.T, p phone) {
			site(t, p, 10, 600, 600)
			p.quietFor(t, firstDue)
			toldAloneAtOnce(t, p)
		},
		"too few for an incident": func(t *testing.T, p phone) {
			site(t, p, 10, 120)
			p.quietFor(t, firstDue)
			toldAloneAtOnce(t, p)
		},
	} {
		t.Run(name, func(t *testing.T) { inBubble(t, test) })
	}
}

func TestGatewayIsToldForItsChildren(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		b := start(t, plugin.Options{Rules: []plugin.Rule{{ClientID: "gw", Children: "z/+", PublishEvery: time.Hour}}}, p.gets(alert.Entry{}))
		gw := b.hello(mqtttest.Hello{ID: "gw", Keepalive: 10})
		for i := range 5 {
			require.NoError(t, gw.Send(mqtttest.Message(fmt.Sprint("z/", i), "1", 0)))
		}
		p.quietFor(t, 15*time.Second+alert.DefaultFor)
		assert.Equal(t, "gw", p.next(t, "with 5 devices behind it").ClientID)
		b.connect("gw")
		p.next(t, "Gateway gw is back")
		p.quietFor(t, 3*time.Minute)
	})
}

func TestEntriesSelectDevices(t *testing.T) {
	listed, err := inventory.New(slices.Values([]inventory.Device{
		{ClientID: "a", Group: "north-1", Labels: inventory.LabelsOf(map[string]string{"Floor": "2"})},
		{ClientID: "b", Group: "south"},
		{ClientID: "c"},
	}))
	require.NoError(t, err)
	neverSeen := []alert.Kind{storage.AlertNeverSeen}
	for name, c := range map[string]struct {
		alert.Entry
		want []string
	}{
		"default": {},
		"kind":    {alert.Entry{Kinds: neverSeen}, []string{"a", "b", "c"}},
		"group":   {alert.Entry{Kinds: neverSeen, Groups: []string{"north-*", "south"}}, []string{"a", "b"}},
		"id":      {alert.Entry{Kinds: neverSeen, ClientID: "b*"}, []string{"b"}},
		"label":   {alert.Entry{Kinds: neverSeen, Labels: map[string]string{"floor": "*"}}, []string{"a"}},
		"all":     {alert.Entry{Kinds: neverSeen, ClientID: "a", Groups: []string{"south"}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, p phone) {
				start(t, plugin.Options{Inventory: listed}, p.gets(c.Entry))
				p.quietFor(t, alert.DefaultFor)
				for _, id := range c.want {
					assert.Equal(t, id, p.next(t, "has never connected").ClientID)
				}
				p.quietFor(t, 3*time.Minute)
			})
		})
	}
}

func TestReloadKeepsAlertsAndResolvesThoseOfARemovedEntry(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		b := start(t, plugin.Options{}, alert.Options{})
		b.lose("a")
		require.NoError(t, b.alerter.Reload(p.gets(alert.Entry{For: time.Second})))
		fired := p.next(t, "a is offline")
		require.NoError(t, b.alerter.Reload(p.gets(alert.Entry{For: time.Second})))
		require.NoError(t, b.alerter.Reload(p.gets(alert.Entry{For: time.Minute})))
		require.ErrorContains(t, b.alerter.Reload(p.gets(alert.Entry{Kinds: []alert.Kind{"ofline"}})), `"ofline" is not a kind`)
		p.quietFor(t, 3*time.Minute)

		events := make(chan plugin.Event, 1)
		b.Subscribe(func(e plugin.Event) { events <- e })
		require.NoError(t, b.alerter.Reload(alert.Options{}))
		resolved := (<-events).(plugin.AlertChanged)
		assert.Equal(t, fired.ID, resolved.ID)
		assert.Contains(t, resolved.Message(), "a: no longer watched")
		assert.Equal(t, fired.ID, p.next(t, "a: no longer watched").ID)
		p.quietFor(t, 2*time.Minute)
		assert.Empty(t, b.alerter.Health().Receivers)
	})
}

func TestOnlyKnownDevicesAreToldAsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		b := start(t, plugin.Options{}, p.gets(alert.Entry{For: 10 * time.Second}))
		b.lose("known")
		time.Sleep(time.Second)
		for i := range 200 {
			id := []string{"known", fmt.Sprint("stranger", i)}[min(i%50, 1)]
			conn := b.pipes.Dial()
			_, _ = mqtttest.Connect(conn, mqtttest.Hello{ID: id, Username: "u", Password: "wrong"})
			conn.Close()
		}
		assert.Equal(t, storage.AlertRefused, p.next(t, "known is being refused").Kind)
		p.quietFor(t, time.Minute)
		b.connect("known")
		p.next(t, "known is let in again")
		p.quietFor(t, 3*time.Minute)
	})
}

func TestFailingStateIsTold(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		var full atomic.Bool
		opts := p.gets(alert.Entry{For: 10 * time.Second})
		opts.Persistence = func() error { return map[bool]error{true: errors.New("disk full")}[full.Load()] }
		b := start(t, plugin.Options{}, opts)
		require.NoError(t, b.alerter.Well())
		full.Store(true)
		require.ErrorContains(t, b.alerter.Well(), "disk full")
		p.quietFor(t, 10*time.Second)
		p.next(t, "cannot write its MQTT state")
		full.Store(false)
		p.next(t, "is over")
	})
}

func TestAlertsAreEventsAndMessagesThatCannotBeForged(t *testing.T) {
	inBubble(t, func(t *testing.T, p phone) {
		events := make(chan plugin.AlertChanged, 2)
		b := start(t, plugin.Options{OnEvent: func(e plugin.Event) {
			if changed, ok := e.(plugin.AlertChanged); ok {
				events <- changed
			}
		}}, p.gets(alert.Entry{For: time.Second, ClientID: "a"}))
		subscriber := func(id, filter string) *mqtttest.Client {
			c := b.connect(id)
			require.NoError(t, c.Subscribe(filter, 0))
			return c
		}
		early, blind := subscriber("early", alert.Topic+"#"), b.connect("blind")
		_ = blind.Subscribe(alert.Topic+"#", 0)

		forged := mqtttest.Message(alert.Topic+"1", "forged", 0)
		forged.FixedHeader.Retain = true
		require.NoError(t, b.connect("forger").Send(forged))
		require.NoError(t, b.server.Publish(alert.Topic+"1", []byte("forged"), true, 0))
		_, err := mqtttest.Connect(b.pipes.Dial(), mqtttest.Hello{ID: "testator", Will: alert.Topic + "1"})
		require.Error(t, err)

		b.lose("a")
		fired := p.next(t, "a is offline")
		assert.Equal(t, fired.ID, (<-events).ID)
		late := subscriber("late", "$keepwatch/alerts/+")
		b.connect("a")
		assert.True(t, (<-events).Resolved())

		for c, retained := range map[*mqtttest.Client]bool{early: false, late: true} {
			got, _ := c.Rest(time.Second)
			require.Len(t, got, 2)
			assert.Equal(t, fmt.Sprint(alert.Topic, fired.ID), got[0].TopicName)
			assert.Equal(t, retained, got[0].FixedHeader.Retain)
			assert.Equal(t, []bool{false, true}, []bool{isResolved(t, got[0]), isResolved(t, got[1])})
		}
		for _, c := range []*mqtttest.Client{blind, subscriber("last", alert.Topic+"#")} {
			got, _ := c.Rest(time.Second)
			assert.Empty(t, got)
		}
	})
}

func isResolved(t *testing.T, pk packets.Packet) bool {
	var message struct {
		ResolvedAt *time.Time `json:"resolved_at"`
	}
	require.NoError(t, json.Unmarshal(pk.Payload, &message))
	return message.ResolvedAt != nil
}
