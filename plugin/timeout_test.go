package plugin

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

func TestSilentDeviceIsDroppedAndAudited(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport})
		wills := b.subscriber("will", 1)
		for version := byte(3); version <= 5; version++ {
			id := fmt.Sprint("v", version)
			c := b.connect(hello{ID: id, Version: version, Keepalive: 1, Will: "will", WillQoS: 1, Username: "ann"})
			lastWord := time.Now()
			require.NoError(t, c.Ping())

			requireGoodbye(t, c, version, packets.ErrKeepAliveTimeout)
			assert.GreaterOrEqual(t, time.Since(lastWord), 1500*time.Millisecond)
			b.requireMessages(wills, "will", id)
		}

		sessions, timeouts := b.audited()
		require.Len(t, sessions, 4)
		require.Len(t, timeouts, 3)
		assert.Equal(t, Unlimited, sessions[0].Timeout)
		for i, timeout := range timeouts {
			s := sessions[i+1]
			assert.Equal(t, storage.Session{
				ID: timeout.SessionID, Node: b.Node(), ClientID: fmt.Sprint("v", i+3), Username: "ann", RemoteAddr: timeout.RemoteAddr,
				Listener: transport, Protocol: storage.Protocol(i + 3), Keepalive: time.Second, Timeout: 1500 * time.Millisecond,
				ConnectedAt: s.ConnectedAt, LastSeenAt: timeout.LastSeenAt, EndedAt: timeout.TimedOutAt,
				LastPacket: s.LastPacket, LongestGap: s.LongestGap, Duration: s.Duration, EndReason: storage.EndTimeout,
			}, s)
			assert.Equal(t, "PINGREQ", timeout.LastPacket)
			assert.GreaterOrEqual(t, timeout.Silence, s.Timeout)
			assert.True(t, timeout.Enforced)
		}
	}, "wss", "unix")
}

// These are the keepalives that mochi's own 16-bit arithmetic gets wrong.
func TestDeviceGoesExactlyAtItsDeadline(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		// A server that is not serving runs no sweeps through the 27 hours.
		server, hook := mqtt.New(&mqtt.Options{Logger: quiet}), new(Hook)
		require.NoError(t, server.AddHook(new(neighbour), nil))
		require.NoError(t, server.AddHook(hook, &Options{Server: server}))
		_, dialPipe, err := kindOf(t).listen(server, nil, nil)
		require.NoError(t, err)
		server.Listeners.ServeAll(server.EstablishConnection)
		defer server.Close()

		start, keepalives := time.Now(), []uint16{1, 3, 5, 43691, 43692, 65535, 0}
		var clients []*client
		for _, k := range keepalives {
			c, err := mqtttest.Connect(dialPipe(), hello{ID: fmt.Sprint(k), Keepalive: k})
			require.NoError(t, err)
			defer c.Close()
			clients = append(clients, c)
		}
		for i, k := range keepalives[:6] {
			_, err := clients[i].Rest(48 * time.Hour)
			require.NoError(t, err)
			assert.Equal(t, time.Duration(k)*1500*time.Millisecond, time.Since(start), "keepalive %d", k)
		}
		require.NoError(t, clients[6].Ping(), "keepalive 0")
		require.NoError(t, clients[6].Close())
	})
}

func TestWheelIsTheOnlyAuthority(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport, Options: Options{Multiplier: 3}})
		start := time.Now()
		requireGoodbye(t, b.connect(hello{ID: "d", Version: 5, Keepalive: 1}), 5, packets.ErrKeepAliveTimeout)
		assert.GreaterOrEqual(t, time.Since(start), 3*time.Second)
	})
}

func TestEveryInboundPacketRenews(t *testing.T) {
	unsubscribe := mqtttest.Subscription("a", 0)
	unsubscribe.FixedHeader.Type = packets.Unsubscribe
	for name, pk := range map[string]packets.Packet{
		"PINGREQ":        ping,
		"PUBLISH":        message("a", "", 0),
		"PUBLISH denied": message("denied", "", 0),
		"PUBLISH $SYS":   message("$SYS/a", "", 0),
		"SUBSCRIBE":      mqtttest.Subscription("a", 0),
		"UNSUBSCRIBE":    unsubscribe,
		"PUBACK":         mqtttest.Ack(packets.Puback, 1),
		"PUBREL":         mqtttest.Ack(packets.Pubrel, 1),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, b *broker) {
				c := b.connect(hello{ID: "d", Keepalive: 2})
				for range 3 {
					time.Sleep(2999 * time.Millisecond)
					require.NoError(t, c.Send(pk))
				}
				assert.Equal(t, 3*2999*time.Millisecond+3*time.Second, b.ended("d").Duration)
				assert.Contains(t, name, only[TimedOut](b.story("d"))[0].LastPacket)
			})
		})
	}
}

func TestOutboundTrafficDoesNotRenew(t *testing.T) {
	onEach(t, func(t *testing.T, transport string) {
		b := newBroker(t, setup{transport: transport})
		c := b.connect(hello{ID: "d", Keepalive: 1})
		require.NoError(t, c.Subscribe("news", 0))
		keepSending(t, b.connect(hello{ID: "sender"}), 50*time.Millisecond, message("news", "", 0))
		assert.Equal(t, storage.EndTimeout, b.ended("d").EndReason)
		assert.Equal(t, "SUBSCRIBE", only[TimedOut](b.story("d"))[0].LastPacket)
	})
}

func TestKeepaliveBoundsAndPolicy(t *testing.T) {
	const s = time.Second
	bounded := Options{MinKeepalive: 4 * s, MaxKeepalive: 10 * s}
	strict := bounded
	strict.StrictMaxKeepalive = true
	policy := func(f func(storage.Session) time.Duration) Options { return Options{Policy: f} }

	for name, tc := range map[string]struct {
		opts    Options
		version byte
		asked   uint16
		told    uint16
		timeout time.Duration
	}{
		"within bounds":           {bounded, 5, 6, 0, 9 * s},
		"MQTT 5 is raised":        {bounded, 5, 1, 4, 6 * s},
		"MQTT 5 is capped":        {bounded, 5, 12, 10, 15 * s},
		"MQTT 5 at 0 is capped":   {bounded, 5, 0, 10, 15 * s},
		"3.1.1 gets the minimum":  {bounded, 4, 1, 0, 6 * s},
		"3.1.1 is spared":         {bounded, 4, 12, 0, 18 * s},
		"3.1.1 at 0 is spared":    {bounded, 4, 0, 0, Unlimited},
		"3.1.1 strictly capped":   {strict, 4, 12, 0, 15 * s},
		"0 is not raised":         {Options{MinKeepalive: 4 * s}, 5, 0, 0, Unlimited},
		"a fractional multiplier": {Options{Multiplier: 1.1}, 4, 3, 0, 3300 * time.Millisecond},
		"policy":                  {policy(func(c storage.Session) time.Duration { return c.Timeout + c.Keepalive }), 4, 2, 0, 5 * s},
		"policy lifts the limit":  {policy(func(storage.Session) time.Duration { return Unlimited }), 4, 2, 0, Unlimited},
		"policy is negative":      {policy(func(storage.Session) time.Duration { return -s }), 4, 2, 0, 3 * s},
		"policy panics":           {policy(func(storage.Session) time.Duration { panic("oops") }), 4, 2, 0, 3 * s},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{Options: tc.opts}, func(t *testing.T, b *broker) {
				c := b.connect(hello{ID: "d", Version: tc.version, Keepalive: tc.asked})
				assert.Equal(t, tc.told, c.Connack.Properties.ServerKeepAlive)
				time.Sleep(20 * s)
				assert.Equal(t, tc.timeout, only[Connected](b.story("d"))[0].Timeout)
				if tc.timeout == Unlimited {
					b.requireOpen("d")
				} else {
					assert.Equal(t, tc.timeout, b.ended("d").Duration)
				}
			})
		})
	}
}

func TestObserveOnlyRecordsWhatWouldHaveBeenCut(t *testing.T) {
	const s = time.Second
	opts := Options{ObserveOnly: true, MaxKeepalive: 2 * s, Policy: func(c storage.Session) time.Duration {
		if c.ClientID == "lenient" {
			return time.Hour
		}
		return 4 * s
	}}
	inBubble(t, setup{Options: opts}, func(t *testing.T, b *broker) {
		b.connect(hello{ID: "lenient", Keepalive: 10})
		c := b.connect(hello{ID: "d", Version: 5, Keepalive: 10})
		assert.False(t, c.Connack.Properties.ServerKeepAliveFlag)
		for _, gap := range []time.Duration{3 * s, 10 * s, 3 * s} {
			time.Sleep(gap)
			require.NoError(t, c.Ping())
		}
		assert.Equal(t, 31*s, b.ended("d").Duration)

		var got []string
		for _, e := range only[TimedOut](b.story("d")) {
			got = append(got, fmt.Sprint(e.TimedOutAt.Second(), e.Limit, e.Enforced))
		}
		assert.Equal(t, []string{"7 4s false", "20 4s false", "31 15s true"}, got)
		assert.Equal(t, 15*s, b.ended("lenient").Duration, "plain keepalive still applies")
		eventually(t, "the wheel is empty", func() bool { return b.Stats().Wheel.Entries == 0 })
	})
}

func TestWallClockStepsChangeOnlyDates(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		for _, step := range []time.Duration{24 * time.Hour, -24 * time.Hour} {
			t.Run(step.String(), func(t *testing.T) {
				t.Parallel()
				b := newBroker(t, setup{transport: "tcp"})
				require.NoError(t, b.connect(hello{ID: "before"}).Send(bare(packets.Disconnect)))
				b.ended("before")
				keepSending(t, b.connect(hello{ID: "live", Keepalive: 2}), 200*time.Millisecond, ping)
				b.connect(hello{ID: "silent", Keepalive: 1})

				b.line.Lock()
				b.line.Clock.Source = func() time.Time { return time.Now().Add(step) }
				b.line.Unlock()
				b.connect(hello{ID: "after"})
				b.ended("silent")
				b.requireOpen("live")

				sessions, timeouts := b.audited()
				require.Len(t, timeouts, 1)
				assert.InDelta(t, timeouts[0].Silence, timeouts[0].TimedOutAt.Sub(timeouts[0].LastSeenAt), float64(2*time.Millisecond))
				assert.WithinDuration(t, time.Now().Add(step), timeouts[0].TimedOutAt, time.Minute)
				var order []string
				for _, s := range sessions {
					order = append(order, s.ClientID)
					assert.Less(t, s.Duration, time.Minute)
					assert.WithinDuration(t, s.ConnectedAt.Add(s.Duration), s.EndedAt, 2*time.Millisecond)
				}
				assert.Equal(t, []string{"before", "live", "silent", "after"}, order)
			})
		}
	})
}

func TestLaterHooksCanReachTheTransport(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		type rewrapped struct{ net.Conn }
		transports := make(chan net.Conn, 1)
		b := newBroker(t, setup{transport: "tls", after: &neighbour{on: func(call byte, cl *mqtt.Client, _ packets.Packet) {
			if call == mqtt.OnSessionEstablish {
				cl.Net.Conn = &rewrapped{cl.Net.Conn}
				transports <- Transport(cl)
			}
		}}})
		require.NoError(t, b.connect(hello{ID: "d"}).Send(bare(packets.Disconnect)))
		assert.IsType(t, new(tls.Conn), <-transports)
		assert.Equal(t, storage.EndDisconnect, b.ended("d").EndReason)
	})
}

// tlsOnly is an ACL that allows whatever comes over TLS.
type tlsOnly struct{ mqtt.HookBase }

func (*tlsOnly) Provides(call byte) bool { return call == mqtt.OnACLCheck }

func (*tlsOnly) OnACLCheck(cl *mqtt.Client, _ string, _ bool) bool {
	_, ok := Transport(cl).(*tls.Conn)
	return ok
}

func TestACLCanAskForTheTLSConnection(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := newBroker(t, setup{
			transport: "tls tcp", before: &neighbour{abstains: true}, after: &neighbour{abstains: true},
			prepare: func(server *mqtt.Server) { require.NoError(t, server.AddHook(new(tlsOnly), nil)) },
		})
		requireEcho(t, b.connect(hello{ID: "secure"}), "a")
		plain := b.connectOn(b.track(dial(t, b.urls[1])), hello{ID: "plain"})
		assert.ErrorContains(t, plain.Subscribe("a", 0), "refused")
	})
}
