//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// durable has publishers fill the queue of a session whose client is away.
func durable(contender string) {
	const publishers = 61
	for _, inFlight := range []int{1, 19} {
		p := start(contender, setup{mosquitto: "persistence true\nmax_queued_messages 100000"})
		p.abandon("away", "meters/#")
		f := traffic{
			publishers: publishers, qos: 1, size: 83, each: scaled(811), window: publishers * inFlight,
			topic: func(n int) string { return meter(n % publishers) },
		}.run(p)
		f.noteStored(fmt.Sprintf("%d in flight each: ", inFlight))
		if contender == serve { // Mosquitto has not saved them yet
			p.restart(syscall.SIGKILL)
		}
		f.collect(p.resume("away"), f.messages())
		p.stop()
	}
}

// restart returns how long the next run takes to answer a CONNECT.
func (p *process) restart(sig syscall.Signal) time.Duration {
	p.stopping.Store(true)
	must(p.cmd.Process.Signal(sig))
	_ = p.cmd.Wait() // an error, if it was killed
	p.cmd = exec.Command(p.cmd.Path, p.cmd.Args[1:]...)
	began := time.Now()
	p.launch()
	p.dial(mqtttest.Hello{ID: "first"}).Reset()
	return time.Since(began)
}

// startUp times a start with much state.
func startUp(contender string) {
	stored := scaled(100_003)
	p := start(contender, setup{})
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

	c := p.resume(hello(stored - 1).ID)
	must(c.Subscribe("state/"+hello(0).ID, 0))
	get(c.Receive())
}

// wills compares connects with and without a retained will, which is stored. Two
// brokers take short turns, so that whatever else slows the machine slows both.
func wills(contender string) {
	const rounds = 8
	perTurn := scaled(1009)
	pair := [2]*process{start(contender, setup{}), start(contender, setup{})}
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
	note("CPU per connect with no will, µs", us(spent[0])/float64(rounds*perTurn))
	note("CPU with a retained will, times that", float64(spent[1])/float64(spent[0]))
	note("Time with a retained will, times that without", float64(took[1])/float64(took[0]))
}
