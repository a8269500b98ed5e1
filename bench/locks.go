//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

var background = context.Background()

// A locker takes a lock, and returns how to give it up.
type locker func() (unlock func())

// newLocker returns a client with a connection of its own.
func newLocker(contender string, p *process, owner int, name string) (take locker, hangUp func()) {
	if contender == etcd {
		client := get(clientv3.New(clientv3.Config{Endpoints: []string{p.http}}))
		mutex := concurrency.NewMutex(get(concurrency.NewSession(client)), name)
		return func() func() {
			must(mutex.Lock(background))
			return func() { must(mutex.Unlock(background)) }
		}, func() { client.Close() }
	}
	client := api.Client{URL: "http://" + p.http, HTTP: &http.Client{Transport: new(http.Transport)}}
	request := lock.Request{Name: name, Claimant: lock.Claimant{Owner: fmt.Sprint(owner)}, TTL: time.Minute, Wait: time.Minute}
	return func() func() {
		g := get(client.Acquire(background, request))
		return func() { must(client.Release(background, g)) }
	}, client.HTTP.CloseIdleConnections
}

func locks(contender string) {
	runFor := scaled(2 * time.Second)
	p := start(contender, setup{})
	defer p.stop()
	for _, load := range []struct {
		metric         string
		clients, names int
	}{
		{"1 client, a second", 1, 1},
		{"64 clients on 64 names, a second", 64, 64},
		{"16 clients on one name, a second", 16, 1},
	} {
		var takers []locker
		for i := range load.clients {
			take, hangUp := newLocker(contender, p, i, fmt.Sprint("lock-", i%load.names))
			defer hangUp()
			take()()
			takers = append(takers, take)
		}
		var pairs atomic.Int64
		var all sync.WaitGroup
		start := time.Now()
		for _, take := range takers {
			all.Go(func() {
				for ; time.Since(start) < runFor; pairs.Add(1) {
					take()()
				}
			})
		}
		all.Wait()
		note(load.metric, float64(pairs.Load())/time.Since(start).Seconds())
	}

	first, hangUp := newLocker(contender, p, 1, "relay")
	defer hangUp()
	second, hangUp := newLocker(contender, p, 2, "relay")
	defer hangUp()
	var handOvers []time.Duration
	for range scaled(100) {
		unlock, released := first(), make(chan time.Time, 1)
		time.AfterFunc(10*time.Millisecond, func() { released <- time.Now(); unlock() })
		unlock2 := second()
		handOvers = append(handOvers, time.Since(<-released))
		unlock2()
	}
	note("Hand-over after a release, p99, ms", ms(percentile(handOvers, 99)))

	if contender == serve {
		client := api.Client{URL: "http://" + p.http}
		request := lock.Request{Name: "abandoned", Claimant: lock.Claimant{Owner: "a"}, TTL: lock.MinTTL, Wait: time.Minute}
		handOvers = nil
		for last := get(client.Acquire(background, request)); len(handOvers) < scaled(10); {
			next := get(client.Acquire(background, request))
			handOvers, last = append(handOvers, time.Since(last.ExpiresAt)), next
		}
		note("Hand-over after an expiry, slowest, ms", ms(percentile(handOvers, 100)))
	}
}

// heartbeats runs in this process, through the Go API.
func heartbeats(string) {
	const every, senders = 5 * time.Second, 200
	perSender, pipes := scaled(500), mqtttest.NewPipes()
	hook := embed(pipes)

	ctx, stop := context.WithCancel(background)
	var ready, all sync.WaitGroup
	var renewals atomic.Int64
	ready.Add(senders)
	for sender := range senders {
		all.Go(func() {
			var grants []lock.Grant
			for i := range perSender {
				request := lock.Request{Name: fmt.Sprint(sender, "/", i), Claimant: lock.Claimant{Owner: "a"}, TTL: 3 * every}
				grants = append(grants, get(hook.Locks().Acquire(background, request)))
			}
			ready.Done()
			beat := time.NewTicker(every / time.Duration(perSender))
			for i := 0; ctx.Err() == nil; i++ {
				<-beat.C
				get(hook.Locks().Renew(background, grants[i%len(grants)]))
				renewals.Add(1)
			}
		})
	}
	ready.Wait()

	var lag time.Duration
	all.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			lag = max(lag, hook.Health().Lag)
		}
	})
	start, before := time.Now(), renewals.Load()
	silent := shape{n: scaled(2003), keepalive: shortKeepalive}
	clients := make([]*mqtttest.Client, silent.n)
	each(silent.n, func(i int) { clients[i] = get(mqtttest.Connect(pipes.Dial(), silent.hello(i))) })
	_, late := fallSilent(clients, time.Now(), shortTimeout)
	note("Heartbeats a second", float64(renewals.Load()-before)/time.Since(start).Seconds())
	time.Sleep(300 * time.Millisecond)
	stop()
	all.Wait()
	noteLateness(late)
	note("Worst audit lag, ms", ms(lag))
}
