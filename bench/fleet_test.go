//go:build linux

package bench

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
)

// BenchmarkLateness lets 10,000 devices fall silent within a second. Lateness is
// when a device sees its connection close, less 1.5 keepalives after it sent its
// last ping. A hundred others keep pinging meanwhile.
func BenchmarkLateness(b *testing.B) {
	const devices, others, keepalive = 10_000, 100, 10
	for _, kind := range kinds {
		b.Run(kind, func(b *testing.B) {
			var late, pings []time.Duration
			for b.Loop() {
				p := startBroker(b, kind)
				p.connect(devices+others, keepalive)
				round := make([]time.Duration, devices)
				start := time.Now().Add(time.Second)
				var fleet sync.WaitGroup
				for i, c := range p.clients[:devices] {
					fleet.Go(func() {
						time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / devices)))
						due := time.Now().Add(keepalive * 1500 * time.Millisecond)
						err := c.Send(mqtttest.Bare(packets.Pingreq))
						if _, open := c.Rest(time.Minute); err != nil || open != nil {
							b.Error(err, open)
						}
						round[i] = time.Since(due)
					})
				}
				storm := start.Add(keepalive * 1500 * time.Millisecond)
				for i := 0; time.Until(storm) > -time.Second; i++ {
					time.Sleep(2 * time.Millisecond)
					sent := time.Now()
					check(b, p.clients[devices+i%others].Ping())
					if sent.After(storm) {
						pings = append(pings, time.Since(sent))
					}
				}
				fleet.Wait()
				p.stop()
				late = append(late, round...)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ms(percentile(late, 0)), "ms-min")
			b.ReportMetric(ms(percentile(late, 50)), "ms-p50")
			b.ReportMetric(ms(percentile(late, 99)), "ms-p99")
			b.ReportMetric(ms(percentile(pings, 99)), "ms-ping-p99")
		})
	}
}

func percentile[T cmp.Ordered](samples []T, p int) T {
	slices.Sort(samples)
	return samples[(len(samples)-1)*p/100]
}

// BenchmarkCost gives the broker's own processor time and memory for 5,000
// devices. The brokers take turns, and each figure is the median of its rounds.
func BenchmarkCost(b *testing.B) {
	const devices, rounds, burst = 5000, 7, 2000
	type figures map[string][]float64
	all := map[string]figures{}
	var brokers []*broker
	for _, kind := range kinds {
		p := startBroker(b, kind)
		defer p.stop()
		heap, goroutines := p.heap()
		connect := p.cpu(func() { p.connect(devices, 600); time.Sleep(300 * time.Millisecond) })
		heapAfter, goroutinesAfter := p.heap()
		all[kind] = figures{
			"µs/connect":        {us(connect) / devices},
			"heap-B/device":     {(heapAfter - heap) / devices},
			"goroutines/device": {float64(goroutinesAfter-goroutines) / devices},
		}
		brokers = append(brokers, p)
	}

	for range rounds {
		for i, p := range brokers {
			note := func(unit string, per float64, work func()) {
				all[kinds[i]][unit] = append(all[kinds[i]][unit], us(p.cpu(work))/per)
			}
			note("µs/ping", 4*devices, func() {
				for n := range 4 * devices {
					check(b, p.clients[n%devices].Ping())
				}
			})
			publishes := bytes.Repeat(p.clients[0].Encode(mqtttest.Message("data", strings.Repeat("x", 64), 0)), burst)
			note("µs/publish", 500*burst, func() {
				for _, c := range p.clients[:500] {
					_, err := c.Write(publishes)
					check(b, errors.Join(err, c.Ping()))
				}
			})
			time.Sleep(time.Second) // for the wheel to notice that the burst is over
			note("idle-%", 1e4, func() { time.Sleep(time.Second) })
		}
	}
	for _, kind := range kinds {
		b.Run(kind, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			for unit, samples := range all[kind] {
				b.ReportMetric(percentile(samples, 50), unit)
			}
		})
	}
}

func us(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
