package plugin

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

// A peer is a broker on a shared database, behind a link of its own.
type peer struct {
	*broker
	link     *pgtest.Link
	database string
}

func newPeer(t *testing.T, url, node string, rules ...Rule) peer {
	s, link := withPresence(rules...), pgtest.NewLink(t, url)
	store, err := postgres.Open(t.Context(), link.URL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	s.transport, s.Store, s.Node = "tcp", store, node
	return peer{newBroker(t, s), link, url}
}

func twoPeers(t *testing.T, rules ...Rule) (a, b peer) {
	url := pgtest.URL(t)
	return newPeer(t, url, "a", rules...), newPeer(t, url, "b", rules...)
}

// hears checks the next reports, each of which is followed by its node.
func (w *watcher) hears(want ...string) {
	w.t.Helper()
	for _, line := range want {
		r := w.next()
		r.packet.FixedHeader.Retain = false // it may have been in the snapshot
		require.Equal(w.t, line, strings.TrimSpace(r.String()+" "+r.Node))
	}
}

func (p peer) awaitDevice(id string, ok func(storage.Device) bool) {
	p.t.Helper()
	eventually(p.t, p.Node()+" knows the state of "+id, func() bool { d, _ := p.Device(id); return ok(d) })
}

func (p peer) awaitState(id string, state storage.State, node string) {
	p.t.Helper()
	p.awaitDevice(id, func(d storage.Device) bool { return d.State == state && d.Node == node })
}

func TestADeviceThatMovesIsNeverOffline(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		atA, atB := a.watchAll(), b.watchAll()
		both := func(want string) { t.Helper(); atA.hears(want); atB.hears(want) }

		old := a.connect(hello{ID: "gw", Version: 5})
		both("gw online a")
		moved := b.connect(hello{ID: "gw"})
		requireGoodbye(t, old, 5, packets.ErrSessionTakenOver)
		assert.Equal(t, storage.EndTakenOver, a.ended("gw").EndReason)
		both("gw online b")

		disconnect(t, moved)
		both("gw offline disconnect b")
		assert.Equal(t, atA.last["gw"].Seq, atB.last["gw"].Seq)
		assert.Equal(t, atA.last["gw"].Since, atB.last["gw"].Since)
	})
}

func TestKickAndForgetWorkFromAnyBroker(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, Rule{ClientID: "tool", Ignore: true})
		w := b.watchAll()
		for _, id := range []string{"gw", "tool"} {
			c := b.connect(hello{ID: id, Version: 5})
			eventually(t, "a has kicked "+id, func() bool { return a.KickAnywhere(t.Context(), id) == nil })
			requireGoodbye(t, c, 5, packets.ErrAdministrativeAction)
		}
		assert.ErrorIs(t, a.KickAnywhere(t.Context(), "nobody"), ErrNotConnected)

		a.awaitState("gw", storage.Offline, "b")
		require.NoError(t, a.Forget("gw"))
		w.hears("gw online b", "gw offline kicked b", "gw forgotten")
		a.connect(hello{ID: "gw"})
		w.hears("gw online a")
		assert.ErrorIs(t, b.Forget("gw"), ErrConnected)
	})
}

func TestACutOffBrokerServesItsOwnAndThenCatchesUp(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		stays, left := a.connect(hello{ID: "stays"}), a.connect(hello{ID: "moves", Version: 5})
		forgotten := a.connect(hello{ID: "forgotten"})
		b.awaitState("forgotten", storage.Online, "a")
		b.awaitState("stays", storage.Online, "a")
		b.awaitState("moves", storage.Online, "a")

		a.link.Cut()
		b.connect(hello{ID: "moves"})
		a.connect(hello{ID: "silent", Keepalive: 1})
		disconnect(t, forgotten)
		a.awaitState("silent", storage.Offline, "a")
		b.awaitState("stays", storage.Offline, "a")
		b.awaitDevice("forgotten", func(d storage.Device) bool { return d.Reason == storage.EndBrokerCrash })
		require.NoError(t, b.Forget("forgotten"))

		a.link.Mend()
		requireGoodbye(t, left, 5, packets.ErrSessionTakenOver)
		for _, p := range []peer{a, b} {
			p.awaitState("stays", storage.Online, "a")
			p.awaitState("silent", storage.Offline, "a")
			p.awaitState("moves", storage.Online, "b")
			p.awaitState("forgotten", "", "")
		}
		require.NoError(t, stays.Ping())
		b.requireOpen("moves")
	})
}

func TestABrokerRepeatsWhatAFailoverHasLost(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		disconnect(t, a.connect(hello{ID: "gone"}))
		a.connect(hello{ID: "there"})
		b.awaitState("gone", storage.Offline, "a")
		b.awaitState("there", storage.Online, "a")

		conn, err := pgx.Connect(t.Context(), a.database)
		require.NoError(t, err)
		defer conn.Close(t.Context())
		_, err = conn.Exec(t.Context(), `UPDATE broker_runs SET batches = 1, news = 1 WHERE node = 'a';
		DELETE FROM session_leases WHERE client_id = 'there'; UPDATE device_states SET state = 'online' WHERE client_id = 'gone'`)
		require.NoError(t, err)
		eventually(t, "the audit is right again", func() bool {
			d, _ := b.opts.Store.Device(t.Context(), "gone")
			return d.State == storage.Offline && len(rows(t, b.opts.Store.Sessions(t.Context(), storage.SessionQuery{OpenOnly: true}))) == 1
		})
	})
}

func TestASleeperIsOverdueOnceWhereverItsBrokerWent(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		rule := Rule{ClientID: "*", WakeEvery: 2 * time.Second, Grace: time.Millisecond}
		a, b := twoPeers(t, rule)
		disconnect(t, a.connect(hello{ID: "orphan"}))
		a.close()
		b.awaitState("orphan", storage.Overdue, "a")

		_, timeouts := b.audited()
		require.Len(t, timeouts, 1)
		assert.Equal(t, []any{storage.KindWake, 2001 * time.Millisecond}, []any{timeouts[0].Kind, timeouts[0].Limit})
	})
}

func TestASleeperThatWakesElsewhereIsNotOverdue(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t, Rule{ClientID: "*", WakeEvery: time.Hour})
		disconnect(t, a.connect(hello{ID: "gw"}))
		b.awaitState("gw", storage.Sleeping, "a")

		a.link.Cut()
		b.connect(hello{ID: "gw"})
		eventually(t, "a knows that it is cut off", func() bool { return !a.audit.Peers().InStep() })
		require.NoError(t, a.SetRules([]Rule{{ClientID: "*", WakeEvery: time.Millisecond}}))
		a.link.Mend()
		a.awaitState("gw", storage.Online, "b")
		assert.Empty(t, only[TimedOut](a.story("gw")))
	})
}

func TestTwoPeersWithOneIDAreFlaggedAcrossBrokers(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		for _, p := range []peer{a, b, a, b, a} {
			p.connect(hello{ID: "twin"})
			a.awaitState("twin", storage.Online, p.Node())
			b.awaitState("twin", storage.Online, p.Node())
		}
		b.awaitDevice("twin", func(d storage.Device) bool { return d.RivalAddr != "" && d.RivalAddr != d.RemoteAddr })
	})
}

func TestDropsAtDifferentBrokersAddUpToFlapping(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		for _, p := range []peer{a, b, a, b, a} {
			c := p.connect(hello{ID: "gw"})
			a.awaitState("gw", storage.Online, p.Node())
			b.awaitState("gw", storage.Online, p.Node())
			c.Reset()
			a.awaitState("gw", storage.Offline, p.Node())
			b.awaitState("gw", storage.Offline, p.Node())
		}
		b.connect(hello{ID: "gw"})
		a.awaitDevice("gw", func(d storage.Device) bool { return d.State == storage.Online && d.Flapping })
	})
}

func TestAnIDThatPeersCouldNotBeToldOfIsRefused(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		a, b := twoPeers(t)
		longest := strings.Repeat("x", cluster.MaxText)
		h := hello{ID: longest}
		if a.isStock() {
			h.Username = "\xff\x00" // mochi lets in what PostgreSQL cannot store
		}
		a.connect(h)
		b.awaitState(longest, storage.Online, "a")
		_, err := mqtttest.Connect(a.dial(), hello{ID: longest + "x"})
		assert.Error(t, err)
	})
}

func TestAfterAStormAcrossBrokersAllAgree(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		url := pgtest.URL(t)
		peers := []peer{newPeer(t, url, "a"), newPeer(t, url, "b"), newPeer(t, url, "c")}
		var watchers []*watcher
		for _, p := range peers {
			watchers = append(watchers, p.watchAll())
		}

		const devices = 12
		final := make([]string, devices)
		var wg sync.WaitGroup
		for i := range devices {
			wg.Go(func() {
				random, id := rand.New(rand.NewPCG(uint64(i), 9)), fmt.Sprint("gw-", i)
				for range 25 {
					p := peers[random.IntN(len(peers))]
					c := p.connect(hello{ID: id})
					if final[i] = "online " + p.Node(); random.IntN(3) == 0 {
						c.Reset()
						final[i] = "offline " + p.Node()
					}
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) // to land all over a round of news
				}
			})
		}
		wg.Wait()

		for _, w := range watchers { // each of which checks that seq rises
			for i, want := range final {
				for id := fmt.Sprint("gw-", i); string(w.last[id].State)+" "+w.last[id].Node != want; {
					w.next()
				}
			}
		}
		eventually(t, "each device has only its last connection", func() bool {
			for i, want := range final {
				for _, p := range peers {
					id := fmt.Sprint("gw-", i)
					_, err := p.Session(id)
					if d, _ := p.Device(id); (err == nil) != (want == "online "+p.Node()) || string(d.State)+" "+d.Node != want {
						return false
					}
				}
			}
			return true
		})
	})
}
