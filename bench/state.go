//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

var payload = strings.Repeat("x", 64)

// durable has publishers fill the queue of a session whose client is away.
func durable(contender string, note noteFunc) {
	const publishers, each = 64, 1500 // which a queue takes at the default limit
	for _, window := range []int{1, 20} {
		p := start(contender, "tcp", "persistence true", "max_queued_messages 100000")
		away := mqtttest.Hello{ID: "away", Resume: true}
		c := p.dial(away)
		must(c.Subscribe("data", 1))
		must(c.Send(mqtttest.Bare(packets.Disconnect)))
		get(c.Rest(time.Minute))
		clients := p.connect(shape{n: publishers})

		began := time.Now()
		spent := p.cpu(func() {
			var all sync.WaitGroup
			for _, c := range clients {
				all.Go(func() { publishAcknowledged(c, each, window) })
			}
			all.Wait()
		})
		note(fmt.Sprintf("%d in flight each: messages a second", window), publishers*each/time.Since(began).Seconds())
		note(fmt.Sprintf("%d in flight each: CPU per message, µs", window), us(spent)/(publishers*each))

		if contender == serve { // Mosquitto has not saved them yet
			p.restart(syscall.SIGKILL)
		}
		c = p.dial(away)
		for range publishers * each {
			get(c.Receive())
		}
		p.stop()
	}
}

// publishAcknowledged sends n messages at QoS 1, with at most window of them in flight.
func publishAcknowledged(c *mqtttest.Client, n, window int) {
	pk := mqtttest.Message("data", payload, 1)
	for i := range n + window {
		if i >= window {
			get(c.Expect(packets.Puback))
		}
		if pk.PacketID = uint16(i + 1); i < n {
			must(c.Send(pk))
		}
	}
}

// restart returns how long the next run takes to answer a CONNECT.
func (p *process) restart(sig syscall.Signal) time.Duration {
	must(p.cmd.Process.Signal(sig))
	_ = p.cmd.Wait() // an error, if it was killed
	p.cmd = exec.Command(p.cmd.Path, p.cmd.Args[1:]...)
	began := time.Now()
	p.launch()
	p.dial(mqtttest.Hello{ID: "first"}).Reset()
	return time.Since(began)
}

// startUp times a start with much state.
func startUp(contender string, note noteFunc) {
	const stored = 100_000
	p := start(contender, "tcp")
	defer p.stop()
	hello := func(i int) mqtttest.Hello { return mqtttest.Hello{ID: shape{}.hello(i).ID, Resume: true} }
	each(stored, func(i int) {
		c, state := p.dial(hello(i)), mqtttest.Message("state/"+hello(i).ID, payload, 1)
		state.FixedHeader.Retain, state.PacketID = true, 1
		must(c.Send(mqtttest.Subscription("commands/"+hello(i).ID, 1), state))
		get(c.Expect(packets.Suback))
		get(c.Expect(packets.Puback))
		c.Reset()
	})
	note("After a crash, ms", ms(p.restart(syscall.SIGKILL)))
	note("After a stop, ms", ms(p.restart(syscall.SIGTERM)))

	c := p.dial(hello(stored - 1))
	if !c.Connack.SessionPresent {
		must(errors.New("a session was lost"))
	}
	must(c.Subscribe("state/"+hello(0).ID, 0))
	get(c.Receive())
}

// wills compares connects with and without a retained will, which is stored. Two
// brokers take short turns, so that whatever else slows the machine slows both.
func wills(contender string, note noteFunc) {
	const rounds, perTurn = 8, 1000
	pair := [2]*process{start(contender, "tcp"), start(contender, "tcp")}
	var spent, took [2]time.Duration
	for turn := range 2 * rounds {
		with := (turn + 1) / 2 % 2 // each goes first as often as second
		p, clients := pair[with], make([]*mqtttest.Client, perTurn)
		spent[with] += p.cpu(func() {
			began := time.Now()
			each(perTurn, func(i int) {
				h := shape{}.hello(turn*perTurn + i)
				if h.WillRetain = true; with == 0 {
					h = mqtttest.Hello{ID: h.ID, Keepalive: h.Keepalive}
				}
				clients[i] = p.dial(h)
			})
			took[with] += time.Since(began)
			time.Sleep(settle)
		})
		p.clients = append(p.clients, clients...)
	}
	pair[0].stop()
	pair[1].stop()
	note("CPU per connect with no will, µs", us(spent[0])/(rounds*perTurn))
	note("CPU with a retained will, times that", float64(spent[1])/float64(spent[0]))
	note("Time with a retained will, times that without", float64(took[1])/float64(took[0]))
}
