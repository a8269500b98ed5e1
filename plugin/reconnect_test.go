package plugin

import (
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/storage/bolt"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

// reconnects are the ways in which a device's next connection meets its last.
// Each returns the new connection, and the reasons the old may have ended for.
var reconnects = map[string]func(b *broker, old *client, h hello) (*client, []storage.EndReason){
	"takeover": func(b *broker, _ *client, h hello) (*client, []storage.EndReason) {
		return b.connect(h), []storage.EndReason{storage.EndTakenOver}
	},
	"close": func(b *broker, old *client, h hello) (*client, []storage.EndReason) {
		next := b.dial()
		_ = old.Close()
		return b.connectOn(next, h), []storage.EndReason{storage.EndConnectionLost}
	},
	"disconnect": func(b *broker, old *client, h hello) (*client, []storage.EndReason) {
		next := b.dial()
		require.NoError(b.t, old.Send(message("other", "", 0), bare(packets.Disconnect)))
		return b.connectOn(next, h), []storage.EndReason{storage.EndDisconnect}
	},
	"at expiry": func(b *broker, _ *client, h hello) (*client, []storage.EndReason) {
		next := b.dial()
		require.NoError(b.t, b.SetTimeout(h.ID, time.Millisecond))
		time.Sleep(rand.N(1500 * time.Microsecond))
		return b.connectOn(next, h), []storage.EndReason{storage.EndTakenOver, storage.EndTimeout}
	},
}

func dawdler() *neighbour {
	return &neighbour{on: func(call byte, _ *mqtt.Client, _ packets.Packet) {
		if call != mqtt.OnPacketRead && rand.N(2) == 0 {
			time.Sleep(time.Millisecond)
		}
	}}
}

// churn runs round for 2,000 reconnects in all, over the transports, with quick
// and with slow neighbours, and checks the story that each id's events tell.
func churn(t *testing.T, device func(t *testing.T, b *broker, id string, rounds int)) {
	const devices = 8
	for transport, rounds := range map[string]int{"tcp": 100, "tls": 10, "ws": 15} {
		for _, slow := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s slow=%v", transport, slow), func(t *testing.T) {
				s := setup{transport: transport, prepare: func(server *mqtt.Server) {
					server.Options.Capabilities.MaximumClientWritesPending = 64
				}}
				if slow {
					s.before, s.after = dawdler(), dawdler()
				}
				b := newBroker(t, s)
				var all sync.WaitGroup
				for i := range devices {
					all.Go(func() { device(t, b, fmt.Sprint("d", i), rounds) })
				}
				all.Wait()
				b.requireOneStory()
			})
		}
	}
}

// requireOneStory checks that no two sessions of an id overlap, in events or rows.
func (b *broker) requireOneStory() {
	sessions, _ := b.audited()
	open := map[string]int64{}
	for _, e := range b.events {
		switch e := e.(type) {
		case Connected:
			require.Zero(b.t, open[e.ClientID], "%s began before its last session ended", e.ClientID)
			open[e.ClientID] = e.ID
		case Ended:
			require.Equal(b.t, open[e.ClientID], e.ID)
			delete(open, e.ClientID)
		}
	}
	require.Empty(b.t, open)
	require.Len(b.t, sessions, len(only[Ended](b.events)))
	lastEnd := map[string]time.Time{}
	for _, s := range sessions {
		require.False(b.t, s.ConnectedAt.Before(lastEnd[s.ClientID]))
		lastEnd[s.ClientID] = s.EndedAt
	}
}

// requireEcho checks that a connection is the one that gets its id's messages.
func requireEcho(t *testing.T, c *client, topic string) {
	require.NoError(t, c.Subscribe(topic, 0))
	_, err := c.Ask(message(topic, "online", 0), packets.Publish)
	require.NoError(t, err)
}

func TestReconnectsTellOneStory(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		for name, reconnect := range reconnects {
			t.Run(name, func(t *testing.T) {
				churn(t, func(t *testing.T, b *broker, id string, rounds int) {
					h := hello{ID: id, Version: 4 + id[1]%2, Will: id, WillText: "offline"}
					status := b.subscriber(id, 0)
					requireNext := func(want string) {
						pk, err := status.Receive()
						require.NoError(t, err)
						require.Equal(t, want, string(pk.Payload))
					}
					c := b.connect(h)
					for round := range rounds {
						next, reasons := reconnect(b, c, h)
						_ = c.Close()
						c = next
						requireEcho(t, c, id)
						if name != "disconnect" {
							requireNext("offline")
						}
						requireNext("online")
						eventually(t, "the end is reported", func() bool { return len(only[Ended](b.story(id))) > round })
						require.Contains(t, reasons, only[Ended](b.story(id))[round].EndReason)
					}
				})
			})
		}
	})
}

func TestOneOfSimultaneousConnectsSurvives(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		churn(t, func(t *testing.T, b *broker, id string, rounds int) {
			for range rounds {
				rivals := []*client{}
				for _, conn := range []net.Conn{b.dial(), b.dial()} {
					c, err := mqtttest.Start(conn, hello{ID: id})
					require.NoError(t, err)
					rivals = append(rivals, c)
				}
				for _, c := range rivals {
					_, _ = c.Expect(packets.Connack)
				}
				survivors := slices.DeleteFunc(slices.Clone(rivals), func(c *client) bool { return c.Ping() != nil })
				require.Len(t, survivors, 1)
				requireEcho(t, survivors[0], id)
				for _, c := range rivals {
					_ = c.Close()
				}
			}
		})
	})
}

func TestOldConnectionsLastWordsAreRead(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		b := newBroker(t, setup{transport: "tcp", after: slowOn(mqtt.OnPublish, 10*time.Millisecond)})
		wills := b.subscriber("will", 0)
		backlog := func(n int) []packets.Packet { return slices.Repeat([]packets.Packet{message("slow", "", 0)}, n) }

		polite := hello{ID: "polite", Will: "will"}
		require.NoError(t, b.connect(polite).Send(append(backlog(50), bare(packets.Disconnect))...))
		b.connect(polite)
		assert.Equal(t, storage.EndDisconnect, b.ended("polite").EndReason)

		endless := hello{ID: "endless", Will: "will"}
		require.NoError(t, b.connect(endless).Send(backlog(2000)...))
		b.connect(endless)
		b.requireMessages(wills, "will", "endless")
	})
}

func TestLaterHooksSeeTheOldEndFirst(t *testing.T) {
	var mu sync.Mutex
	var seen []byte
	inBubble(t, setup{after: &neighbour{on: func(call byte, _ *mqtt.Client, _ packets.Packet) {
		if call == mqtt.OnDisconnect {
			time.Sleep(time.Second)
		}
		mu.Lock()
		defer mu.Unlock()
		if call == mqtt.OnDisconnect || call == mqtt.OnSessionEstablish {
			seen = append(seen, call)
		}
	}}}, func(t *testing.T, b *broker) {
		mu.Lock()
		seen = nil // those of the other kind
		mu.Unlock()
		b.connect(hello{ID: "d", Resume: true})
		b.connect(hello{ID: "d", Resume: true})
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, []byte{mqtt.OnSessionEstablish, mqtt.OnDisconnect, mqtt.OnSessionEstablish}, seen)
	})
}

func TestShutdownReachesAConnectionThatWaitsItsTurn(t *testing.T) {
	inBubble(t, setup{after: slowOn(mqtt.OnPublish, time.Second)}, func(t *testing.T, b *broker) {
		if b.isStock() { // mochi closes only the clients of its listeners
			require.NoError(t, b.server.AddListener(listeners.NewMockListener("pipe", "")))
		}
		require.NoError(t, b.connect(hello{ID: "d"}).Send(message("slow", "", 0)))
		synctest.Wait()
		_, err := mqtttest.Start(b.dial(), hello{ID: "d"})
		require.NoError(t, err)
		synctest.Wait()
		b.close()
		assert.Equal(t, storage.EndShutdown, only[Ended](b.story("d"))[1].EndReason)
	})
}

func TestClientStoppedByAnotherHookIsNoSession(t *testing.T) {
	stopper := &neighbour{on: func(call byte, cl *mqtt.Client, _ packets.Packet) {
		if call == mqtt.OnSessionEstablish && len(cl.Properties.Username) > 0 {
			cl.Stop(packets.ErrBanned)
		}
	}}
	for _, s := range []setup{{before: stopper}, {after: stopper}} {
		inBubble(t, s, func(t *testing.T, b *broker) {
			_, err := mqtttest.Connect(b.dial(), hello{ID: "d", Username: "banned"})
			require.Error(t, err)
			synctest.Wait()
			assert.Equal(t, 0, b.Stats().Sessions)
			start := time.Now()
			b.connect(hello{ID: "d"})
			assert.Zero(t, time.Since(start))
		})
	}
}

func TestTakeoverOutlastsAHungHook(t *testing.T) {
	inBubble(t, setup{after: slowOn(mqtt.OnPublish, 20*time.Second)}, func(t *testing.T, b *broker) {
		wills := b.subscriber("will", 0)
		require.NoError(t, b.connect(hello{ID: "d", Will: "will"}).Send(message("slow", "", 0)))
		synctest.Wait()
		start := time.Now()
		c := b.connect(hello{ID: "d"})
		assert.Equal(t, handoverTimeout, time.Since(start))
		assert.Equal(t, storage.EndTakenOver, b.ended("d").EndReason)

		time.Sleep(20 * time.Second)
		requireEcho(t, c, "echo")
		b.requireMessages(wills, "will")
	})
}

func TestPersistentSessionsResumeWithBolt(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "bolt.db")
		start := func() *broker {
			return newBroker(t, setup{transport: "tcp", prepare: func(server *mqtt.Server) {
				require.NoError(t, server.AddHook(new(bolt.Hook), &bolt.Options{Path: path}))
			}})
		}
		hellos := []hello{{ID: "v4", Resume: true}, {ID: "v5", Version: 5, Resume: true, Properties: expiresAfter(600)}}
		requireResumed := func(b *broker, c *client, id string) {
			require.True(t, c.Connack.SessionPresent)
			require.NoError(t, b.server.Publish(id, []byte("hello"), false, 0))
			b.requireMessages(c, id, "hello")
		}

		b := start()
		for _, h := range hellos {
			c := b.connect(h)
			require.NoError(t, c.Subscribe(h.ID, 1))
			for _, reconnect := range reconnects {
				for range 5 {
					c, _ = reconnect(b, c, h)
					requireResumed(b, c, h.ID)
				}
			}
			require.NoError(t, b.Kick(h.ID))
			require.NoError(t, b.server.Publish(h.ID, []byte("while away"), false, 1))
			b.requireMessages(b.connect(h), h.ID, "while away")
		}
		b.requireOneStory()

		b = start()
		assert.Empty(t, b.Sessions(), "a restored client is not a session")
		for _, h := range hellos {
			requireResumed(b, b.connect(h), h.ID)
		}
	})
}

func TestFailedConnectsLeakNothing(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		for _, transport := range []string{"tcp", "wss"} {
			t.Run(transport, func(t *testing.T) {
				b := newBroker(t, setup{transport: transport, Options: Options{ObserveOnly: true}})
				b.unsubscribe()

				const perWave = 40
				var heap [10]int64
				var goroutines int
				for wave := range heap {
					for i := range perWave {
						id := fmt.Sprintf("%d %d %010000d", wave, i, 0) // long, so that keeping one shows
						reset, err := mqtttest.Start(b.dial(), hello{ID: "reset" + id, Keepalive: 60})
						require.NoError(t, err)
						reset.Reset()
						_, err = mqtttest.Connect(b.dial(), hello{ID: id, Username: "intruder"})
						require.ErrorContains(t, err, "refused")
						_, err = mqtttest.Connect(b.dial(), hello{ID: id, Version: 5, Properties: packets.Properties{MaximumPacketSize: 1}})
						require.Error(t, err, "no CONNACK is that small")
						require.NoError(t, b.connect(hello{ID: "plain" + id, Keepalive: 60}).Subscribe(id, 1))
					}
					b.dropAll()
					eventually(t, "nothing is left", func() bool {
						return b.Stats().Wheel.Entries == 0 && b.server.Clients.Len() == 1 && b.Health().Queued == 0 &&
							(wave == 0 || runtime.NumGoroutine() <= goroutines)
					})
					goroutines = max(goroutines, runtime.NumGoroutine())
					time.Sleep(linger) // for the last timers
					runtime.GC()
					runtime.GC()
					var mem runtime.MemStats
					runtime.ReadMemStats(&mem)
					heap[wave] = int64(mem.HeapAlloc)
				}
				assert.Less(t, slices.Min(heap[7:])-slices.Max(heap[:3]), int64(perWave*10000), "heap by wave: %v", heap)
			})
		}
	})
}

func TestSessionIsListedWhileItsSuccessorWaits(t *testing.T) {
	inBubble(t, setup{after: slowOn(mqtt.OnPublish, time.Second)}, func(t *testing.T, b *broker) {
		require.NoError(t, b.connect(hello{ID: "d", Username: "old"}).Send(message("slow", "", 0)))
		synctest.Wait()
		next, err := mqtttest.Start(b.dial(), hello{ID: "d", Username: "new"})
		require.NoError(t, err)
		synctest.Wait()
		require.Len(t, b.Sessions(), 1)
		assert.Equal(t, "old", b.Sessions()[0].Username)

		_, err = next.Expect(packets.Connack)
		require.NoError(t, err)
		require.Len(t, b.Sessions(), 1)
		assert.Equal(t, "new", b.Sessions()[0].Username)
	})
}

func TestDeviceMovesBetweenTheKindsOfListener(t *testing.T) {
	t.Run("native", func(t *testing.T) {
		var stockURLs []string
		s := withPresence()
		s.transport, s.after = "tcp", dawdler()
		s.prepare = func(server *mqtt.Server) {
			var err error
			stockURLs, _, err = listenWithMochi(server, []string{"tls"}, nil)
			require.NoError(t, err)
		}
		b := newBroker(t, s)
		urls, status := append(stockURLs, b.url), b.subscriber("d", 0)
		want := []string{"online"}
		for round := range 40 {
			c := b.connectOn(b.track(dial(t, urls[round%2])), hello{ID: "d", Resume: round%3 > 0, Will: "d", WillText: "offline"})
			requireEcho(t, c, "d")
			b.requireMessages(status, "d", want...)
			want = []string{"offline", "online"}
		}
		device, err := b.Device("d")
		require.NoError(t, err)
		assert.Equal(t, storage.Online, device.State)
		b.requireOneStory()
	})
}

func TestClientStoppedWhileThePolicyRunsLeavesNoSession(t *testing.T) {
	var connecting *mqtt.Client
	inBubble(t, setup{
		before: &neighbour{on: func(call byte, cl *mqtt.Client, _ packets.Packet) {
			if call == mqtt.OnSessionEstablish {
				connecting = cl
			}
		}},
		Options: Options{Policy: func(s storage.Session) time.Duration {
			connecting.Stop(packets.ErrBanned)
			return s.Timeout
		}},
	}, func(t *testing.T, b *broker) {
		_, err := mqtttest.Connect(b.dial(), hello{ID: "d"})
		require.Error(t, err)
		b.ended("d")
		assert.Empty(t, b.Sessions())
	})
}
