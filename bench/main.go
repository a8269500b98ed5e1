//go:build linux

// Bench runs keepwatch beside its peers, each broker in a process of its own on
// loopback, and prints medians, spread and ratios. It is a module of its own, so
// that the peers stay out of keepwatch's dependencies.
//
//	make bench
//	make bench ARGS='-rounds 5 -only fleet,locks'
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"
)

var (
	rounds    = flag.Int("rounds", 3, "how often each contender runs, taking turns")
	only      = flag.String("only", "", "the suites to run, with commas between (default: all)")
	among     = flag.String("among", "", "the contenders to run, with commas between (default: all)")
	devices   = flag.Int("devices", 15_000, "the size of the fleet")
	sessions  = flag.Int("sessions", 40_000, "how many persistent sessions the offline suite leaves behind")
	keepwatch = flag.String("keepwatch", "../bin/keepwatch", "the binary to measure")
)

// A suite is one workload and those who take part in it. Ratios are to the
// first, and for serve also to Mosquitto.
type suite struct {
	name, about string
	contenders  []string
	run         func(contender string, note noteFunc)
}

// A noteFunc records one figure of one run.
type noteFunc func(metric string, value float64)

func suites() []suite {
	all := []string{stock, smallQueue, mosquitto, hookAlone, serve}
	pair := []string{stock, serve}
	return []suite{
		{"touch", "resetting one of N timeouts, in random order", detectorNames(), touch},
		{"fleet", fmt.Sprint(*devices, " MQTT 3.1.1 devices with wills, over TCP"), all, fleet(shape{n: *devices})},
		{"turns", "5,000 devices each, in 30 short turns with stock mochi", []string{stock, mosquitto, hookAlone, serve}, turns},
		{"lateness", fmt.Sprintf("%d of %d devices fall silent within a second", silentDevices(), *devices), all, lateness},
		{"offline", fmt.Sprint(*sessions, " abandoned persistent sessions, with a subscription each"), []string{stock, mosquitto, listenerAlone, serve}, offline},
		{"small", "the fleet, at 1,000 devices", pair, fleet(shape{n: 1000})},
		{"tls", "5,000 devices over TLS", pair, fleet(shape{n: 5000, scheme: "tls"})},
		{"ws", "5,000 devices over WebSocket", pair, fleet(shape{n: 5000, scheme: "ws"})},
		{"mixed", "5,000 MQTT 5 devices with ids of 200 bytes and mixed keepalives, at QoS 1", pair, fleet(shape{n: 5000, mixed: true})},
		{"fanout", "one publisher and 100 subscribers", []string{stock, mosquitto, serve}, fanOut},
		{"pipes", "devices on in-memory connections; the figures include their ends of the pipes", []string{smallQueue, embeddedAll}, pipes},
		{"storm", "5,000 devices time out while 5,000 reconnect and the dashboard is queried", []string{serve}, storm},
		{"disk", "what the audit writes", []string{serve}, disk},
		{"durable", "64 publishers at QoS 1 to a session that is offline; Mosquitto does not wait for the disk", []string{mosquitto, serve}, durable},
		{"start", "a start with 100,000 stored sessions and as many retained messages", []string{serve}, startUp},
		{"wills", "8,000 connects with a retained will, and as many with none", []string{serve}, wills},
		{"locks", "lock and unlock, durably", []string{etcd, serve}, locks},
		{"heartbeats", "100,000 locks heartbeat every 5 s while 2,000 devices time out", []string{embeddedAll}, heartbeats},
	}
}

func main() {
	if role := os.Getenv(childEnv); role != "" {
		child(role, os.Args[1:])
		return
	}
	flag.Parse()
	chosen := func(list, name string) bool { return list == "" || slices.Contains(strings.Split(list, ","), name) }
	for _, s := range suites() {
		if !chosen(*only, s.name) {
			continue
		}
		t := table{contenders: slices.DeleteFunc(slices.Clone(s.contenders), func(c string) bool {
			return !chosen(*among, c) || !installed(c)
		})}
		for range *rounds {
			for _, c := range t.contenders {
				s.run(c, func(metric string, value float64) { t.add(metric, c, value) })
			}
		}
		fmt.Printf("\n%s: %s\n\n", s.name, s.about)
		t.print(os.Stdout)
	}
}

// must ends the benchmark on an error. The brokers die with it.
func must(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

func get[T any](v T, err error) T {
	must(err)
	return v
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
func us(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
