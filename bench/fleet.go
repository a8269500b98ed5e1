//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// A shape describes a fleet.
type shape struct {
	n         int
	scheme    string // the default is tcp
	keepalive uint16 // the default is 600 s
	mixed     bool
	prefix    string
}

func (s shape) hello(i int) mqtttest.Hello {
	id := fmt.Sprintf("%ssensor-%012x", s.prefix, uint64(i)*0x9e3779b97f4a7c15>>16)
	h := mqtttest.Hello{ID: id, Keepalive: cmp.Or(s.keepalive, 600), Will: "status/" + id, WillText: "offline"}
	if s.mixed {
		h.ID, h.Version, h.Keepalive = fmt.Sprintf("%0200s", id), 5, []uint16{0, 61, 300, 3600, 65535}[i%5]
	}
	return h
}

// each runs f for every index below n, several at a time as a fleet would.
func each(n int, f func(i int)) {
	const atOnce = 32
	var all sync.WaitGroup
	for first := range atOnce {
		all.Go(func() {
			for i := first; i < n; i += atOnce {
				f(i)
			}
		})
	}
	all.Wait()
}

func (p *process) dial(h mqtttest.Hello) *mqtttest.Client {
	return get(mqtttest.Connect(get(mqtttest.Dial(p.url)), h))
}

func (p *process) connect(s shape) []*mqtttest.Client {
	clients := make([]*mqtttest.Client, s.n)
	each(s.n, func(i int) { clients[i] = p.dial(s.hello(i)) })
	p.clients = append(p.clients, clients...)
	return p.clients[len(p.clients)-s.n:]
}

func (p *process) reconnect(clients []*mqtttest.Client, s shape) {
	each(s.n, func(i int) {
		clients[i].Reset()
		clients[i] = p.dial(s.hello(i))
	})
}

var pingreq = mqtttest.Bare(packets.Pingreq)

func pingAll(clients []*mqtttest.Client) {
	for _, c := range clients {
		must(c.Send(pingreq))
	}
	for _, c := range clients {
		get(c.Expect(packets.Pingresp))
	}
}

// settle is long enough for the audit to be written.
const settle = 300 * time.Millisecond

// fleet measures the broker's own processor time and memory.
func fleet(s shape) func(string, noteFunc) {
	const (
		burst   = 40 // publishes from each device
		lasting = 10 * time.Second
		idleFor = 10 * time.Second
	)
	return func(contender string, note noteFunc) {
		p := start(contender, cmp.Or(s.scheme, "tcp"))
		defer p.stop()
		n, empty := float64(s.n), p.residentKB()
		repeats := max(45_000/s.n, 1)

		var clients []*mqtttest.Client
		note("CPU per connect, µs", us(p.cpu(func() { clients = p.connect(s); time.Sleep(settle) }))/n)
		note("CPU per drop and reconnect, µs", us(p.cpu(func() { p.reconnect(clients, s); time.Sleep(settle) }))/n)
		pingAll(clients)
		note("CPU per ping, µs", us(p.cpu(func() {
			for range repeats {
				pingAll(clients)
			}
		}))/n/float64(repeats))

		message, acks := mqtttest.Message("data", strings.Repeat("x", 64), 0), 0
		if s.mixed {
			message, acks = mqtttest.Message("data", strings.Repeat("x", 64), 1), burst
		}
		publishes := append(bytes.Repeat(clients[0].Encode(message), burst), clients[0].Encode(pingreq)...)
		publishAll := func() {
			each(s.n, func(i int) {
				get(clients[i].Write(publishes))
				for range acks + 1 {
					get(clients[i].Next())
				}
			})
		}
		note("CPU per 64-byte publish in a burst, µs", us(p.cpu(publishAll))/n/burst)

		busy := p.residentKB()
		note("CPU in the next 5 s, ms", ms(p.cpu(func() { time.Sleep(5 * time.Second) })))
		note("CPU when idle, %", 100*p.cpu(func() { time.Sleep(idleFor) }).Seconds()/idleFor.Seconds())
		note("Resident per device after the burst, KB", (busy-empty)/n)
		pingAll(clients)
		note("Resident per device after idling and a ping, KB", (p.residentKB()-empty)/n)

		var bursts float64
		spent := p.cpu(func() {
			for start := time.Now(); time.Since(start) < lasting; bursts++ {
				publishAll()
			}
		})
		note("CPU per 64-byte publish when traffic lasts, µs", us(spent)/n/burst/bursts)
		note("Resident per device at the peak, KB", (p.peakKB()-empty)/n)
	}
}

// abandon leaves a persistent session with one subscription behind. It returns
// once the broker has closed the connection.
func abandon(conn net.Conn, i int) *mqtttest.Client {
	h := shape{prefix: "gone-"}.hello(i)
	h.Resume = true
	c := get(mqtttest.Connect(conn, h))
	must(c.Subscribe("commands/"+h.ID, 1))
	must(c.Send(mqtttest.Bare(packets.Disconnect)))
	get(c.Rest(time.Minute))
	return c
}

// offline measures persistent sessions that nobody is connected to.
func offline(contender string, note noteFunc) {
	p := start(contender, "tcp")
	defer p.stop()
	empty := p.residentKB()
	each(*sessions, func(i int) { abandon(get(mqtttest.Dial(p.url)), i).Reset() })
	time.Sleep(time.Second)
	note("Resident per offline session, KB", (p.residentKB()-empty)/float64(*sessions))
}

// fallSilent has the clients ping for the last time, spread over the second from
// start. It returns how long after its deadline each saw its connection close.
func fallSilent(clients []*mqtttest.Client, start time.Time, timeout time.Duration) []time.Duration {
	late := make([]time.Duration, len(clients))
	var all sync.WaitGroup
	for i, c := range clients {
		all.Go(func() {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(len(clients)))))
			due := time.Now().Add(timeout)
			must(c.Send(pingreq))
			get(c.Rest(time.Minute))
			late[i] = time.Since(due)
		})
	}
	all.Wait()
	return late
}

func noteLateness(note noteFunc, late []time.Duration) {
	note("Earliest close, ms", ms(percentile(late, 0)))
	note("Lateness p50, ms", ms(percentile(late, 50)))
	note("Lateness p99, ms", ms(percentile(late, 99)))
}

// pingThrough times the pings of a live client for the second from start.
func pingThrough(c *mqtttest.Client, start time.Time) (took []time.Duration) {
	for time.Sleep(time.Until(start)); time.Since(start) < time.Second; time.Sleep(2 * time.Millisecond) {
		sent := time.Now()
		must(c.Ping())
		took = append(took, time.Since(sent))
	}
	return took
}

// The fleets that fall silent have a keepalive long enough to connect in.
const (
	shortKeepalive = 8
	shortTimeout   = shortKeepalive * 1500 * time.Millisecond
)

func silentDevices() int { return *devices * 2 / 3 }

func lateness(contender string, note noteFunc) {
	p := start(contender, "tcp")
	defer p.stop()
	live := p.connect(shape{n: *devices - silentDevices(), prefix: "live-"})[0]
	silent := p.connect(shape{n: silentDevices(), keepalive: shortKeepalive})
	start := time.Now().Add(500 * time.Millisecond)
	pings := make(chan []time.Duration)
	go func() { pings <- pingThrough(live, start.Add(shortTimeout)) }()
	noteLateness(note, fallSilent(silent, start, shortTimeout))
	note("Another's ping meanwhile, p99, ms", ms(percentile(<-pings, 99)))
}

// fanOut keeps no more than a batch of messages on their way, so none is dropped.
func fanOut(contender string, note noteFunc) {
	const subscribers, batch, batches = 100, 100, 30
	for qos := range byte(2) {
		p := start(contender, "tcp")
		all := p.connect(shape{n: subscribers + 1})
		for _, c := range all[1:] {
			must(c.Subscribe("news", qos))
		}
		messages := bytes.Repeat(all[0].Encode(mqtttest.Message("news", strings.Repeat("x", 64), qos)), batch)
		cpu := p.cpu(func() {
			for range batches {
				get(all[0].Write(messages))
				each(len(all), func(i int) {
					for range batch {
						if i > 0 {
							get(all[i].Receive())
						} else if qos > 0 {
							get(all[i].Expect(packets.Puback))
						}
					}
				})
			}
		})
		note(fmt.Sprintf("CPU per delivery at QoS %d, µs", qos), us(cpu)/(subscribers*batch*batches))
		p.stop()
	}
}
