package auth

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// BenchmarkACL checks a topic that misses the user's rules and meets a pattern.
func BenchmarkACL(b *testing.B) {
	for _, n := range []int{10, 1000, 100_000} {
		var text strings.Builder
		text.WriteString("pattern read config/%u\npattern write devices/%u/%c/#\n")
		for i := range n {
			fmt.Fprintf(&text, "user user%06d\ntopic deny site/%[1]d/admin/#\ntopic site/%[1]d/+/state\n", i)
		}
		h := start(b, ours, Config{AllowAnonymous: true, ACLFile: file(b, text.String())}).auth
		for _, active := range slices.Compact([]int{10, n}) {
			clients, topics := make([]mqtt.Client, active), make([]string, active)
			for i := range clients {
				clients[i].ID, clients[i].Properties.Username = "gw", fmt.Appendf(nil, "user%06d", i)
				topics[i] = fmt.Sprintf("devices/user%06d/gw/temperature", i)
			}
			b.Run(fmt.Sprintf("users=%d/active=%d", n, active), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if !h.OnACLCheck(&clients[i%active], topics[i%active], true) {
						b.Fatal("denied")
					}
				}
			})
		}
	}
}

func BenchmarkPassword(b *testing.B) {
	p := load(b, Config{PasswordFile: users(b, "known")}).passwords
	for _, user := range []string{"known", "unknown"} {
		b.Run(user, func(b *testing.B) {
			for wrong := []byte("wrong"); b.Loop(); {
				p.check(user, wrong, newKey(wrong))
			}
		})
	}
}

// BenchmarkStorm has 5,000 clients log in at once, while another pings.
// Mosquitto 2.0 writes 101 iterations, and 2.1 writes 1000.
func BenchmarkStorm(b *testing.B) {
	const logins = 5000
	for _, iterations := range []int{1, 101, 1000} {
		b.Run(fmt.Sprintf("iterations=%d", iterations), func(b *testing.B) {
			broker := start(b, ours, Config{PasswordFile: file(b, entry("gw", "secret", iterations))})
			pinger := broker.connect(as("gw", "pinger"))
			var pings []time.Duration
			for b.Loop() {
				b.StopTimer()
				conns := make([]net.Conn, logins)
				for i := range conns {
					conns[i] = broker.dial()
				}
				b.StartTimer()
				done := make(chan struct{})
				go func() {
					defer close(done)
					var storm sync.WaitGroup
					for i, conn := range conns {
						c, err := mqtttest.Start(conn, as("gw", fmt.Sprint(i)))
						assert.NoError(b, err)
						storm.Go(func() {
							ack, err := c.NextWithin(2 * time.Minute)
							assert.NoError(b, err)
							assert.Zero(b, ack.ReasonCode)
						})
					}
					storm.Wait()
				}()
				for over := false; !over; {
					select {
					case <-done:
						over = true
					case <-time.After(time.Millisecond):
						sent := time.Now()
						require.NoError(b, pinger.Ping())
						pings = append(pings, time.Since(sent))
					}
				}
				b.StopTimer()
				for _, conn := range conns {
					_ = conn.Close()
				}
				b.StartTimer()
			}
			slices.Sort(pings)
			for name, percent := range map[string]int{"p50": 50, "p99": 99, "max": 100} {
				b.ReportMetric(pings[(len(pings)-1)*percent/100].Seconds()*1000, "ping-"+name+"-ms")
			}
		})
	}
}
