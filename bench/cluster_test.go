//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

// These run three brokers in this process, and a PostgreSQL at its defaults.

const brokers = 3

func newDatabase(b *testing.B) string { return pgtest.Start(b).NewDatabase(b) }

func openShared(b *testing.B, url string) *storage.Store {
	store := get(postgres.Open(b.Context(), url))
	b.Cleanup(func() { store.Close() })
	return store
}

type member struct {
	*plugin.Hook
	url string
}

func startCluster(b *testing.B, url string) (all []member) {
	for i := range brokers {
		_, hook, mqttURL := embedded(b, plugin.Options{Store: openShared(b, url), Node: fmt.Sprint("broker-", i), Locks: true})
		all = append(all, member{hook, mqttURL})
	}
	return all
}

func awaitQueue(run *storage.Run, n int) {
	for run.Health().Queued > n {
		must(run.Health().Err)
		time.Sleep(time.Millisecond)
	}
}

func reportSpread(b *testing.B, name string, took []time.Duration) {
	b.ReportMetric(ms(percentile(took, 50)), name+"-p50-ms")
	b.ReportMetric(ms(percentile(took, 100)), name+"-max-ms")
}

// BenchmarkClusterAudit records sessions that time out, as fast as they can be
// written. Each is three events, and with presence two more, which every peer reads.
func BenchmarkClusterAudit(b *testing.B) {
	const fleet, connected = 100_000, 10_000
	for _, events := range []int{3, 5} {
		b.Run(map[int]string{3: "sessions", 5: "with presence"}[events], func(b *testing.B) {
			url := newDatabase(b)
			var runs []*storage.Run
			for i := range brokers {
				runs = append(runs, get(openShared(b, url).StartRun(b.Context(), storage.RunOptions{Node: fmt.Sprint(i)})))
				runs[i].Peers().Follow(func(storage.PeerChanges) {})
			}
			b.ResetTimer()
			var all sync.WaitGroup
			for _, run := range runs {
				report := func(s storage.Session, state storage.State) {
					if events == 5 {
						run.DeviceChanged(storage.Device{ClientID: s.ClientID, State: state, SessionID: s.ID, Seq: run.Now().UnixMicro()})
					}
				}
				all.Go(func() {
					open := make([]storage.Session, connected)
					for i := range b.N/brokers + connected {
						s, now := &open[i%connected], time.Now()
						if s.ID != 0 {
							s.EndedAt, s.EndReason = now, storage.EndTimeout
							run.TimedOut(storage.Timeout{SessionID: s.ID, ClientID: s.ClientID, Kind: storage.KindKeepalive, TimedOutAt: now, Enforced: true})
							run.Ended(*s)
							report(*s, storage.Offline)
						}
						if *s = (storage.Session{}); i < b.N/brokers {
							*s = storage.Session{
								ID: run.NextSessionID(), ClientID: fmt.Sprintf("sensor-%012x", rand.Uint64N(fleet)*0x9e3779b97f4a7c15>>16),
								Username: "fleet", RemoteAddr: "10.0.4.7:50112", Timeout: time.Minute, ConnectedAt: now, LastSeenAt: now,
							}
							run.Began(*s)
							report(*s, storage.Online)
						}
						if i%100 == 0 {
							awaitQueue(run, 5000) // too few for a session's end to catch up with its beginning
						}
					}
					must(run.Stop(b.Context()))
				})
			}
			all.Wait()
			b.ReportMetric(float64(events*b.N)/b.Elapsed().Seconds(), "events/s")
		})
	}
}

// BenchmarkClusterPresence moves a device from one broker to the next, where it
// then drops, and times what a third broker's subscriber sees.
func BenchmarkClusterPresence(b *testing.B) {
	all := startCluster(b, newDatabase(b))
	watcher := connect(b, all[2].url, mqtttest.Hello{})
	must(watcher.Subscribe(plugin.PresenceTopic+"#", 0))
	sees := func(text string, since time.Time) time.Duration {
		for !bytes.Contains(get(watcher.Expect(packets.Publish)).Payload, []byte(text)) {
		}
		return time.Since(since)
	}
	var online, closed, offline []time.Duration
	for b.Loop() {
		time.Sleep(rand.N(100 * time.Millisecond))
		start, old := time.Now(), connect(b, all[0].url, mqtttest.Hello{ID: "gw"})
		online = append(online, sees(`"online"`, start))

		start, moved := time.Now(), connect(b, all[1].url, mqtttest.Hello{ID: "gw"})
		get(old.Rest(time.Minute))
		closed = append(closed, time.Since(start))

		time.Sleep(rand.N(100 * time.Millisecond))
		start = time.Now()
		moved.Reset()
		offline = append(offline, sees(`"offline"`, start))
	}
	reportSpread(b, "online", online)
	reportSpread(b, "old-closed", closed)
	reportSpread(b, "offline", offline)
}

// BenchmarkClusterCrash times how long a broker's devices stay online after its death.
func BenchmarkClusterCrash(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			url := newDatabase(b)
			all, link := startCluster(b, url), pgtest.NewLink(b, url)
			await := func(state storage.State) {
				for _, m := range all {
					for m.Stats().Devices[state] < n {
						time.Sleep(10 * time.Millisecond)
					}
				}
			}
			run := get(openShared(b, link.URL).StartRun(b.Context(), storage.RunOptions{Node: "doomed"}))
			for i := range n {
				s := storage.Session{ID: run.NextSessionID(), ClientID: fmt.Sprint("sensor-", i), Timeout: time.Minute}
				run.Began(s)
				run.DeviceChanged(storage.Device{ClientID: s.ClientID, State: storage.Online, SessionID: s.ID})
			}
			await(storage.Online)
			link.Cut()
			start := time.Now()
			await(storage.Offline)
			b.ReportMetric(time.Since(start).Seconds(), "s")
			link.Mend()
			must(run.Stop(b.Context()))
		})
	}
}

// BenchmarkClusterIdle counts what the database does for 3,000 devices that only
// ping, over long enough to include any work that is done once a minute.
func BenchmarkClusterIdle(b *testing.B) {
	const devices, lasts = 3000, 65 * time.Second
	url := newDatabase(b)
	all, db := startCluster(b, url), get(pgx.Connect(b.Context(), url))
	defer db.Close(b.Context())
	var clients []*mqtttest.Client
	for i := range devices {
		clients = append(clients, connect(b, all[i%brokers].url, mqtttest.Hello{ID: fmt.Sprint("sensor-", i), Keepalive: 600}))
	}
	read := func() (transactions, rows float64) {
		must(db.QueryRow(b.Context(), `SELECT xact_commit, tup_inserted + tup_updated + tup_deleted
			FROM pg_stat_database WHERE datname = current_database()`).Scan(&transactions, &rows))
		return transactions, rows
	}
	time.Sleep(lasts) // for the counters, and autovacuum, to catch up
	for _, every := range []time.Duration{2 * lasts, time.Second} {
		b.Run(map[bool]string{false: "no pings", true: "a ping a second each"}[every < lasts], func(b *testing.B) {
			transactions, rows := read()
			for end, beat := time.After(lasts), time.Tick(every); end != nil; {
				select {
				case <-beat:
					pingAll(clients)
				case <-end:
					end = nil
				}
			}
			transactionsAfter, rowsAfter := read()
			b.ReportMetric((transactionsAfter-transactions)/lasts.Seconds()/brokers, "transactions/s/broker")
			b.ReportMetric((rowsAfter-rows)/lasts.Seconds()/brokers, "rows/s/broker")
		})
	}
}

func lockRequest(name string, ttl time.Duration) lock.Request {
	return lock.Request{Name: name, Claimant: lock.Claimant{Owner: "bench"}, TTL: ttl, Wait: time.Minute}
}

// BenchmarkClusterHandOver passes a lock to a waiter at another broker.
func BenchmarkClusterHandOver(b *testing.B) {
	all, ctx := startCluster(b, newDatabase(b)), b.Context()
	time.Sleep(time.Second) // a new broker expires nothing for a time to live
	var released, expired []time.Duration
	for b.Loop() {
		first, at := get(all[0].Locks().Acquire(ctx, lockRequest("relay", time.Minute))), make(chan time.Time, 1)
		time.AfterFunc(20*time.Millisecond+rand.N(30*time.Millisecond), func() { at <- time.Now(); must(all[0].Locks().Release(ctx, first)) })
		second := get(all[1].Locks().Acquire(ctx, lockRequest("relay", lock.MinTTL)))
		released = append(released, time.Since(<-at))

		third := get(all[2].Locks().Acquire(ctx, lockRequest("relay", time.Minute)))
		expired = append(expired, time.Since(second.ExpiresAt))
		must(all[2].Locks().Release(ctx, third))
	}
	reportSpread(b, "release", released)
	reportSpread(b, "expiry", expired)
}

// BenchmarkClusterLocks locks and unlocks, or heartbeats, on names of their own.
func BenchmarkClusterLocks(b *testing.B) {
	all := startCluster(b, newDatabase(b))
	for _, load := range []struct {
		name    string
		clients int
	}{{"pairs", 1}, {"pairs", 64}, {"heartbeats", 1000}} {
		b.Run(fmt.Sprint(load.name, " of ", load.clients), func(b *testing.B) {
			var clients sync.WaitGroup
			for i := range load.clients {
				m, r := all[i%brokers].Locks(), lockRequest(fmt.Sprint("lock-", i), time.Minute)
				clients.Go(func() {
					g := get(m.Acquire(background, r))
					for range b.N / load.clients {
						if load.name == "heartbeats" {
							get(m.Renew(background, g))
						} else {
							must(m.Release(background, g))
							g = get(m.Acquire(background, r))
						}
					}
					must(m.Release(background, g))
				})
			}
			clients.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), load.name+"/s")
		})
	}
}
