//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/hooks/auth"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// knownFleet returns an audit that remembers n offline devices.
func knownFleet(b *testing.B, n int) *storage.Store {
	store, err := sqlite.Open(filepath.Join(b.TempDir(), "keepwatch.db"))
	must(err)
	b.Cleanup(func() { store.Close() })
	run, err := store.StartRun(b.Context(), storage.RunOptions{})
	must(err)
	for i := range n {
		run.DeviceChanged(storage.Device{
			ClientID: fmt.Sprintf("sensor-%08x", i), Username: "fleet-sensors", RemoteAddr: "10.120.130.140:50123",
			State: storage.Offline, Reason: storage.EndTimeout, Since: time.Now(), LastSeenAt: time.Now(), Seq: int64(i),
		})
	}
	must(run.Stop(b.Context()))
	return store
}

// embedded starts a broker with presence in this process.
func embedded(b *testing.B, opts plugin.Options) (pipes *mqtttest.Pipes, hook *plugin.Hook, url string) {
	server, access := newServer(), new(auth.AllowHook)
	pipes, hook = mqtttest.NewPipes(), new(plugin.Hook)
	opts.Server, opts.Presence = server, &plugin.Presence{ACL: access}
	must(errors.Join(server.AddHook(hook, &opts), server.AddHook(access, nil)))
	tcp := get(listener.Listen(listener.Config{Address: "127.0.0.1:0"}))
	must(listener.Attach(server, listener.Limits{}, tcp, get(listener.Over(listener.Config{ID: "pipe"}, pipes))))
	must(listener.Serve(server))
	b.Cleanup(func() { _, _ = hook.Stop(), server.Close() })
	return pipes, hook, "tcp://" + tcp.Addr().String()
}

func connect(b *testing.B, url string, h mqtttest.Hello) *mqtttest.Client {
	conn, err := mqtttest.Dial(url)
	must(err)
	c, err := mqtttest.Connect(conn, h)
	must(err)
	return c
}

// BenchmarkPresenceStart starts a broker that remembers a fleet.
func BenchmarkPresenceStart(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) {
			store := knownFleet(b, n)
			for b.Loop() {
				b.StopTimer()
				before := liveHeap()
				b.StartTimer()
				_, hook, _ := embedded(b, plugin.Options{Store: store})
				b.StopTimer()
				b.ReportMetric((liveHeap()-before)/float64(n), "B/device")
				must(hook.Stop())
				b.StartTimer()
			}
		})
	}
}

// BenchmarkPresenceSnapshot reads the state of 100,000 devices over TCP.
func BenchmarkPresenceSnapshot(b *testing.B) {
	const n = 100_000
	_, _, url := embedded(b, plugin.Options{Store: knownFleet(b, n)})
	for b.Loop() {
		c := connect(b, url, mqtttest.Hello{Version: 5})
		must(c.Subscribe(plugin.PresenceTopic+"#", 0))
		for range n {
			get(c.Receive())
		}
		c.Close()
	}
}

// BenchmarkPresenceLateness lets 10,000 devices on pipes time out within a
// second, and notes how long after its deadline a subscriber hears of each.
func BenchmarkPresenceLateness(b *testing.B) {
	const n, keepalive = 10_000, 4
	var late []time.Duration
	for b.Loop() {
		pipes, hook, url := embedded(b, plugin.Options{Store: knownFleet(b, 0)})
		due := map[string]time.Time{}
		var devices []*mqtttest.Client
		for i := range n {
			c, err := mqtttest.Connect(pipes.Dial(), mqtttest.Hello{ID: fmt.Sprint(i), Keepalive: keepalive, Will: "will"})
			must(err)
			devices = append(devices, c)
		}
		sub := connect(b, url, mqtttest.Hello{})
		must(sub.Subscribe(plugin.PresenceTopic+"#", 1))
		start := time.Now()
		for i, c := range devices {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / n)))
			due[fmt.Sprint(plugin.PresenceTopic, i)] = time.Now().Add(keepalive * 1500 * time.Millisecond)
			must(c.Ping())
		}
		for gone := 0; gone < n; {
			pk, err := sub.Receive()
			must(err)
			if bytes.Contains(pk.Payload, []byte("offline")) {
				late = append(late, time.Since(due[pk.TopicName]))
				gone++
			}
		}
		must(hook.Stop())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ms(percentile(late, 50)), "ms-p50")
	b.ReportMetric(ms(percentile(late, 99)), "ms-p99")
}

// BenchmarkConnectWithRules connects and disconnects over TCP, taking turns
// between a broker with one rule and a broker with 10,000.
func BenchmarkConnectWithRules(b *testing.B) {
	var rules []plugin.Rule
	for i := range 10_000 {
		pattern := []string{"site-%d/*", "*/meter-%d", "*-%d/*", "site-%d/meter-1"}[i%4]
		rules = append(rules, plugin.Rule{ClientID: fmt.Sprintf(pattern, i), Group: "g"})
	}
	_, _, few := embedded(b, plugin.Options{Rules: []plugin.Rule{{ClientID: "*", Group: "g"}}})
	_, _, many := embedded(b, plugin.Options{Rules: rules})
	took := map[string][]time.Duration{}
	for i := 0; b.Loop(); i++ {
		for _, url := range []string{few, many} {
			start := time.Now()
			c := connect(b, url, mqtttest.Hello{ID: fmt.Sprintf("site-%d/meter-%d", i%10_000, i%9973)})
			took[url] = append(took[url], time.Since(start))
			c.Reset()
		}
	}
	b.ReportMetric(us(percentile(took[few], 50)), "µs-1-rule")
	b.ReportMetric(us(percentile(took[many], 50)), "µs-10000-rules")
}
