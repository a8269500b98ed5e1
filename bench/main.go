//go:build linux

// Bench runs keepwatch beside its peers, each broker in a process of its own on
// loopback, and prints medians, spread and ratios. It is a module of its own, so
// that the peers stay out of keepwatch's dependencies.
//
//	make bench
//	make bench ARGS='-rounds 5 -only fleet,locks'
//	make bench ARGS='-rounds 1 -scale 0.02'    # only shows that the suites work
//
// A contender that loses a message, or hangs, has that printed under its table, and
// the others go on. The exit status is 1 if that contender was keepwatch.
//
// To profile serve under one suite, record the whole run, and report on the broker's
// process alone:
//
//	make build && go -C bench build -o ../bin/bench .
//	perf record -g bin/bench -keepwatch bin/keepwatch -rounds 1 -among serve -only qos1
//	perf report --comm keepwatch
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
	skip      = flag.String("skip", "", "the suites to leave out, with commas between")
	among     = flag.String("among", "", "the contenders to run, with commas between (default: all)")
	scale     = flag.Float64("scale", 1, "what to multiply sizes and durations by")
	limit     = flag.Duration("limit", 5*time.Minute, "how long one run may take before it counts as hung")
	keepwatch = flag.String("keepwatch", "../bin/keepwatch", "the binary to measure")
)

// A suite is one workload and those who take part in it. Ratios are to the
// first, and for serve also to Mosquitto.
type suite struct {
	name, about string
	contenders  []string
	run         func(contender string)
}

func suites() []suite {
	all, pair, alone := []string{stock, mosquitto, serve}, []string{stock, serve}, []string{serve}
	return []suite{
		{"fleet", "15,013 MQTT 3.1.1 devices with wills, over TCP", all, fleet(shape{n: scaled(fleetSize)})},
		{"small", "the fleet, at 1,009 devices", pair, fleet(shape{n: scaled(1009)})},
		{"tls", "4,877 devices over TLS", pair, fleet(shape{n: scaled(4877), scheme: "tls"})},
		{"ws", "4,877 devices over WebSocket", pair, fleet(shape{n: scaled(4877), scheme: "ws"})},
		{"mixed", "4,877 MQTT 5 devices with long ids and mixed keepalives, at QoS 1", pair, fleet(shape{n: scaled(4877), mixed: true})},
		{"turns", "3,109 devices each, in short turns with stock mochi", []string{stock, mosquitto, hookAlone, serve}, turns},
		{"offline", "39,119 abandoned persistent sessions, with a subscription each", all, offline},

		{"qos0", "37 publishers with a subscriber each, at full speed and QoS 0", all, pairs(0).measure},
		{"qos1", "the same at QoS 1", all, pairs(1).measure},
		{"qos2", "the same at QoS 2", all, pairs(2).measure},
		{"persistent", "the same at QoS 1, between persistent sessions; the peers do not wait for the disk", all, persistentPairs().measure},
		{"broadcast0", "one publisher and 103 subscribers, at full speed and QoS 0", all, broadcast(0).measure},
		{"broadcast1", "the same at QoS 1", all, broadcast(1).measure},
		{"wildcards", "100,697 subscriptions with wildcards, of which each message matches one", all, wildcards().measure},
		{"shared", "37 publishers, and 3 groups of 13 that share a subscription, at QoS 1", all, shared().measure},
		{"p2p", "4,703 publishers with a subscriber each, a message a second each, at QoS 1", all, pointToPoint().measure},
		{"fanout", "5 publishers and 971 subscribers, 19 messages a second in all, at QoS 1", all, fanOut().measure},
		{"fanin", "4,703 publishers, a message a second each, and 47 who share a subscription, at QoS 1", all, fanIn().measure},
		{"retained", "50,447 retained messages are stored at QoS 1, and read with wildcards", all, retained},
		{"durable", "61 publishers at QoS 1 to a session that is offline; Mosquitto does not wait for the disk", []string{mosquitto, serve}, durable},
		{"children", "211 gateways publish for 47 children each, which only serve watches", all, children},

		{"lateness", "10,008 of 15,013 devices fall silent within a second", all, lateness},
		{"storm", "5,003 devices time out while as many reconnect and the dashboard is queried", alone, storm},
		{"alerts", "23 sites of 211 devices fall silent within a second, and a webhook is told", alone, alerts},
		{"million", "1,000,003 devices on in-memory connections ping once a minute, and 1 in 97 is silent", []string{embeddedAll}, million},

		{"disk", "what is written for 15,013 devices", alone, disk},
		{"start", "a start with 100,003 stored sessions and as many retained messages", alone, startUp},
		{"wills", "8,072 connects with a retained will, and as many with none", alone, wills},
		{"locks", "lock and unlock, durably", []string{etcd, serve}, locks},
		{"heartbeats", "100,000 locks heartbeat every 5 s while 2,003 devices time out", []string{embeddedAll}, heartbeats},
		{"touch", "resetting one of N timeouts, in random order", detectorNames(), touch},
	}
}

func main() {
	log.SetFlags(log.Lshortfile)
	flag.Parse()
	switch os.Getenv(roleEnv) {
	case brokerRole:
		runMochi(flag.Arg(0), flag.Arg(1), flag.Arg(2))
	case loadRole:
		suiteNamed(flag.Arg(0)).run(flag.Arg(1))
	default:
		if !compareAll() {
			os.Exit(1)
		}
	}
}

func suiteNamed(name string) suite {
	all := suites()
	i := slices.IndexFunc(all, func(s suite) bool { return s.name == name })
	if i < 0 {
		log.Fatalf("there is no suite %q", name)
	}
	return all[i]
}

func names(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// compareAll prints a table for each chosen suite, and reports whether keepwatch
// came through them all.
func compareAll() (ok bool) {
	for _, name := range append(names(*only), names(*skip)...) {
		suiteNamed(name) // a misspelt one ends the program now
	}
	chosen := func(list, name string) bool { return list == "" || slices.Contains(names(list), name) }
	if *scale != 1 {
		fmt.Printf("Sizes and durations are %g times those stated.\n", *scale)
	}
	ok = true
	for _, s := range suites() {
		if !chosen(*only, s.name) || slices.Contains(names(*skip), s.name) {
			continue
		}
		t := table{contenders: slices.DeleteFunc(slices.Clone(s.contenders), func(c string) bool {
			return !chosen(*among, c) || !installed(c)
		})}
		began := time.Now()
		for range *rounds {
			for _, c := range t.contenders {
				figures, err := s.runApart(c)
				t.add(c, figures, err)
				ok = ok && (err == nil || isPeer(c))
			}
		}
		fmt.Printf("\n%s: %s (%s)\n\n", s.name, s.about, time.Since(began).Round(time.Second))
		t.print(os.Stdout)
	}
	return ok
}

// scaled applies -scale to a size or a duration.
func scaled[T int | time.Duration](full T) T { return max(T(float64(full)**scale), 1) }

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
func us(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
