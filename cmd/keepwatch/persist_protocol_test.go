//go:build unix

package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// afterEitherEnd runs a test with a clean stop and with a crash.
func afterEitherEnd(t *testing.T, test func(t *testing.T, site site, sig os.Signal)) {
	t.Parallel()
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t, persistentConfig), sig)
		})
	}
}

func ask(t *testing.T, c *mqtttest.Client, pk packets.Packet, answer byte) packets.Packet {
	t.Helper()
	got, err := c.Ask(pk, answer)
	require.NoError(t, err)
	return got
}

func expect(t *testing.T, c *mqtttest.Client, packetType byte) packets.Packet {
	t.Helper()
	pk, err := c.Expect(packetType)
	require.NoError(t, err)
	return pk
}

// flush returns once all that has happened is stored, since commits are in order.
func flush(t *testing.T, s *server) { deliver(t, s, retained("flush")) }

const richExpiry = 2_000_000_000

func richProperties() packets.Properties {
	return packets.Properties{
		PayloadFormat: 1, PayloadFormatFlag: true, MessageExpiryInterval: richExpiry, ContentType: "text/plain",
		ResponseTopic: "reply", CorrelationData: []byte("42"), User: []packets.UserProperty{{Key: "k", Val: "v"}, {Key: "k", Val: "w"}},
	}
}

func expectRich(t *testing.T, c *mqtttest.Client, identifiers ...int) {
	t.Helper()
	pk, err := c.Receive()
	require.NoError(t, err)
	assert.Equal(t, "rich/a kept", pk.TopicName+" "+string(pk.Payload))
	assert.True(t, pk.FixedHeader.Retain)
	want := richProperties()
	assert.InDelta(t, richExpiry-richExpiry/4, pk.Properties.MessageExpiryInterval, richExpiry/4)
	want.MessageExpiryInterval, want.SubscriptionIdentifier = pk.Properties.MessageExpiryInterval, identifiers
	assert.Equal(t, want, pk.Properties)
}

func TestEveryPropertyAndOptionSurvives(t *testing.T) {
	afterEitherEnd(t, func(t *testing.T, site site, sig os.Signal) {
		s, hello := site.start(), persistent("reader", 5, 3600)
		c := s.join(t, hello)
		subscribe := mqtttest.Subscription("rich/#", 1)
		subscribe.Filters[0].RetainAsPublished, subscribe.Filters[0].NoLocal = true, true
		subscribe.Properties.SubscriptionIdentifier = []int{42}
		ask(t, c, subscribe, packets.Suback)
		leave(t, c)
		rich := retained("rich/a")
		rich.Properties = richProperties()
		deliver(t, s, rich)
		_ = s.stop(sig)

		s = site.start()
		c = s.join(t, hello)
		expectRich(t, c, 42)
		fresh := s.join(t, mqtttest.Hello{ID: "fresh", Version: 5})
		require.NoError(t, fresh.Subscribe("rich/a", 1))
		expectRich(t, fresh)

		ask(t, c, mqtttest.Message("rich/own", "not for itself", 1), packets.Puback)
		deliver(t, s, rich)
		expectRich(t, c, 42)
	})
}

func TestQoS2CarriesOnInBothDirections(t *testing.T) {
	afterEitherEnd(t, func(t *testing.T, site site, sig os.Signal) {
		s, reader, sender := site.start(), persistent("reader", 5, 3600), persistent("sender", 4, 0)
		r, w := s.join(t, reader), s.join(t, sender)
		require.NoError(t, r.Subscribe("once", 2))
		first, second := mqtttest.Message("once", "first", 2), mqtttest.Message("once", "second", 2)
		first.PacketID, second.PacketID = 1, 2
		ask(t, w, first, packets.Pubrec)
		ask(t, w, second, packets.Pubrec)
		ask(t, w, mqtttest.Ack(packets.Pubrel, 2), packets.Pubcomp)
		released, unanswered := expect(t, r, packets.Publish), expect(t, r, packets.Publish)
		ask(t, r, mqtttest.Ack(packets.Pubrec, released.PacketID), packets.Pubrel)
		_ = s.stop(sig)

		s = site.start()
		w = s.join(t, sender)
		first.FixedHeader.Dup, second.Payload = true, []byte("third")
		ask(t, w, first, packets.Pubrec)  // is known, and not passed on again
		ask(t, w, second, packets.Pubrec) // its id is free again
		r = s.join(t, reader)
		assert.Equal(t, released.PacketID, expect(t, r, packets.Pubrel).PacketID)
		again := expect(t, r, packets.Publish)
		assert.Equal(t, "second", string(again.Payload))
		assert.Equal(t, unanswered.PacketID, again.PacketID)
		assert.True(t, again.FixedHeader.Dup)
		expectMessage(t, r, "once third")
		require.NoError(t, r.Ping())
	})
}

func TestAnExpirySetInDisconnectIsKeptAndDowntimeCounts(t *testing.T) {
	afterEitherEnd(t, func(t *testing.T, site site, sig os.Signal) {
		s := site.start()
		for id, expiries := range map[string][2]uint32{"longer": {1, 3600}, "shorter": {3600, 1}} {
			c := s.join(t, persistent(id, 5, expiries[0]))
			require.NoError(t, c.Subscribe("news", 1))
			bye := mqtttest.Bare(packets.Disconnect)
			bye.Properties = persistent(id, 5, expiries[1]).Properties
			require.NoError(t, c.Send(bye))
			_, err := c.Rest(waitTimeout)
			require.NoError(t, err)
		}
		brief, lasting := retained("news"), mqtttest.Message("news", "lasting", 1)
		brief.Properties.MessageExpiryInterval, lasting.Properties.MessageExpiryInterval = 1, 1000
		deliver(t, s, brief, lasting)
		_ = s.stop(sig)
		time.Sleep(2 * time.Second) // the downtime

		s = site.start()
		assert.False(t, s.join(t, persistent("shorter", 5, 60)).Connack.SessionPresent)
		c := s.join(t, persistent("longer", 5, 60))
		require.True(t, c.Connack.SessionPresent)
		pk, err := c.Receive()
		require.NoError(t, err)
		assert.Equal(t, "lasting", string(pk.Payload))
		assert.LessOrEqual(t, pk.Properties.MessageExpiryInterval, uint32(998))
		require.NoError(t, c.Subscribe("news", 1))
		require.NoError(t, c.Ping(), "the retained message has expired too")
	})
}

func TestARetainedOnlineDoesNotOutliveACrash(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	for _, id := range []string{"cut", "left"} {
		c := s.join(t, mqtttest.Hello{ID: id, Will: id, WillText: "offline", WillRetain: true})
		ask(t, c, retained(id), packets.Puback)
		if id == "left" {
			leave(t, c)
		}
	}
	flush(t, s)
	_ = s.stop(syscall.SIGKILL)

	for _, want := range []string{"cut offline", "cut kept"} { // and the will is published only once
		s = site.start()
		c := s.join(t, mqtttest.Hello{ID: "watcher"})
		require.NoError(t, c.Subscribe("left", 0))
		expectMessage(t, c, "left kept")
		require.NoError(t, c.Subscribe("cut", 0))
		expectMessage(t, c, want)
		deliver(t, s, retained("cut"))
		_ = s.stop(syscall.SIGKILL)
	}
}

func TestDelayedWillsSurvive(t *testing.T) {
	afterEitherEnd(t, func(t *testing.T, site site, sig os.Signal) {
		s, watcher := site.start(), persistent("watcher", 4, 0)
		c := s.join(t, watcher)
		require.NoError(t, c.Subscribe("wills", 1))
		leave(t, c)
		device := func(id string, delay uint32) mqtttest.Hello {
			h := persistent(id, 5, 7200)
			h.Will, h.WillQoS, h.WillDelay = "wills", 1, delay
			return h
		}
		s.join(t, device("gone", 2)).Reset()
		s.join(t, device("patient", 3600)).Reset()
		flush(t, s)
		_ = s.stop(sig)

		s = site.start()
		c = s.join(t, watcher)
		expectMessage(t, c, "wills gone")
		require.NoError(t, c.Ping(), "the other is not due")
		s.join(t, mqtttest.Hello{ID: "patient"}) // ends the session, and so the delay
		expectMessage(t, c, "wills patient")
	})
}

func TestAReleasedBoltFileIsMigratedWholeAndOnce(t *testing.T) {
	t.Parallel()
	packed, err := os.Open("testdata/state-bolt/sessions.bolt.gz")
	require.NoError(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	require.NoError(t, err)
	bolt, err := io.ReadAll(unpacked)
	require.NoError(t, err)

	site := newSite(t, "{persistence: sessions.bolt, listeners: [{address: 127.0.0.1:0}]}")
	cut := string(bolt[:3*4096])
	site.write("sessions.bolt", cut)
	assert.Contains(t, site.refusal(), "damaged")
	assert.Equal(t, cut, site.read("sessions.bolt"))

	// As if an earlier migration had been killed.
	site.write("sessions.bolt", string(bolt))
	site.write("sessions.bolt-new", "half")
	require.NoError(t, os.Link(site.path("sessions.bolt"), site.path("sessions.bolt.orig")))
	_ = site.start().stop(syscall.SIGKILL)

	s := site.start()
	c := s.join(t, persistent("halfway", 4, 0))
	again := mqtttest.Message("once", "taken", 2)
	again.PacketID, again.FixedHeader.Dup = 9, true
	ask(t, c, again, packets.Pubrec)
	deliver(t, s, mqtttest.Message("jobs", "new", 1))
	c = s.join(t, persistent("plant:3", 4, 0))
	for i := range 12 {
		expectMessage(t, c, fmt.Sprint("jobs ", i))
	}
	expectMessage(t, c, "once taken")
	expectMessage(t, c, "jobs new")
	expectRich(t, s.join(t, persistent("plant:5", 5, 60)), 42)
	c = s.join(t, mqtttest.Hello{ID: "fresh", Version: 5})
	require.NoError(t, c.Subscribe("fleeting", 0))
	require.NoError(t, c.Subscribe("rich/a", 0))
	expectRich(t, c)

	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.NotContains(t, s.stderr.String(), "migrated")
	assert.Equal(t, string(bolt), site.read("sessions.bolt.orig"))
}
