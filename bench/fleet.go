//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

const fleetSize = 15_013

// payload is what a fleet publishes.
var payload = strings.Repeat("x", 67)

// serial returns a name for i. Names differ in length, and come in no order.
func serial(i int) string {
	return strconv.FormatUint(uint64(i+1)*0x9e3779b97f4a7c15, 36) + "-eu"[:i%2*3]
}

// A shape describes a fleet.
type shape struct {
	n          int
	scheme     string // the default is tcp
	keepalive  uint16 // the default is 600 s
	mixed      bool
	persistent bool
	prefix     string
}

func (s shape) hello(i int) mqtttest.Hello {
	id := s.prefix + "sensor-" + serial(i)
	h := mqtttest.Hello{ID: id, Keepalive: cmp.Or(s.keepalive, 600), Will: "status/" + id, WillText: "offline", Resume: s.persistent}
	if s.mixed {
		h.ID, h.Version, h.Keepalive = fmt.Sprintf("%0197s", id), 5, []uint16{0, 61, 300, 3600, 65535}[i%5]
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
func fleet(s shape) func(string) {
	const burst = 37 // publishes from each device
	lasting, idleFor := scaled(3*time.Second), scaled(5*time.Second)
	return func(contender string) {
		p := start(contender, setup{scheme: s.scheme})
		defer p.stop()
		n, empty := float64(s.n), p.residentKB()
		repeats := max(scaled(46_000)/s.n, 1)

		var clients []*mqtttest.Client
		note("CPU per connect, µs", us(p.cpu(func() { clients = p.connect(s); time.Sleep(settle) }))/n)
		note("CPU per drop and reconnect, µs", us(p.cpu(func() { p.reconnect(clients, s); time.Sleep(settle) }))/n)
		pingAll(clients)
		note("CPU per ping, µs", us(p.cpu(func() {
			for range repeats {
				pingAll(clients)
			}
		}))/n/float64(repeats))

		message, acks := mqtttest.Message("data", payload, 0), 0
		if s.mixed {
			message, acks = mqtttest.Message("data", payload, 1), burst
		}
		publishes := append(bytes.Repeat(clients[0].Encode(message), burst), clients[0].Encode(pingreq)...)
		publishAll := func() {
			each(s.n, func(i int) {
				get(clients[i].Write(publishes))
				for range acks {
					get(clients[i].Expect(packets.Puback))
				}
				get(clients[i].Expect(packets.Pingresp)) // so all before it has been read
			})
		}
		note("CPU per publish in a burst, µs", us(p.cpu(publishAll))/n/burst)

		var bursts float64
		spent := p.cpu(func() {
			for start := time.Now(); time.Since(start) < lasting; bursts++ {
				publishAll()
			}
		})
		note("CPU per publish when traffic lasts, µs", us(spent)/n/burst/bursts)
		note("Resident per device at the peak, KB", (p.peakKB()-empty)/n)
		time.Sleep(idleFor) // for the collector to finish with the burst
		note("CPU when idle, %", 100*p.cpu(func() { time.Sleep(idleFor) }).Seconds()/idleFor.Seconds())
	}
}

// abandon leaves a persistent session with one subscription behind. It returns
// once the broker has closed the connection.
func (p *process) abandon(id, filter string) {
	c := p.dial(mqtttest.Hello{ID: id, Resume: true})
	must(c.Subscribe(filter, 1))
	must(c.Send(mqtttest.Bare(packets.Disconnect)))
	get(c.Rest(time.Minute))
	c.Reset()
}

// resume ends the run if the broker does not have the session.
func (p *process) resume(id string) *mqtttest.Client {
	c := p.dial(mqtttest.Hello{ID: id, Resume: true})
	if !c.Connack.SessionPresent {
		log.Fatalf("lost: the session of %s", id)
	}
	return c
}

// offline measures persistent sessions that nobody is connected to.
func offline(contender string) {
	p := start(contender, setup{})
	defer p.stop()
	n, empty := scaled(39_119), p.residentKB()
	each(n, func(i int) { p.abandon(serial(i), "commands/"+serial(i)) })
	time.Sleep(settle)
	note("Resident per offline session at the peak, KB", (p.peakKB()-empty)/float64(n))
	for i := 0; i < n; i += 97 {
		p.resume(serial(i)).Reset()
	}
}
