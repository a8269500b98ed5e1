package plugin

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

func TestBadOptionsAreRefused(t *testing.T) {
	server := mqtt.New(&mqtt.Options{Logger: quiet})
	for want, opts := range map[string]*Options{
		"Server is not set":    {},
		"multiplier is 0.9":    {Server: server, Multiplier: 0.9},
		"multiplier is NaN":    {Server: server, Multiplier: math.NaN()},
		"multiplier is +Inf":   {Server: server, Multiplier: math.Inf(1)},
		"bound is 60ns":        {Server: server, MaxKeepalive: 60},
		"bound is 24h":         {Server: server, MinKeepalive: 24 * time.Hour},
		"is above the maximum": {Server: server, MinKeepalive: time.Minute, MaxKeepalive: time.Second},
		"write timeout":        {Server: server, WriteTimeout: -1},
		"retention":            {Server: server, Retention: -1},
	} {
		assert.ErrorContains(t, server.AddHook(new(Hook), opts), want)
	}
	assert.ErrorContains(t, server.AddHook(new(Hook), nil), "Server is not set")
	assert.ErrorIs(t, server.AddHook(new(Hook), Options{}), mqtt.ErrInvalidConfigType)
}

func TestLiveSessionsCanBeSeenAndChanged(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		start := time.Now().UTC()
		c := b.connect(hello{ID: "shortened", Keepalive: 60})
		b.connect(hello{ID: "freed", Keepalive: 4})
		b.connect(hello{ID: "limited"})
		time.Sleep(2 * time.Second)
		require.NoError(t, c.Ping())
		time.Sleep(time.Second)

		require.NoError(t, b.SetTimeout("shortened", 5*time.Second))
		require.NoError(t, b.SetTimeout("freed", Unlimited))
		require.NoError(t, b.SetTimeout("limited", 10*time.Second))
		require.ErrorContains(t, b.SetTimeout("freed", -1), "want more than 0")
		require.ErrorIs(t, b.SetTimeout("nobody", 1), ErrNotConnected)
		require.ErrorIs(t, b.Kick("nobody"), ErrNotConnected)

		sessions := b.Sessions()
		require.Len(t, sessions, 3)
		assert.Equal(t, storage.Session{
			ID: 1, ClientID: "shortened", RemoteAddr: "pipe", Listener: "pipe", Protocol: storage.MQTT311,
			Keepalive: time.Minute, Timeout: 5 * time.Second, ConnectedAt: start, LastSeenAt: start.Add(2 * time.Second),
			LastPacket: "PINGREQ", LongestGap: 2 * time.Second,
		}, sessions[0])

		assert.Equal(t, 7*time.Second, b.ended("shortened").Duration)
		assert.Equal(t, 10*time.Second, b.ended("limited").Duration)
		b.requireOpen("freed")
		assert.Equal(t, 1, b.Stats().Sessions)
	})
}

func TestEachEndHasItsTrueReason(t *testing.T) {
	withWill := bare(packets.Disconnect)
	withWill.ReasonCode = packets.CodeDisconnectWillMessage.Code
	var none packets.Code
	send := func(pk packets.Packet) func(*broker, *client, string) error {
		return func(_ *broker, c *client, _ string) error { return c.Send(pk) }
	}
	write := func(p ...byte) func(*broker, *client, string) error {
		return func(_ *broker, c *client, _ string) error { _, err := c.Write(p); return err }
	}
	mochiClient := func(b *broker, id string) *mqtt.Client {
		cl, _ := b.server.Clients.Get(id)
		return cl
	}

	cases := []struct {
		name    string
		act     func(b *broker, c *client, id string) error
		reason  storage.EndReason
		goodbye packets.Code
	}{
		{"DISCONNECT", send(bare(packets.Disconnect)), storage.EndDisconnect, none},
		{"close", func(_ *broker, c *client, _ string) error { return c.Close() }, storage.EndConnectionLost, none},
		{"reset", func(_ *broker, c *client, _ string) error { c.Reset(); return nil }, storage.EndConnectionLost, none},
		{"half a packet", func(_ *broker, c *client, _ string) error {
			_, err := c.Write([]byte{0x30, 100, 0})
			return errors.Join(err, c.Close())
		}, storage.EndConnectionLost, none},
		{"Kick", func(b *broker, _ *client, id string) error { return b.Kick(id) }, storage.EndKicked, packets.ErrAdministrativeAction},
		{"takeover", func(b *broker, _ *client, id string) error {
			b.connect(hello{ID: id})
			return nil
		}, storage.EndTakenOver, packets.ErrSessionTakenOver},
		{"bad flags", write(0xC1, 0), storage.EndProtocolError, packets.ErrMalformedPacket},
		{"packet type 0", write(0, 0), storage.EndProtocolError, packets.ErrMalformedPacket},
		{"wildcard topic", send(message("a/#", "", 0)), storage.EndProtocolError, packets.ErrProtocolViolation},
		{"DisconnectClient", func(b *broker, _ *client, id string) error {
			_ = b.server.DisconnectClient(mochiClient(b, id), packets.ErrServerMoved)
			return nil
		}, storage.EndKicked, packets.ErrServerMoved},
		{"Client.Stop", func(b *broker, _ *client, id string) error {
			mochiClient(b, id).Stop(errors.New("enough"))
			return nil
		}, storage.EndKicked, none},
	}
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport})
		wills := b.subscriber("will", 0)
		connect := func(id string, version byte) *client {
			c := b.connect(hello{ID: id, Version: version, Will: "will"})
			eventually(t, "the broker waits for a packet", func() bool {
				conn, _ := connOf(mochiClient(b, id))
				return conn.Silence(time.Hour) > 0
			})
			return c
		}
		for _, tc := range cases {
			for version := byte(4); version <= 5; version++ {
				id := fmt.Sprint(tc.name, " v", version)
				c := connect(id, version)
				require.NoError(t, tc.act(b, c, id))
				require.Equal(t, tc.reason, b.ended(id).EndReason, id)
				if tc.goodbye != none {
					requireGoodbye(t, c, version, tc.goodbye)
				} else if tc.name == "Client.Stop" && b.isStock() { // keepwatch's listeners, like mochi alone, just close
					requireGoodbye(t, c, version, packets.ErrAdministrativeAction)
				}
				if tc.reason == storage.EndDisconnect {
					b.requireMessages(wills, "will")
				} else {
					b.requireMessages(wills, "will", id)
				}
			}
		}
		illegal := bare(packets.Disconnect)
		illegal.Properties = expiresAfter(60)
		c := connect("illegal", 5)
		require.NoError(t, c.Send(illegal))
		requireGoodbye(t, c, 5, packets.ErrProtocolViolation)
		assert.Equal(t, storage.EndProtocolError, b.ended("illegal").EndReason)
		b.requireMessages(wills, "will", "illegal")

		require.NoError(t, connect("with will", 5).Send(withWill))
		assert.Equal(t, storage.EndDisconnect, b.ended("with will").EndReason)
		b.requireMessages(wills, "will", "with will")
	})
}

func TestShutdownEndsAndFlushesEverySession(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport})
		old, current := b.connect(hello{ID: "old"}), b.connect(hello{ID: "current", Version: 5})
		require.NoError(t, old.Ping())
		require.NoError(t, current.Ping())
		b.close()

		requireGoodbye(t, old, 4, packets.ErrServerShuttingDown)
		requireGoodbye(t, current, 5, packets.ErrServerShuttingDown)
		assert.Len(t, only[Ended](b.events), 2, "events are delivered before Close returns")
		sessions, _ := b.audited()
		require.Len(t, sessions, 2)
		for _, s := range sessions {
			assert.Equal(t, storage.EndShutdown, s.EndReason)
		}
	})
}

func TestCallbacksThatBlockOrPanicHurtNobody(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b := newBroker(t, setup{transport: "tcp"})
		release := make(chan struct{})
		defer close(release)
		b.Subscribe(func(Event) { <-release })
		afterPanic := make(chan Event, 100)
		b.Subscribe(func(e Event) { afterPanic <- e; panic("oops") })

		requireGoodbye(t, b.connect(hello{ID: "d", Keepalive: 1}), 4, packets.ErrKeepAliveTimeout)
		_, timeouts := b.audited()
		assert.Len(t, timeouts, 1)
		assert.Len(t, afterPanic, len(b.events))
	})
}

func TestPacketPathAllocatesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := newBroker(t, setup{transport: "tcp"})
		require.NoError(t, b.connect(hello{ID: "d", Keepalive: 60}).Ping())
		cl, _ := b.server.Clients.Get("d")
		publish, pong := message("a", "", 0), []byte{0xD0, 0}
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, _ = b.OnPacketRead(cl, ping)
			if b.isStock() {
				b.stock.Load().OnPacketEncode(cl, publish)
				_, _ = cl.Net.Conn.Write(pong)
				_ = cl.Net.Conn.SetDeadline(time.Time{})
			}
		}))
	})
}

func TestLastSeenIsCheckpointedNotWrittenPerPing(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store := openStore(t)
		b := newBroker(t, setup{Options: Options{Store: store}})
		start := time.Now().UTC()
		stored := func() storage.Session {
			time.Sleep(time.Second)
			return rows(t, store.Sessions(t.Context(), storage.SessionQuery{}))[0]
		}
		c, err := mqtttest.Connect(b.dial(), hello{ID: "d", Keepalive: 100})
		require.NoError(t, err)
		time.Sleep(10 * time.Second)
		require.NoError(t, c.Ping())
		assert.Equal(t, start, stored().LastSeenAt)

		time.Sleep(time.Minute)
		assert.Equal(t, start.Add(10*time.Second), stored().LastSeenAt)
		require.NoError(t, b.SetTimeout("d", time.Hour))
		assert.Equal(t, time.Hour, stored().Timeout)
	})
}

func TestNewcomersAreTurnedAwayAfterStop(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, b *broker) {
		require.NoError(t, b.Stop())
		_, err := mqtttest.Connect(b.dial(), hello{ID: "d"})
		require.Error(t, err)
		assert.Empty(t, b.Sessions())
	})
}

func TestAdapterIsInstalledOnlyForMochisOwnListeners(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		assert.Nil(t, b.stock.Load())
		b.connect(hello{ID: "d"})
		assert.Equal(t, b.isStock(), b.stock.Load() != nil)
		for _, slow := range []byte{mqtt.OnPacketEncode, mqtt.OnPacketSent, mqtt.OnACLCheck, mqtt.OnQosPublish, mqtt.OnWill} {
			assert.False(t, b.Provides(slow))
		}
	})
}

// mochi's own listeners crash on the first of these, and lose the will of the second.
func TestNativeConnectionEndsForItsTrueReason(t *testing.T) {
	t.Run("native", func(t *testing.T) {
		b := newBroker(t, setup{transport: "tcp"})
		wills := b.subscriber("will", 0)
		for id, tc := range map[string]struct {
			bytes  []byte
			reason storage.EndReason
		}{
			"short SUBSCRIBE":      {[]byte{0x82, 6, 0, 1, 0, 0, 1, 'a'}, storage.EndProtocolError},
			"DISCONNECT with will": {[]byte{0xE0, 1, 4}, storage.EndDisconnect},
		} {
			_, err := b.connect(hello{ID: id, Version: 5, Will: "will"}).Write(tc.bytes)
			require.NoError(t, err)
			assert.Equal(t, tc.reason, b.ended(id).EndReason, id)
			b.requireMessages(wills, "will", id)
		}
	})
}
